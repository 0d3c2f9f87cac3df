"""Independent component analysis. Each answer is an unmixing matrix, one source a row."""

from functools import partial

import numpy as np

import isotrope as iso
from benchmarks.registry import Contest, workload

# On photographs, everyone has to bring the gradient's largest entry down to this.
GRADIENT_NORM = 1e-5
# A peer's separation counts if its Amari distance is within this factor of ours.
PEER_AMARI = 1.05


def amari_distance(unmixing, mixing):
    product = np.abs(unmixing @ mixing)
    spill = sum((product.sum(axis) / product.max(axis) - 1).sum() for axis in (0, 1))
    return spill / (2 * len(product) * (len(product) - 1))


def gradient_norm(unmixing, rows):
    """The largest entry of the gradient that FastICA and Picard-O both drive to zero."""
    sources = (rows - rows.mean(axis=0, dtype=np.float64)) @ unmixing.T
    sources /= sources.std(axis=0)
    score = np.tanh(sources)
    products = score.T @ sources / len(rows)
    products *= np.sign(1 - np.mean(score**2, axis=0) - products.diagonal())[:, None]
    return np.abs(products - products.T).max() / 2


def ours(rows, **options):
    return iso.ICA(**options).fit(rows).components_


def fastica(rows, **options):
    from sklearn.decomposition import FastICA

    return FastICA(whiten_solver="eigh", random_state=0, **options).fit(rows).components_


def picard(rows, **options):
    from picard import picard

    whitening, rotation, _ = picard(rows.T, random_state=0, **options)
    return rotation @ whitening


@workload("18", "ICA, 200,000 x 32 Laplace mixtures", floor=2, goal=6)
def laplace_mixtures():
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((32, 32))
    rows = (rng.laplace(size=(200_000, 32)) @ mixing.T).astype(np.float32)
    reference = amari_distance(fastica(rows.astype(np.float64), tol=1e-8), mixing)

    def check(unmixing):
        assert amari_distance(unmixing, mixing) < 1.001 * reference

    peers = {"FastICA": partial(fastica, rows), "picard": partial(picard, rows, tol=1e-4)}
    return Contest(
        partial(ours, rows), peers, check, lambda found: amari_distance(found, mixing) < PEER_AMARI * reference
    )


@workload("19", "ICA, 8,000 photo patches of 8 x 8, to the same gradient norm", floor=2, goal=100)
def photo_patches():
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    greys = [photo.mean(axis=2) / 255 for photo in load_sample_images().images]
    rows = np.vstack([extract_patches_2d(grey, (8, 8), max_patches=4000, random_state=0) for grey in greys])
    rows = rows.reshape(len(rows), -1)

    def accepts(unmixing):
        return gradient_norm(unmixing, rows) < 2 * GRADIENT_NORM

    def check(unmixing):
        assert gradient_norm(unmixing, rows) < 1.05 * GRADIENT_NORM

    peers = {
        # FastICA stops on the size of its step. It gets about as long as picard needs, and counts if it arrives.
        "FastICA": partial(fastica, rows, tol=1e-9, max_iter=500),
        "picard": partial(picard, rows, tol=GRADIENT_NORM, max_iter=3000),
    }
    return Contest(partial(ours, rows, tol=GRADIENT_NORM), peers, check, accepts)
