import argparse
import importlib
import pkgutil
import sys
import time
import traceback

from benchmarks import data, page, workloads
from benchmarks.registry import WORKLOADS, Unavailable
from benchmarks.timing import race


def run(workload, rounds):
    """Time one row, print every contestant's time, and return the row's line of the table."""
    start = time.perf_counter()
    contest = workload.prepare()
    try:
        ours, peers, inexact = race(contest, rounds)
    finally:
        contest.close()
    times = peers | {f"{name} (inexact)": seconds for name, seconds in inexact.items()}
    print(
        f"{workload.row}: {min(peers.values()) / ours:.2f}x (floor {workload.floor:.3g}); ours {ours:.3g} s;",
        *(f"{name} {seconds:.3g};" for name, seconds in times.items()),
        f"{time.perf_counter() - start:.0f} s in all",
        flush=True,
    )
    return page.measured(workload, ours, peers, inexact)


def main():
    for module in pkgutil.iter_modules(workloads.__path__):
        importlib.import_module(f"{workloads.__name__}.{module.name}")
    rows = sorted(WORKLOADS, key=page.row_order)
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="Time isotrope beside its peers.")
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(rows)}; all by default")
    parser.add_argument("--data", help="a folder that holds fashion-mnist/")
    parser.add_argument("--rounds", type=int, default=4, help="timings of each contestant, after its first")
    parser.add_argument("--write", action="store_true", help="put the results in docs/speed.md and the README")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(rows):
        parser.error(f"there is no row {', '.join(sorted(unknown))}")
    data.folder = arguments.data
    lines, failures = [], []
    try:
        for row in arguments.rows or rows:
            try:
                lines.append(run(WORKLOADS[row], arguments.rounds))
            except Unavailable as reason:
                print(f"{row}: not run, {reason}")
            except Exception:  # One wrong answer should not cost the rest of a long run.
                traceback.print_exc()
                failures.append(row)
                lines.append(page.failed(WORKLOADS[row]))
    finally:
        if arguments.write and lines:
            page.write(lines)
    if failures:
        sys.exit(f"These rows failed: {', '.join(failures)}")


if __name__ == "__main__":
    main()
