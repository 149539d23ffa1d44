"""The tables and the chart of docs/performance.md."""

from __future__ import annotations

import importlib.metadata
import os
import platform
import re
from pathlib import Path

from matplotlib.figure import Figure as Plot

import arraystash as st
from bench.harness import Comparison, Figure

PEERS = (
    "numpy",
    "faiss-cpu",
    "safetensors",
    "torch",
    "pylance",
    "h5py",
    "lhotse",
    "lilcom",
    "kaldi_native_io",
    "lmdb",
    "zfpy",
    "pcodec",
    "blosc2",
    "sd-mecha",
    "torchrl",
    "cpprb",
)


def rate(value: float, unit: str) -> str:
    for scale, prefix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= scale:
            return f"{value / scale:.3g} {prefix}{'' if unit == 'B' else ' '}{unit}/s"
    return f"{value:.3g} {unit}/s"


def times(ratio: float) -> str:
    return f"{ratio:.0f}x" if ratio >= 100 else f"{ratio:.3g}x"


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in PEERS)
    return (
        f"Measured on {len(os.sched_getaffinity(0))} cores of {model[1] if model else 'a CPU'}, "
        f"Linux {platform.release().split('-')[0]}, Python {platform.python_version()}, "
        f"arraystash {st.__version__} ({', '.join(st.features())}). Peers: {versions}."
    )


def share(c: Comparison) -> str:
    if not c.limit:
        return " | "
    percent = 100 * c.ours / c.limit.rate
    return f"{c.limit.name}, {rate(c.limit.rate, c.unit)} | {percent:.{int(percent < 10)}f}%"


def tables(results: list[Comparison | Figure]) -> str:
    comparisons = [result for result in results if isinstance(result, Comparison)]
    figures = [result for result in results if isinstance(result, Figure)]
    heads = "Work", "arraystash", "Peer", "Its speed", "Ratio", "Target", "Limit", "Share"
    lines = [f"| {' | '.join(heads)} |", "|---" * len(heads) + "|"]
    for c in comparisons:
        target = (
            "" if c.floor is None else f"{c.floor:g}x{'' if c.ratio >= c.floor else ', missed'}"
        )
        lines.append(
            f"| {c.work} | {rate(c.ours, c.unit)} | {c.peer} | {rate(c.theirs, c.unit)} "
            f"| **{times(c.ratio)}** | {target} | {share(c)} |"
        )
    if figures:
        lines += ["", "| What | Measured | Target |", "|---" * 3 + "|"]
    lines += [
        f"| {f.what} | {f.measured} | {f.target}{'' if f.holds else ', missed'} |" for f in figures
    ]
    return "\n".join(lines)


def chart(comparisons: list[Comparison], path: Path) -> None:
    plot = Plot(figsize=(9, 0.42 * len(comparisons) + 1), layout="constrained")
    axes = plot.subplots()
    labels = [f"{c.work}\nvs {c.peer}".replace("`", "") for c in comparisons]
    places = range(len(comparisons))
    bars = axes.barh(places, [c.ratio - 1 for c in comparisons], left=1, color="#3b78b5")
    axes.bar_label(bars, [times(c.ratio) for c in comparisons], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, labels, fontsize=7)
    axes.set_xscale("log")
    axes.set_xlim(0.3, 2 * max(c.ratio for c in comparisons))
    axes.set_xlabel("times the peer's speed")
    axes.set_ylim(len(comparisons) - 0.4, -0.6)
    axes.spines[["top", "right"]].set_visible(False)
    plot.savefig(path, dpi=110)


def write(sections: dict[str, list[Comparison | Figure]], docs: Path) -> None:
    page = docs / "performance.md"
    before, _, after = re.split(r"<!-- (?:begin|end) make bench -->", page.read_text())
    body = "".join(f"\n### {title}\n\n{tables(results)}\n" for title, results in sections.items())
    page.write_text(
        f"{before}<!-- begin make bench -->\n{machine()}\n{body}<!-- end make bench -->{after}"
    )
    everything = [result for results in sections.values() for result in results]
    targeted = [c for c in everything if isinstance(c, Comparison) and c.floor is not None]
    chart(targeted, docs / "performance.png")
