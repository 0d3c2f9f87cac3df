"""The benchmark's inputs."""

import gzip
from functools import cache
from pathlib import Path

import numpy as np
import scipy.linalg
import scipy.sparse

from benchmarks.registry import Unavailable

EXAMPLES = Path(__file__).parent.parent / "examples" / "data"
IMAGES = "train-images-idx3-ubyte.gz"
# Where larger data lives; set from the command line.
folder = None


def images(path):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784).copy()


@cache
def mnist_bytes():
    """The last 55,000 training images."""
    return images(EXAMPLES / IMAGES)[5000:]


def mnist():
    return mnist_bytes() / np.float32(255)


@cache
def fashion_bytes():
    if folder is None or not (path := Path(folder) / "fashion-mnist" / IMAGES).exists():
        raise Unavailable(f"needs --data FOLDER, holding fashion-mnist/{IMAGES}")
    return images(path)


def fashion():
    return fashion_bytes() / np.float32(255)


def synthetic(n, d, decay=0.7, dtype=np.float32, seed=0):
    """Gaussian rows whose spreads fall as i ** -decay along random axes."""
    rng = np.random.default_rng(seed)
    rank = min(n, d)
    axes = scipy.linalg.qr(rng.standard_normal((d, rank), dtype), mode="economic")[0]
    return rng.standard_normal((n, rank), dtype) @ (axes * np.arange(1, rank + 1, dtype=dtype) ** -decay).T


def genotypes(n, d, groups=5, fst=0.02, seed=0):
    """Allele counts (0, 1 or 2) of groups that have drifted apart, by the model of Balding and Nichols."""
    rng = np.random.default_rng(seed)
    ancestral, concentration = rng.uniform(0.05, 0.95, d), (1 - fst) / fst
    frequencies = rng.beta(ancestral * concentration, (1 - ancestral) * concentration, (groups, d)).astype(np.float32)
    people = frequencies[rng.integers(groups, size=n)]
    return np.stack([(rng.random((2, d), np.float32) < person).sum(axis=0, dtype=np.int8) for person in people])


def counts(n, d, per_row, topics=100, seed=0):
    """Word counts of documents that each mix a few topics, over a vocabulary whose frequencies follow Zipf's law."""
    rng = np.random.default_rng(seed)
    popularity = 1 / np.arange(1, topics + 1) ** 0.5
    themes = rng.choice(topics, (n, 3), p=popularity / popularity.sum())
    frequency = 1 / (np.arange(d) + 10.0)
    ranks = rng.choice(d, (n, per_row), p=frequency / frequency.sum())
    # A third of the words come from the common vocabulary; each topic ranks the words its own way.
    orders = np.vstack([rng.permuted(np.tile(np.arange(d), (topics, 1)), axis=1), np.arange(d)])
    theme = np.take_along_axis(themes, rng.integers(3, size=(n, per_row)), axis=1)
    words = orders[np.where(rng.random((n, per_row)) < 1 / 3, topics, theme), ranks]
    entries = (
        np.ones(words.size, np.float32),
        (np.repeat(np.arange(n, dtype=np.int32), per_row), words.ravel().astype(np.int32)),
    )
    return scipy.sparse.csr_array(entries, shape=(n, d))
