"""Writing results into the docs. The page is the only record: other rows and processors keep their lines."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

from benchmarks import processor

DOCS = Path(__file__).parent.parent / "docs"
HEADER = [
    "Row",
    "Job",
    "Ours (s)",
    "Fastest peer",
    "Peer (s)",
    "Ratio",
    "Floor",
    "Goal",
    "Result",
    "Faster, but inexact",
]
ROW, JOB, PEER, RATIO, FLOOR, RESULT = map(HEADER.index, ["Row", "Job", "Fastest peer", "Ratio", "Floor", "Result"])
README_ROWS = ["1", "32", "2", "9", "13", "14", "17", "18", "22"]
START, END = "<!-- generated -->\n", "<!-- end -->"
PACKAGES = ["numpy", "scipy", "numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "torch", "dask-ml"]
COLOURS = {"goal": "#1b9e77", "floor": "#7fc8b0", "**missed**": "#d95f02"}


def row_order(row):
    return int(re.match(r"\d+", row)[0]), row


def measured(workload, ours, peers, inexact):
    peer = min(peers, key=peers.get)
    ratio = peers[peer] / ours
    result = "**missed**" if ratio < workload.floor else "goal" if workload.goal and ratio >= workload.goal else "floor"
    quickest = min(inexact, key=inexact.get, default=None)
    faster = f"{quickest}: {inexact[quickest] / ours:.2f}x" if quickest and inexact[quickest] < peers[peer] else ""
    return _cells(workload, [f"{ours:.3g}", peer, f"{peers[peer]:.3g}", f"{ratio:.2f}x"], result, faster)


def failed(workload):
    return _cells(workload, [""] * 4, "**failed**", "")


def _cells(workload, figures, result, faster):
    goal = f"{workload.goal}x" if workload.goal else ""
    return [workload.row, workload.job, *figures, f"{workload.floor:.3g}x", goal, result, faster]


def markdown(header, lines):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *lines])


def replace_generated(page, text, start=START):
    """Replace the page's first generated part that opens with ``start``. Any other is left alone."""
    before, _, rest = page.read_text().partition(start)
    page.write_text(f"{before}{start}{text}\n{END}{rest.partition(END)[2]}")


def versions():
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)


def setup():
    # faiss brings a BLAS of its own.
    blas = next(
        found for found in threadpool_info() if found["user_api"] == "blas" and "faiss" not in found["filepath"]
    )
    return (
        f"{os.cpu_count()} cores; {blas['internal_api']} ({blas.get('architecture')} kernels, "
        f"{blas['num_threads']} threads); Python {platform.python_version()}; {versions()}."
    )


def write(new_lines):
    """Merge the lines into this processor's table, and make its chart and the README's table from that."""
    page, kind = DOCS / "speed.md", processor.kind()
    generated = page.read_text().partition(START)[2].partition(END)[0]
    sections = dict(section.strip().split("\n\n", 1) for section in re.split(r"^## ", generated, flags=re.M)[1:])
    recorded = (line[2:-2].split(" | ") for line in re.findall(r"^\| \d.*", sections.get(kind, ""), re.M))
    lines = {cells[ROW]: cells for cells in (*recorded, *new_lines)}
    ordered = [lines[row] for row in sorted(lines, key=row_order)]
    sections[kind] = f"{setup()}\n\n{markdown(HEADER, ordered)}"
    if timed := [cells for cells in ordered if cells[RESULT] in COLOURS]:
        image = f"images/speed-{'-'.join(re.findall('[a-z0-9]+', kind.lower()))}.png"
        _chart(timed).savefig(DOCS / image, dpi=110)
        sections[kind] += f"\n\n![The ratios in the table above]({image})"
    replace_generated(page, "\n\n".join(f"## {name}\n\n{section}" for name, section in sections.items()))
    if set(README_ROWS) <= {cells[ROW] for cells in timed}:
        header, *chosen = ([cells[at] for at in (JOB, PEER, RATIO)] for cells in [HEADER, *map(lines.get, README_ROWS)])
        replace_generated(
            DOCS.parent / "README.md", f"{markdown(header, chosen)}\n\nOn {os.cpu_count()} cores of {kind}."
        )


def _chart(lines):
    figure = Figure((10, 0.2 * len(lines) + 1), layout="constrained")
    axes = figure.subplots()
    names = [f"{cells[ROW]}. {cells[JOB].replace('`', '')}" for cells in lines]
    ratios, floors = ([float(cells[at].rstrip("x")) for cells in lines] for at in (RATIO, FLOOR))
    axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=[COLOURS[cells[RESULT]] for cells in lines])
    for place, (ratio, floor) in enumerate(zip(ratios, floors, strict=True)):
        axes.text(1.06 * max(ratio, floor, 1), place, lines[place][RATIO], va="center", fontsize=8)
    axes.scatter(floors, names, marker="|", color="black", label="floor", zorder=3)
    axes.set(
        xscale="log",
        xlabel="The fastest peer's time over ours",
        ylim=(len(lines) - 0.4, -0.6),
        xlim=(0.8 * min(*ratios, 1), 2 * max(ratios + floors)),
    )
    ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50) if tick > 0.8 * min(*ratios, 1)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure
