"""Robust PCA. Neither peer is a dependency: install R's rrcov, and robpy with --no-deps beside its own imports."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy.linalg import subspace_angles

import isotrope as iso
from benchmarks.registry import Contest, Unavailable, workload

# In radians: how far a subspace may be from that of the clean rows. An ordinary PCA is off by 1.5.
ANGLE = 0.05
# R stays running and holds the rows, so that only its fit is timed. Each line of input asks for one.
R_LOOP = """
library(rrcov); x <- matrix(readBin("{path}", "double", {n} * {d}), {n}, byrow = TRUE); input <- file("stdin", "r")
cat("ready\\n"); flush(stdout())
while (length(readLines(input, 1))) {{ cat(PcaHubert(x, k = {k})@loadings, "\\n"); flush(stdout()) }}
"""


def start_rrcov(rows, k):
    """Return R's process, or None if R or rrcov is missing."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        rows.tofile(path := Path(folder) / "rows")
        (script := Path(folder) / "loop.R").write_text(
            R_LOOP.format(path=path.as_posix(), n=len(rows), d=rows.shape[1], k=k)
        )
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(["Rscript", script], text=True, **pipes)
        if process.stdout.readline():
            return process
    process.communicate()
    return None


def robpy_class():
    try:
        from robpy.pca import ROBPCA
    except ImportError:
        return None
    from sklearn.base import BaseEstimator
    from sklearn.utils.validation import validate_data

    # robpy 0.0.6 calls a method that scikit-learn 1.7 turned into this function.
    BaseEstimator._validate_data = validate_data
    return ROBPCA


@workload("35", "Robust PCA, 2,000 x 200 float64 with a tenth of the rows bad, k = 5", floor=2)
def robust_pca():
    n, d, k = 2000, 200, 5
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n, k)) @ rng.standard_normal((k, d)) + 0.5 * rng.standard_normal((n, d))
    rows[: n // 10] += 5 * rng.standard_normal(d)
    clean = np.linalg.svd(rows[n // 10 :] - rows[n // 10 :].mean(axis=0), full_matrices=False)[2][:k]

    def accepts(axes):
        return subspace_angles(axes.T, clean.T).max() < ANGLE

    def check(axes):
        assert accepts(axes)

    def by_rrcov():
        print(file=r.stdin, flush=True)
        return np.array(r.stdout.readline().split(), float).reshape(k, d)

    r, robpca, peers = start_rrcov(rows, k), robpy_class(), {}
    if r:
        peers["rrcov::PcaHubert"] = by_rrcov
    if robpca:
        peers["robpy"] = lambda: robpca(n_components=k, random_seed=0).fit(rows).components_.T
    if not peers:
        raise Unavailable("neither R's rrcov nor robpy is installed")
    if len(peers) == 1:
        print(f"35: {'robpy' if r else 'rrcov'} is not installed, and is skipped")
    close = r.communicate if r else lambda: None
    return Contest(lambda: iso.PCA(k, robust=True).fit(rows).components_, peers, check, accepts, close)
