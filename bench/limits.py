"""What this machine can do at best: memcpy for work in memory, and fio for work on the disk."""

from __future__ import annotations

import dataclasses
import functools
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

SOURCE = 512 << 20
PIECE = 2 << 20
PAGE = 4096


@dataclasses.dataclass
class Limit:
    name: str
    rate: float  # in the units of the work, a second


@functools.cache
def _copy_rate(threads: int) -> float:
    """Bytes a second, from memory that no cache holds into a buffer that is used again."""

    def copy(pieces: np.ndarray[Any, Any]) -> None:
        out = np.empty(PIECE, np.uint8)
        for piece in pieces:
            np.copyto(out, piece)

    source = np.ones((threads, SOURCE // threads // PIECE, PIECE), np.uint8)
    times = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(9):
            started = time.perf_counter()
            list(pool.map(copy, source))
            times.append(time.perf_counter() - started)
    return SOURCE / min(times)


def memcpy(unit_bytes: float, threads: int = 1) -> Limit:
    return Limit("memcpy", _copy_rate(threads) / unit_bytes)


def _fio(path: Path, direction: str, **flags: Any) -> dict[str, float]:
    flags |= {"filename": str(path).replace(":", "\\:"), "ioengine": "libaio", "direct": 1}
    command = ["fio", "--name=limit", "--output-format=json"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return json.loads(printed[printed.index("{") :])["jobs"][0][direction]


def random_reads(path: Path, unit_bytes: int) -> Limit:
    """One read of whole pages for each unit, with many in flight."""
    size = -(-unit_bytes // PAGE) * PAGE
    found = _fio(
        path, "read", rw="randread", bs=size, iodepth=128, iodepth_batch=32, runtime=2, time_based=1
    )
    return Limit("fio", found["iops"])


def writes(folder: Path, size: int) -> Limit:
    """In bytes, of a new file that is then synced."""
    path = folder / "fio"
    found = _fio(path, "write", rw="write", bs="4m", iodepth=8, size=size, end_fsync=1)
    path.unlink()
    return Limit("fio", found["bw_bytes"])
