"""Imported by each Python of the coverage build, so that os._exit saves the extension's counts."""

import os
import sys
from typing import NoReturn

_plain_exit = os._exit


def _exit(status: int) -> NoReturn:
    if extension := sys.modules.get("arraystash._native"):
        import ctypes

        ctypes.CDLL(extension.__file__)["__wrap__exit"](int(status))
    _plain_exit(status)


os._exit = _exit
