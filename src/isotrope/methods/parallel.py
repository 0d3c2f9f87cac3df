"""Horn's parallel analysis: keep the components that are stronger than those of pure noise."""

from __future__ import annotations

from typing import Any

import numpy as np

from isotrope.compute.threads import job, quiet_blas
from isotrope.core.arrays import EXACT_WHOLE, Matrix, Vector
from isotrope.core.errors import InputError

# Past this many columns, the tridiagonal model is off by less than half of an eigenvalue's own scatter.
EXACT_COLUMNS = 80
# Eigenvalues to draw in all. Those of a large matrix barely vary, so it needs fewer draws.
EIGENVALUE_BUDGET = 30_000
FEWEST_DRAWS, MOST_DRAWS = 20, 500
_QUANTILE = 0.95


@job
def parallel_thresholds(n_rows: float, n_columns: int, random_state: Any) -> Vector:
    """Return the 95th percentile of each eigenvalue, largest first, of the correlation matrix of Gaussian noise.

    No rows are drawn, so the cost does not depend on ``n_rows``. Entries past the noise's rank are 0.
    """
    dof = round(min(n_rows, EXACT_WHOLE)) - 1
    if dof < 1:
        raise InputError(f"Parallel analysis needs at least 2 rows; got n_samples={n_rows:g}.")
    rng = np.random.default_rng(random_state)
    rank = min(dof, n_columns)
    draws = int(np.clip(EIGENVALUE_BUDGET // rank, FEWEST_DRAWS, MOST_DRAWS))
    if n_columns <= EXACT_COLUMNS:
        with quiet_blas(rank):
            spectra = _exact_spectra(dof, n_columns, draws, rng)
    else:
        spectra = np.array([_tridiagonal_spectrum(dof, n_columns, rng) for _ in range(draws)])
    thresholds = np.zeros(n_columns)
    thresholds[:rank] = np.quantile(spectra, _QUANTILE, axis=0)[::-1]
    return thresholds


def parallel_count(eigenvalues: Vector, thresholds: Vector) -> int:
    """Count the leading eigenvalues of a correlation matrix, up to the first that noise could have produced."""
    shared = min(len(eigenvalues), np.count_nonzero(thresholds))
    return int(np.logical_and.accumulate(eigenvalues[:shared] > thresholds[:shared]).sum())


def _exact_spectra(dof: int, n_columns: int, draws: int, rng: np.random.Generator) -> Matrix:
    # Bartlett's decomposition: the R of a Gaussian matrix's QR can be drawn without the matrix.
    rank = min(dof, n_columns)
    roots, above, diagonal = np.zeros((draws, rank, n_columns)), np.triu_indices(rank, 1, n_columns), np.arange(rank)
    roots[:, *above] = rng.standard_normal((draws, len(above[0])))
    roots[:, diagonal, diagonal] = np.sqrt(rng.chisquare(dof - diagonal, (draws, rank)))
    roots /= np.linalg.norm(roots, axis=1, keepdims=True)
    return np.asarray(np.linalg.eigvalsh(roots @ roots.mT), float)


def _tridiagonal_spectrum(dof: int, n_columns: int, rng: np.random.Generator) -> Vector:
    from scipy.linalg import eigvalsh_tridiagonal

    # Likewise its bidiagonal form (Dumitriu and Edelman), which gives the spectrum of the noise's covariance.
    rank, length = sorted((dof, n_columns))
    if rank == 1:
        return np.array([float(n_columns)])
    main, side = rng.chisquare(length - np.arange(rank)), rng.chisquare(np.arange(rank - 1, 0, -1))
    values = eigvalsh_tridiagonal(main + np.append(0, side), np.sqrt(main[:-1] * side), lapack_driver="sterf")
    # A correlation matrix's spectrum is narrower, by the ratio of their expected variances, and sums to n_columns.
    mean = n_columns / rank
    drawn = n_columns * (n_columns + dof + 1) / (n_columns * dof + 2) - mean
    wanted = 1 + (n_columns - 1) / dof - mean
    values = np.abs(values) ** np.sqrt(wanted / drawn)
    return values * (mean / values.mean())
