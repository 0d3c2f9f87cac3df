"""The whitening estimator."""

from __future__ import annotations

from dataclasses import dataclass

from isotrope.core.arrays import Matrix, Vector
from isotrope.estimators.base import SpectralEstimator, fitted
from isotrope.methods.whitening import WhiteningMethod, WhiteningOptions


@dataclass(eq=False, repr=False)
class Whitening(SpectralEstimator, WhiteningOptions):
    """Make the covariance the identity, on the data's true rank.

    Parameters
    ----------
    method : {"zca", "pca", "cholesky", "zca-cor", "pca-cor"}
        How the whitened rows are turned. The "-cor" methods standardise the columns first.
    n_components : int, float or None
        Reduce to this many whitened principal scores, or to this share of the variance.
    keep_columns : bool
        With a ZCA method, turn those scores back into the input's columns: truncated ZCA, in which images stay images.
    eps : float
        Added to every variance before it is divided out.
    power : float
        Scores are divided by their variance to this power: 0.5 whitens fully, and 0 not at all.
    shrinkage : {None, "auto"}
        "auto" divides by cross-validated variances, so that new rows are not stretched along noise.
    ddof, missing, solver, random_state, feature_axis, device
        As for `PCA`.

    Attributes
    ----------
    whitening_ : ndarray of shape (d, k)
        The matrix W of ``(X - mean_) @ W``. ``help(Whitening)`` lists the other attributes.

    Examples
    --------
    >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
    >>> np.allclose(iso.cov(iso.Whitening().fit_transform(X)), np.eye(2))
    True
    """

    _method_type = WhiteningMethod

    variances_ = fitted[Vector](
        "variances", "What is divided out along each axis, with shrinkage and eps. Null axes have 0."
    )
    amplification_ = fitted[float]("amplification", "The largest factor by which any direction is stretched.")
    whitening_ = fitted[Matrix](lambda found: found.projection.forward.matrix(), "The matrix W of ``(X - mean_) @ W``.")
