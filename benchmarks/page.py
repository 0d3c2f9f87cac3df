"""Writing results into the docs. The page is the only record: rows that were not run keep their lines."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

from matplotlib.figure import Figure
from threadpoolctl import threadpool_info

DOCS = Path(__file__).parent.parent / "docs"
HEADER = ["Row", "Job", "Ours (s)", "Fastest peer", "Peer (s)", "Ratio", "Floor", "Goal", "Result"]
PACKAGES = ["numpy", "scipy", "numba", "scikit-learn", "scikit-learn-intelex", "faiss-cpu", "torch", "dask-ml"]
COLOURS = {"goal": "#1b9e77", "floor": "#7fc8b0", "**missed**": "#d95f02"}


def row_order(row):
    return int(re.match(r"\d+", row)[0]), row


def measured(workload, ours, peers):
    peer = min(peers, key=peers.get)
    ratio = peers[peer] / ours
    result = "**missed**" if ratio < workload.floor else "goal" if workload.goal and ratio >= workload.goal else "floor"
    return _cells(workload, f"{ours:.3g}", peer, f"{peers[peer]:.3g}", f"{ratio:.2f}x", result)


def unmeasured(workload, reason):
    return _cells(workload, "", "", "", "", f"not run: {reason}")


def _cells(workload, *figures):
    *times, result = figures
    return [
        workload.row,
        workload.job,
        *times,
        f"{workload.floor:.3g}x",
        f"{workload.goal}x" if workload.goal else "",
        result,
    ]


def markdown(header, lines):
    return "\n".join("| " + " | ".join(cells) + " |" for cells in [header, ["---"] * len(header), *lines])


def replace_generated(page, text):
    before, _, rest = page.read_text().partition("<!-- generated -->\n")
    page.write_text(f"{before}<!-- generated -->\n{text}\n<!-- end -->{rest.partition('<!-- end -->')[2]}")


def versions():
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)


def machine():
    described = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    processor = re.search(r"model name\s*: (.*)", described)
    blas = next(library for library in threadpool_info() if library["user_api"] == "blas")
    return (
        f"{processor[1] if processor else platform.processor()}, {os.cpu_count()} cores; {blas['internal_api']} "
        f"({blas.get('architecture')} kernels, {blas['num_threads']} threads); Python {platform.python_version()}"
    )


def write(new_lines):
    page = DOCS / "speed.md"
    generated = page.read_text().partition("<!-- end -->")[0]
    recorded = (line[2:-2].split(" | ") for line in re.findall(r"^\| \d.*", generated, re.M))
    lines = {cells[0]: cells for cells in recorded}
    lines |= {cells[0]: cells for cells in new_lines}
    ordered = [lines[row] for row in sorted(lines, key=row_order)]
    replace_generated(page, f"{machine()}; {versions()}.\n\n{markdown(HEADER, ordered)}")
    _chart([cells for cells in ordered if cells[-1] in COLOURS]).savefig(DOCS / "images" / "speed.png", dpi=110)


def _chart(lines):
    figure = Figure((10, 0.2 * len(lines) + 1), layout="constrained")
    axes = figure.subplots()
    names = [f"{cells[0]}. {cells[1].replace('`', '')}" for cells in lines]
    ratios, floors = ([float(cells[at].rstrip("x")) for cells in lines] for at in (5, 6))
    axes.barh(names, [ratio - 1 for ratio in ratios], left=1, color=[COLOURS[cells[-1]] for cells in lines])
    for place, (ratio, floor) in enumerate(zip(ratios, floors, strict=True)):
        axes.text(1.06 * max(ratio, floor, 1), place, lines[place][5], va="center", fontsize=8)
    axes.scatter(floors, names, marker="|", color="black", label="floor", zorder=3)
    axes.set(
        xscale="log",
        xlabel="The fastest peer's time over ours",
        ylim=(len(lines) - 0.4, -0.6),
        xlim=(0.8 * min(*ratios, 1), 2 * max(ratios)),
    )
    ticks = [tick for tick in (0.2, 0.5, 1, 2, 5, 10, 20, 50) if tick > 0.8 * min(*ratios, 1)]
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.tick_params(axis="y", labelsize=8, length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    return figure
