"""PCA and ZCA in a few lines of NumPy, as quick as a skilled user would write them.

The whole-process rows run this file's text as a script, so it imports nothing but NumPy.
"""

import numpy as np


def floats(rows):
    """Return the rows in a type and layout that BLAS takes. Bytes and float16 become float32."""
    rows = np.asarray(rows)
    if rows.itemsize < 4:
        return rows.astype(np.float32)
    return rows if rows.flags.forc else np.ascontiguousarray(rows)


def column_means(rows):
    # A product with ones is threaded, and `mean` is not.
    return np.ones(rows.shape[0], rows.dtype) @ rows / rows.shape[0]


def covariance(products, mean, n):
    """Return the covariance of ``n`` rows, given ``rows.T @ rows``, which is overwritten."""
    products -= np.outer(n * mean, mean)
    products /= n - 1
    return products


def cov(rows):
    return covariance(rows.T @ rows, column_means(rows), len(rows))


def leading(matrix, k):
    """Return the largest ``k`` eigenvalues, or that share of their sum, and their vectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[::-1], vectors[:, ::-1]
    if isinstance(k, float):
        k = np.searchsorted(values.cumsum(), k * values.sum()) + 1
    return values[:k], np.ascontiguousarray(vectors[:, :k])


def fit(rows, k):
    """Return the variances, the axes as columns, and the mean."""
    n, d = rows.shape
    mean = column_means(rows)
    if n >= d:
        return *leading(covariance(rows.T @ rows, mean, n), k), mean
    gram = rows @ rows.T
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    squares, left = leading(gram, k)
    return squares / (n - 1), ((left / np.sqrt(squares)).T @ rows).T, mean


def fit_sparse(rows, k):
    return leading(covariance((rows.T @ rows).toarray(), column_means(rows), rows.shape[0]), k)


def fit_sums(sums, n, k):
    """Fit ``n`` rows, given ``block.T @ block`` and the column sums of each block."""
    products, totals = map(sum, zip(*sums, strict=True))
    return leading(covariance(products, totals / n, n), k)


def transform(rows, axes, mean):
    scores = rows @ axes
    scores -= mean @ axes
    return scores


def fit_transform(rows, k):
    return transform(rows, *fit(rows, k)[1:])


def inverse_transform(scores, axes, mean):
    rows = scores @ axes.T
    rows += mean
    return rows


def score_samples(rows, axes, mean, variances, noise):
    """Return each row's log-likelihood under probabilistic PCA."""
    d, k = axes.shape
    centred = rows - mean
    distances = np.einsum("ij,ij->i", centred, centred) / noise + (centred @ axes) ** 2 @ (1 / variances - 1 / noise)
    return -(distances + np.log(variances).sum() + (d - k) * np.log(noise) + d * np.log(2 * np.pi)) / 2


def keep_info(rows, share):
    """Reduce the rows, uncentred, to the singular values that make up ``share`` of their sum."""
    squares, axes = leading(rows.T @ rows, None)
    running = np.sqrt(squares.clip(0)).cumsum()
    return rows @ axes[:, : np.searchsorted(running, share * running[-1]) + 1]


def zca(rows):
    variances, axes, mean = fit(rows, None)
    return transform(rows, axes / np.sqrt(variances.clip(0) + 1e-5) @ axes.T, mean)
