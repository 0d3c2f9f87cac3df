"""FastICA and Picard. Each step of either is one pass over the rows."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from isotrope.core.arrays import Matrix, Vector
from isotrope.methods.ica.objectives import Objective, Orthogonal, Point
from isotrope.methods.ica.sums import WhiteRows

# L-BFGS steps remembered, as in the Picard paper. More did not help on images.
MEMORY = 7
# The curvatures add half to the cost of a pass and change slowly, so they are gathered once in this many steps.
CURVATURE_INTERVAL = 4
# Radians. The loss repeats every quarter turn, and must be near a parabola over one step.
LONGEST_STEP = 0.6
# A step that ends on an upward slope, of more than this share of the slope it began on, may have raised the loss.
OVERSHOOT = 0.2
# Trials of one step, each half as long as the last. If all fail, the shortest still teaches L-BFGS the curvature.
MOST_TRIALS = 10
# Outliers put kinks in the loss that no Hessian sees. After a step cut to this share, a plain gradient step follows.
MISLEADING = 0.03
# A Gaussian component's sign would flip for ever, so a sign is frozen after this many changes.
MOST_SIGN_CHANGES = 10


@dataclass(frozen=True, eq=False)
class Descent:
    """Where an optimiser stopped, the gradient's largest entry there, and the steps taken."""

    unmixing: Matrix
    gradient_norm: float
    n_iter: int


def nearest_rotation(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def fastica(rows: WhiteRows, unmixing: Matrix, tol: float, max_iter: int) -> Descent:
    """Run Hyvarinen's symmetric fixed-point iteration."""
    n_iter = 0
    while True:
        point = Point.at(rows, unmixing)
        norm = float(np.abs(Orthogonal().gradient(point, point.signs)).max())
        if norm <= tol or n_iter == max_iter:
            return Descent(unmixing, norm, n_iter)
        unmixing = nearest_rotation(np.diag(point.slopes) - point.products) @ unmixing
        n_iter += 1


def picard(objective: Objective, rows: WhiteRows, unmixing: Matrix, tol: float, max_iter: int) -> Descent:
    """Run L-BFGS, preconditioned by an approximate Hessian (Ablin, Cardoso and Gramfort)."""
    point = curved = Point.at(rows, unmixing, with_curvatures=True)
    signs, sign_changes = point.signs, np.zeros(len(unmixing))
    history: deque[tuple[Matrix, Matrix]] = deque(maxlen=MEMORY)
    n_iter, misled = 0, False
    while True:
        changed = (point.signs != signs) & (sign_changes < MOST_SIGN_CHANGES)
        if changed.any():
            signs, sign_changes = np.where(changed, -signs, signs), sign_changes + changed
            history.clear()
        gradient = objective.gradient(point, signs)
        norm = float(np.abs(gradient).max())
        if norm <= tol or n_iter == max_iter:
            return Descent(point.unmixing, norm, n_iter)

        n_iter += 1
        refresh = n_iter % CURVATURE_INTERVAL == 0
        proposal = -gradient if misled else -_quasi_newton(gradient, history, partial(objective.solve, curved, signs))
        point, step = _line_search(objective, point, signs, proposal, refresh)
        misled = not misled and bool(np.linalg.norm(step) < MISLEADING * np.linalg.norm(proposal))
        if misled:
            history.clear()
        change = objective.gradient(point, signs) - gradient
        if np.vdot(step, change) > 0:
            history.append((step, change))
        if refresh:
            curved = point


def _line_search(
    objective: Objective, start: Point, signs: Vector, step: Matrix, refresh: bool
) -> tuple[Point, Matrix]:
    """Shorten a step until it goes downhill, and return where it lands and the step itself.

    Most steps are accepted on the slope at their end, which is free, and is still accurate where a change in the loss
    would be lost in rounding.
    """
    if np.linalg.norm(step) > LONGEST_STEP:  # The cheap norm bounds the spectral one.
        step = step * min(1, LONGEST_STEP / np.linalg.norm(step, 2))
    gradient = objective.gradient(start, signs)
    for _ in range(MOST_TRIALS):
        turn, heading = objective.path(step)
        end, taken = Point.at(start.rows, turn @ start.unmixing, refresh), step
        before, after = np.vdot(gradient, step), np.vdot(objective.gradient(end, signs), heading)
        if after <= -OVERSHOOT * before or objective.loss(end, signs) < objective.loss(start, signs):
            break
        step = step / 2
    return end, taken


def _quasi_newton(gradient: Matrix, history: deque[tuple[Matrix, Matrix]], solve: Callable[[Matrix], Matrix]) -> Matrix:
    """Apply the L-BFGS inverse Hessian, by the two-loop recursion."""
    weights = []
    for step, change in reversed(history):
        weights.append(np.vdot(step, gradient) / np.vdot(step, change))
        gradient = gradient - weights[-1] * change
    direction = solve(gradient)
    for step, change in history:
        direction += (weights.pop() - np.vdot(change, direction) / np.vdot(step, change)) * step
    return direction
