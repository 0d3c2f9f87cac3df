"""Rows whose sums round badly. Each function takes a generator and a shape."""

import numpy as np


def falling(rng, n, d):
    return rng.standard_normal((n, d), np.float32) * np.arange(1, d + 1, dtype=np.float32) ** -0.7


def mixed(rng, n, d):
    return falling(rng, n, d) @ np.linalg.qr(rng.standard_normal((d, d)))[0].astype(np.float32)


def outlier_first(rng, n, d):
    rows = mixed(rng, n, d)
    rows[::4096] *= 3000
    return rows


STRUCTURED = {
    "ordinary": mixed,
    "large offset": lambda rng, n, d: mixed(rng, n, d) + np.float32(300),
    "graded units": lambda rng, n, d: mixed(rng, n, d) * np.logspace(-4, 4, d),
    "two values": lambda rng, n, d: np.where(rng.random((n, d), np.float32) < 0.5, 0.1, 0.7),
    "rare ones": lambda rng, n, d: (rng.random((n, d), np.float32) < 0.002) * 0.3,
    "sorted groups": lambda rng, n, d: np.repeat(rng.standard_normal((8, d)), n // 8, axis=0),
    "periodic": lambda rng, n, d: np.tile(rng.standard_normal((16, d)), (n // 16, 1)),
    "copied columns": lambda rng, n, d: np.tile(rng.integers(0, 3, (n, 8)) * 0.1, d // 8),
    "outliers": outlier_first,
    "constant columns": lambda rng, n, d: mixed(rng, n, d) * (np.arange(d) % 3 > 0) + np.float32(0.1),
}
