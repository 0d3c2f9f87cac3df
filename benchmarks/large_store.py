"""Fit one large HDF5 dataset, beside reading it alone and computing alone.

Usage: python -m benchmarks.large_store FOLDER [GIGABYTES]
"""

import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import isotrope as iso
from benchmarks import data
from benchmarks.large_file import BLOCK_ROWS, COMPONENTS, WIDTH

CHUNK_ROWS = 1000


def timed(job):
    """Return the seconds on the clock and on the processor, the least of two runs."""
    runs = []
    for _ in range(2):
        start = np.array([time.perf_counter(), time.process_time()])
        job()
        runs.append(np.array([time.perf_counter(), time.process_time()]) - start)
    return np.min(runs, axis=0)


def read(rows):
    for start in range(0, len(rows), 5 * CHUNK_ROWS):
        rows[start : start + 5 * CHUNK_ROWS]


def main(folder, gigabytes="2"):
    block = data.synthetic(BLOCK_ROWS, WIDTH)
    copies = round(float(gigabytes) * 1e9 / block.nbytes)
    computing = copies * timed(lambda: iso.PCA(COMPONENTS, solver="covariance").fit(block))
    with tempfile.TemporaryDirectory(dir=folder) as scratch, h5py.File(Path(scratch) / "rows.h5", "w") as file:
        rows = file.create_dataset("rows", (copies * BLOCK_ROWS, WIDTH), block.dtype, chunks=(CHUNK_ROWS, WIDTH))
        for start in range(0, len(rows), BLOCK_ROWS):
            rows[start : start + BLOCK_ROWS] = block
        file.flush()
        reading, fitting = timed(lambda: read(rows)), timed(lambda: iso.PCA(COMPONENTS).fit(rows))
        for kind, alone, compute, fit in zip(["Clock", "Processor"], reading, computing, fitting, strict=True):
            print(f"{kind}: reading {rows.nbytes / 1e9:.1f} GB {alone:.1f} s, computing {compute:.1f} s,", end=" ")
            print(f"the fit {fit:.1f} s: {fit / max(alone, compute):.2f} times the slower")


if __name__ == "__main__":
    main(*sys.argv[1:])
