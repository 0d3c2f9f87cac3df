"""The inverse square roots of a stack of covariance matrices, and their gradient, from matrix products alone.

Newton and Schulz's step, b <- b (3 - b^2) / 2, drives every number in (0, 1] to 1. Applied to the eigenvalues of a
square root, the product of its factors is the inverse root. No eigenvector appears, so equal eigenvalues do no harm.
"""

from __future__ import annotations

from math import sqrt

import torch
from torch import Tensor

from isotrope.torch.precision import cast_like, matmul, widened

# Steps are tuned to a smallest eigenvalue of at least this. Any less, and rounding could turn the largest negative.
LEAST_TUNED = 0.02
# A step squares the distance from 1, so one more is enough once that distance is under this many times sqrt(eps).
LAST_GAP = 3.0
# Untuned steps allowed beyond the schedule. Each makes up a factor of 2.25 in the guess of the smallest eigenvalue.
SPARE_STEPS = 40
# Up to this order, float64 products are quicker than the calls that keep float32 ones exact under autograd.
SMALL_ORDER = 32


def norm(matrices: Tensor) -> Tensor:
    """Return an upper bound on each matrix's eigenvalues, shaped to divide it."""
    return matrices.abs().sum(-1, keepdim=True).amax(-2, keepdim=True)


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _step(low: float) -> tuple[float, float, float]:
    """Return the p and q for which b (p - q b^2) lifts [low, 1] most, and the new lower end (Chen and Chow, 2014)."""
    tuned = max(low, LEAST_TUNED)
    stretch = sqrt(3 / (1 + tuned + tuned**2))
    p, q = 1.5 * stretch, 0.5 * stretch**3
    return p, q, low * (p - q * low**2)


def roots(matrices: Tensor, scale: Tensor, least: float) -> tuple[Tensor, Tensor] | None:
    """Return the inverse roots and the roots, converged to working precision, or None if they do not converge.

    ``scale`` is the matrices' `norm`. ``least`` is a guess at the smallest eigenvalue's share of it, which affects only
    the number of steps.
    """
    matrices = matrices / scale
    eye, gap = identity(matrices), LAST_GAP * sqrt(torch.finfo(matrices.dtype).eps)
    p, q, low = _step(sqrt(least))
    inverse = torch.add(p * eye, matrices, alpha=-q)
    root, spare = torch.bmm(matrices, inverse), SPARE_STEPS
    while spare:
        should_converge = 1 - low < gap
        p, q, low = _step(low)
        factor = torch.baddbmm(eye, inverse, root, beta=p, alpha=-q)
        root, inverse = torch.bmm(root, factor), torch.bmm(factor, inverse)
        if should_converge:
            if torch.linalg.matrix_norm(factor - eye).max() < gap:
                return inverse * scale.rsqrt(), root * scale.sqrt()
            spare -= 1
    return None


def partial_inverse_root(matrices: Tensor, steps: int) -> Tensor:
    """Return what Huang et al. (2019) reach in so many plain steps, which whitens the strong directions first."""
    given = matrices
    if matrices.shape[-1] <= SMALL_ORDER and not torch.compiler.is_compiling():
        matrices = widened(matrices)
    eye, trace = identity(matrices), matrices.diagonal(dim1=-2, dim2=-1).sum(-1)[:, None, None]
    # Carrying the root beside its inverse gives the paper's iterates, but stays stable once they have converged.
    root, three_halves = matrices / trace, 1.5 * eye
    inverse = factor = torch.add(three_halves, root, alpha=-0.5)
    for _ in range(steps - 1):
        root = matmul(root, factor)
        factor = torch.add(three_halves, matmul(inverse, root), alpha=-0.5)
        inverse = matmul(factor, inverse)
    return cast_like(inverse * trace.rsqrt(), given)


def inverse_root_gradient(inverse: Tensor, root: Tensor, gradient: Tensor) -> Tensor:
    """Carry a symmetric gradient back from the inverse roots, W, to the matrices, S^2.

    That is the X for which S X + X S = -W G W. Driving S to the identity, while keeping the equation true, leaves 2 X.
    """
    largest, inverse_least = norm(root), norm(inverse)
    sqrt_condition = sqrt(float((largest * inverse_least).max()))
    # The inverse is at hand, so the first step can be Newton's own, which takes the condition number's square root.
    balance = (inverse_least / largest).sqrt()
    right = torch.bmm(torch.bmm(inverse, gradient), inverse)
    divisor = sqrt_condition + 1 / sqrt_condition
    up, down = balance / divisor, balance.reciprocal() / divisor
    left = (up * root).addcmul_(down, inverse)
    right = (up * right).addcmul_(down, torch.bmm(torch.bmm(inverse, right), inverse))
    low, eye = 2 / divisor, identity(root)
    while 1 - low > LAST_GAP * sqrt(torch.finfo(root.dtype).eps):
        p, q, low = _step(low)
        product = torch.bmm(left, right)
        half = torch.baddbmm(right, left, torch.add(product, product.mT, alpha=-0.5), beta=p / 2, alpha=-q)
        right = half + half.mT
        left = torch.bmm(left, torch.baddbmm(eye, left, left, beta=p, alpha=-q))
    # So near the identity, one term of the series finishes the job.
    half = torch.baddbmm(right, left, right, beta=-0.5, alpha=0.25)
    return half + half.mT
