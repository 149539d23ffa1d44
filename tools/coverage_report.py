"""Sums up gcov's counts in a build folder, and lists the lines that never ran."""

import json
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("src", "cli", "python/native")
LEAST_PERCENT = 90


def read_counts(build: Path) -> dict[Path, Counter[int]]:
    """By file and line. A header's lines add up over the files that include it."""
    # Notes exist for objects that never ran too, whereas counts do not.
    notes = sorted(build.glob("CMakeFiles/*.dir/**/*.gcno"))
    printed = subprocess.run(
        ["gcov", "--json-format", "--stdout", *notes], capture_output=True, text=True, check=True
    ).stdout
    counts: dict[Path, Counter[int]] = defaultdict(Counter)
    for unit in printed.splitlines():
        for file in json.loads(unit)["files"]:
            path = (build / file["file"]).resolve()
            for line in file["lines"]:
                counts[path][line["line_number"]] += line["count"]
    return counts


def main(build: Path) -> int:
    counts = read_counts(build)
    missed: list[str] = []
    total = 0
    for folder in FOLDERS:
        lines, missed_before = 0, len(missed)
        for path in sorted(path for path in counts if path.is_relative_to(ROOT / folder)):
            text = path.read_text().splitlines()
            lines += len(counts[path])
            missed += [
                f"{path.relative_to(ROOT)}:{number}: {text[number - 1].strip()}\n"
                for number, count in sorted(counts[path].items())
                if count == 0
            ]
        print(f"{folder:14} {1 - (len(missed) - missed_before) / lines:6.1%} of {lines} lines")
        total += lines
    listing = build / "uncovered.txt"
    listing.write_text("".join(missed))
    percent = 100 * (1 - len(missed) / total)
    print(f"{'all':14} {percent:5.1f}% of {total} lines; the other {len(missed)} are in {listing}")
    if percent < LEAST_PERCENT:
        print(f"That is under {LEAST_PERCENT}%.", file=sys.stderr)
    return int(percent < LEAST_PERCENT)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
