"""One fit of each kind, and the saved files that every later release has to open.

`python -m tests.models` writes the files of the current format version. Those of a released version never change.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import isotrope as iso
from isotrope.files.models.file import VERSION

SAVED = Path(__file__).parent / "data" / "models"


def mixed(n=120, seed=0):
    """Two skewed causes and some noise in six named columns, some of them far from zero."""
    rng = np.random.default_rng(seed)
    pattern = np.array([[0.9, 0.8, 0.7, 0.1, 0.0, 0.2], [0.1, 0.0, 0.2, 0.9, 0.8, 0.7]])
    values = rng.standard_normal((n, 2)) ** 2 @ pattern + 0.5 * rng.laplace(size=(n, 6)) + [0, 100, 0, -7, 0.5, 0]
    return pd.DataFrame(values, columns=["a", "b", "größe", "d e", "f", "g"])


def gappy(rows):
    return rows.mask(np.random.default_rng(1).random(rows.shape) < 0.05)


def wide(n=8, seed=0):
    return np.random.default_rng(seed).standard_normal((n, 40)) + 5


# Each kind's estimator, the rows that it is fitted to, and new rows.
ROWS, NEW = mixed(), mixed(9, seed=2)
KINDS = {
    "pca": (lambda: iso.PCA(3), ROWS, NEW),
    "pca-float32": (lambda: iso.PCA(0.9, scale=True, whiten=True), ROWS.astype("f4"), NEW.astype("f4")),
    "pca-qr-drop": (lambda: iso.PCA(keep_info=0.8, center=False, solver="qr", missing="drop"), gappy(ROWS), gappy(NEW)),
    "pca-mean": (lambda: iso.PCA(2, missing="mean"), gappy(ROWS), gappy(NEW)),
    "pca-em": (lambda: iso.PCA(2, missing="em"), gappy(ROWS), gappy(NEW)),
    "zca": (lambda: iso.Whitening(), ROWS, NEW),
    "zca-wide": (lambda: iso.Whitening(eps=0.1), wide(), wide(5, seed=2)),
    "cholesky-shrunk": (lambda: iso.Whitening("cholesky", shrinkage="auto"), ROWS, NEW),
    "pca-cor": (lambda: iso.Whitening("pca-cor", 4, power=0.25), ROWS, NEW),
    "factors": (lambda: iso.FactorAnalysis(2, rotation="promax"), ROWS, NEW),
    "ica": (lambda: iso.ICA(2), ROWS, NEW),
    "ica-exclude": (lambda: iso.ICA(2, exclude=[1]), ROWS, NEW),
}


def fit(kind):
    """Return the fitted estimator, and new rows for it."""
    make, rows, new = KINDS[kind]
    return make().fit(rows), new


def trained_batch_norm():
    layer, rng = iso.nn.BatchNorm(6, momentum=None, axis=-1), np.random.default_rng(0)
    layer.gamma, layer.beta = rng.uniform(0.5, 2, 6), rng.standard_normal(6)
    for batch in np.split(ROWS.to_numpy(), 3):
        layer(batch)
    return layer.eval()


def write_files():
    folder, expected = SAVED / f"v{VERSION}", {}
    folder.mkdir(exist_ok=True)
    for kind in KINDS:
        model, new = fit(kind)
        iso.save(model, folder / f"{kind}.npz")
        scores = model.transform(new)
        expected |= {f"{kind} rows": new, f"{kind} scores": scores, f"{kind} rebuilt": model.inverse_transform(scores)}
    iso.save(layer := trained_batch_norm(), folder / "batch-norm.npz")
    np.savez(
        SAVED / f"v{VERSION}-expected.npz", **expected, **{"batch-norm rows": NEW, "batch-norm scores": layer(NEW)}
    )


if __name__ == "__main__":
    write_files()
