"""Reading a large CSV file, on all the cores, beside other threaded readers."""

import os
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.data import synthetic
from benchmarks.registry import Contest, workload
from isotrope.files.dataset import open_dataset
from isotrope.files.writers import write_rows
from isotrope.sources.block import Block


@workload("25", "Read a 200 MB CSV file, 260,000 x 64, in blocks", floor=1 / 1.3)
def long_csv():
    return reading(260_000, 64, block_size=2**20)


@workload("25a", "Read a 50 MB CSV file, 100 x 40,000")
def wide_csv():
    # pyarrow pays for each column of each block, so it does best with one block for each thread.
    return reading(100, 40_000, block_size=2**26 // os.cpu_count())


def reading(n, d, block_size):
    import polars
    import pyarrow.csv

    folder = tempfile.TemporaryDirectory()
    path = Path(folder.name, "rows.csv")
    rows = synthetic(n, d)
    write_rows(path, [Block.of(rows)], [f"x{at}" for at in range(rows.shape[1])])

    def ours():
        return sum(len(chunk) for chunk in open_dataset([path]).chunks())

    peers = {
        # Its streaming reader, `open_csv`, parses on one thread.
        "pyarrow, threaded": lambda: pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(block_size=block_size)),
        "polars": lambda: polars.read_csv(path),
    }

    def check(count):
        values = np.vstack([chunk.values for chunk in open_dataset([path]).chunks()])
        assert count == len(rows)
        np.testing.assert_array_equal(values.astype(np.float32), rows)

    return Contest(ours, peers, check, close=folder.cleanup)
