"""What to do about each keyword that scikit-learn's decompositions take and ours do not."""

from __future__ import annotations

import inspect
from collections.abc import Collection

from isotrope.core.errors import InputError

_EXACT = "Leave it out: every solver meets the accuracy contract, and there is nothing to tune."
_SOLVER = (
    'Leave it out, or choose a solver, which changes only the speed: solver="qr" for "full", "covariance" for '
    '"covariance_eigh", and "krylov" for "arpack" and "randomized".'
)
_START = "Leave it out: the fit chooses its own start."
_ADVICE = {
    "svd_solver": _SOLVER,
    "copy": "Leave it out: the input is never changed.",
    "batch_size": "Leave it out: fit reads any input in blocks, and partial_fit takes batches of any size.",
    "noise_variance_init": _START,
    "w_init": _START,
    "fun_args": 'Leave it out: "logcosh" has alpha=1.',
} | dict.fromkeys(
    ("tol", "n_iter", "iterated_power", "n_oversamples", "power_iteration_normalizer", "svd_method", "whiten_solver"),
    _EXACT,
)
# The same word means different things to different estimators.
_OWN_ADVICE = {
    ("PCA", "algorithm"): _SOLVER,
    ("Whitening", "whiten"): 'Leave it out. method="pca" whitens as PCA(whiten=True) does.',
    ("ICA", "algorithm"): 'Leave it out: all the sources are found at once, as by "parallel".',
    ("ICA", "whiten"): 'Leave it out: the rows are always whitened. ddof=0 gives the scale of "unit-variance".',
}


def refuse_sklearn_keywords(estimator: type, given: Collection[str]) -> None:
    """Raise one error for all such keywords among those given. Other unknown ones are left for Python to report."""
    owner = estimator.__name__
    advice = {name: text for name in given if (text := _OWN_ADVICE.get((owner, name), _ADVICE.get(name)))}
    if not advice:
        return
    # A user's subclass may take any of them.
    taken = inspect.signature(estimator.__init__).parameters  # type: ignore[misc]
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in taken.values()):
        return
    if refused := [name for name in advice if name not in taken]:
        raise InputError("\n".join(f"{owner} does not take scikit-learn's {name}. {advice[name]}" for name in refused))
