"""Runs the suites, and after a full run rewrites the figures in docs/performance.md."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from bench import checkpoints, grid, merging, records, report, speech, vectors
from bench.harness import Comparison, Figure

ROOT = Path(__file__).parent.parent
SUITES = {
    "vectors": lambda folder, _: vectors.run(folder),
    "checkpoints": lambda folder, _: checkpoints.run(folder),
    "speech": speech.run,
    "records": lambda folder, _: records.run(folder),
    "grid": grid.run,
    "merging": lambda folder, _: merging.run(folder),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench ARGS=...", description=__doc__)
    parser.add_argument("--only", choices=SUITES, help="run one suite, and leave the docs alone")
    parser.add_argument(
        "--data", type=Path, default=ROOT / "build", help="a folder on a local disk with 12 GB free"
    )
    parser.add_argument("--audio", type=Path, help="a folder of speech, instead of espeak-ng's")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    results: list[Comparison | Figure] = []
    for name in [arguments.only] if arguments.only else SUITES:
        with tempfile.TemporaryDirectory(prefix="bench-", dir=arguments.data) as folder:
            results += SUITES[name](Path(folder), arguments.audio)
    comparisons = [result for result in results if isinstance(result, Comparison)]
    figures = [result for result in results if isinstance(result, Figure)]
    print(f"\n{report.tables(comparisons, figures)}")
    if not arguments.only:
        report.write(comparisons, figures, ROOT / "docs")


main()
