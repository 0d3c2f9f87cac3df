"""The inverse square roots of a stack of covariance matrices, by the quickest way that is accurate, and their gradient.

Each way returns the inverse roots and then the factors that the gradient needs: the roots themselves after Newton's
iteration, or else their axes and their eigenvalues.
"""

from __future__ import annotations

import torch
from torch import Tensor

from isotrope.core.errors import InputError
from isotrope.torch import newton
from isotrope.torch.precision import InTrueFloat32, cast, widened

# float32 serves while a group's smallest variance is this share of its largest: the whitened covariance is then within
# about 1e-4 of its exact value.
WELL_CONDITIONED = 1e-3
# The smallest eigenvalue is guessed to be this share of the smallest pivot, which it cannot exceed.
PIVOT_SHARE = 0.3
# Each variance is raised by this share, so that float64's rounding cannot make a singular covariance indefinite.
JITTER = 1e-13
# Unlike Newton's iteration, eigh loses small variances beside large ones. It is trusted down to these ratios of them.
EIGH_SHARE = {torch.float32: 1e-8, torch.float64: 1e-4}
# eigh takes one matrix at a time, and Newton's iteration all at once but in more calls. So eigh is the quicker while
# groups * min(size, EIGH_ORDER)^2 is at most EIGH_CELLS.
EIGH_CELLS, EIGH_ORDER = 2**13, 32

Roots = tuple[Tensor, ...]


def suits_eigh(batch: Tensor) -> bool:
    *_, groups, size, _ = batch.shape
    return batch.is_cpu and groups * min(size, EIGH_ORDER) ** 2 <= EIGH_CELLS


def with_ridge(covariance: Tensor, eps: float) -> Tensor:
    return torch.add(covariance, newton.identity(covariance), alpha=eps)


def _pivots(matrices: Tensor) -> Tensor:
    """Return the variance that each channel keeps given those before it, or 0 where the matrix is not definite."""
    factor, failed = torch.linalg.cholesky_ex(matrices)
    return factor.diagonal(dim1=-2, dim2=-1).square().masked_fill_(failed[:, None] != 0, 0).nan_to_num_(0, 0, 0)


def correlated(covariance: Tensor, eps: float) -> bool:
    """Say whether some channel is nearly a combination of those before it."""
    ridged = with_ridge(covariance, eps)
    return not (_pivots(ridged) > WELL_CONDITIONED * ridged.diagonal(dim1=-2, dim2=-1)).all()


def by_eigh(covariance: Tensor, eps: float) -> tuple[Roots, float]:
    """Find the roots of covariance + eps I in float64, with the worst reciprocal condition number, or 0."""
    try:
        variances, axes = torch.linalg.eigh(cast(covariance, torch.float64))
    except torch.linalg.LinAlgError:
        return (), 0
    rcond = min(row[0] / row[-1] if 0 < row[0] <= row[-1] else 0 for row in variances.add_(eps).tolist())
    stds = variances.sqrt_().unsqueeze(1)
    if rcond > WELL_CONDITIONED:
        axes, stds = cast(axes, covariance.dtype), cast(stds, covariance.dtype)
    return (torch.bmm(axes / stds, axes.mT), axes, stds), rcond


def by_newton(covariance: Tensor, eps: float) -> tuple[Roots, float]:
    """Do as `by_eigh` does in the covariance's own precision, but give up if its pivots show it ill conditioned."""
    ridged = with_ridge(covariance, eps)
    scale = newton.norm(ridged)
    rcond = float((_pivots(ridged) / scale[:, 0]).min())
    if rcond > WELL_CONDITIONED and (found := newton.roots(ridged, scale, PIVOT_SHARE * rcond)):
        return found, rcond
    return (), 0


def float64_roots(covariance: Tensor, eps: float) -> Roots:
    """Find the roots of covariance + eps I in float64, however singular it is."""
    covariance = widened(covariance, copy=True)
    covariance.diagonal(dim1=-2, dim2=-1).mul_(1 + JITTER).add_(eps)
    scale = newton.norm(covariance)
    least = float(((PIVOT_SHARE * _pivots(covariance)).clamp_min(eps) / scale[:, 0]).min())
    if not least > 0 or not (found := newton.roots(covariance, scale, least)):
        raise InputError("The batch's covariance is too large beside eps for float64. Scale it down, or raise eps.")
    return found


def harmonic_mean(old: Tensor, new: Tensor, weight: float | Tensor) -> Tensor:
    """Return the inverse of (1 - weight) old^-1 + weight new^-1, or ``old`` where rounding has made that singular.

    A batch with too few rows has no variance in some direction, and its inverse root is eps^(-1/2) there. That would
    swamp an arithmetic mean. It raises this one by a factor of at most 1 / (1 - weight).
    """
    # This equals old ((1 - weight) new + weight old)^-1 new, which takes one Cholesky factor and no inverse.
    return _quotient(old, new.lerp(old, weight), new)


def _quotient_by_cholesky(old: Tensor, mixture: Tensor, new: Tensor) -> Tensor:
    factor, failed = torch.linalg.cholesky_ex(mixture)
    left, right = torch.linalg.solve_triangular(factor, torch.cat([old, new], -1), upper=False).chunk(2, -1)
    return torch.where(failed.bool().view(-1, 1, 1), old, torch.bmm(left.mT, right))


_quotient = InTrueFloat32("isotrope::quotient", "Tensor old, Tensor mixture, Tensor new", _quotient_by_cholesky)


def gradient(found: Roots, outer: Tensor) -> Tensor:
    """Carry a symmetric gradient back from the inverse roots to the matrices."""
    if len(found) == 2:
        return newton.inverse_root_gradient(*found, outer)
    # Autograd would divide by the eigenvalues' differences. Only their sums appear here, so equal ones do no harm.
    _, axes, stds = found
    scaled = axes / stds
    rotated = torch.bmm(torch.bmm(scaled.mT, outer), scaled).div_(stds + stds.mT).neg_()
    return torch.bmm(torch.bmm(axes, rotated), axes.mT)
