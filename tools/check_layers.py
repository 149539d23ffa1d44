"""Checks the order of the folders, which docs/architecture.md describes."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAYERS = ["base", "kernels", "io", "codecs", "containers", "formats", "engine"]
LAYERS += ["replay", "feed", "ops"]
POSIX = re.compile(r"sys/.*|(unistd|fcntl|dirent|pthread|sched|fnmatch|liburing|strings|dlfcn)\.h")
MAY_USE_POSIX = ("src/io/", "src/base/thread.c", "cli/terminal.c")


def fault(path: Path, header: str, is_ours: bool) -> str | None:
    if not is_ours:
        allowed = not POSIX.fullmatch(header) or path.as_posix().startswith(MAY_USE_POSIX)
        return None if allowed else "assumes POSIX"
    if path.parts[0] != "src":
        is_own = "/" not in header and (ROOT / path.parent / header).exists()
        return None if is_own or (ROOT / "include" / header).exists() else "is not a public header"
    if (ROOT / "include" / header).exists():
        return None
    layer = header.split("/")[0]
    if layer not in LAYERS[: LAYERS.index(path.parts[1]) + 1]:
        return "is not in this folder or one before it"
    is_another_format = layer == path.parts[1] == "formats" and header != "formats/format.h"
    is_own_module = path.stem.startswith(Path(header).stem)
    return "belongs to another format" if is_another_format and not is_own_module else None


def faults() -> Iterator[str]:
    for folder in "src", "cli", "python/native":
        for path in sorted((ROOT / folder).rglob("*.[ch]")):
            for quote, header in re.findall(r'^#include (["<])(.*)[">]', path.read_text(), re.M):
                if why := fault(path.relative_to(ROOT), header, quote == '"'):
                    yield f"{path.relative_to(ROOT)}: {header} {why}"


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
