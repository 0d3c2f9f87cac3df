"""What any fitted method has to show: its scores, variances, loadings and reconstructions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.loadings import Loadings
from isotrope.core.moments import SufficientStats
from isotrope.core.projection import Affine
from isotrope.methods.model import Model
from isotrope.methods.parallel import parallel_thresholds
from isotrope.methods.pca import PCAMethod, PCAResult
from isotrope.methods.portable import model_of
from isotrope.methods.whitening import WhiteningResult
from isotrope.passes.products import apply
from isotrope.sources.source import RowFunction

# The names of more columns than this do not fit beside a picture.
NAMED_COLUMNS = 30


@dataclass(frozen=True, eq=False)
class View:
    model: Model[Any]

    @classmethod
    def of(cls, fitted: Any) -> View:
        """Look at an estimator, or at the model inside one."""
        return cls(fitted if isinstance(fitted, Model) else model_of(fitted))

    @cached_property
    def names(self) -> list[str]:
        return self.model.output_names

    @property
    def headline(self) -> str:
        return self.model.summary().headline.replace(" x ", " \N{MULTIPLICATION SIGN} ").replace("->", "→")

    @cached_property
    def ordered(self) -> View:
        """This view with components for outputs, strongest first. It differs for ZCA, Cholesky and ICA's exclude."""
        result = self.model.result
        options = result.options
        if isinstance(result, WhiteningResult) and result.keeps_columns:
            options = replace(options, method="pca-cor" if options.method.endswith("-cor") else "pca")
        elif getattr(options, "exclude", None) is not None:
            options = replace(options, exclude=None)
        else:
            return self
        return View(replace(self.model, result=replace(result, options=options)))

    @property
    def for_scores(self) -> View:
        """The view to scatter. The first few of many whitened columns, such as an image's corner, show nothing."""
        few = isinstance(self.model.result, WhiteningResult) and self.model.schema.width <= NAMED_COLUMNS
        return self if few else self.ordered

    @cached_property
    def principal(self) -> PCAResult | None:
        """The PCA itself, or the one behind a whitening. Factor analysis and ICA have none."""
        result = self.model.result
        if not isinstance(result, WhiteningResult):
            return result if isinstance(result, PCAResult) else None
        options = PCAMethod(scale=result.spectrum.standardization.scale is not None, ddof=result.options.ddof)
        return PCAResult(options, result.spectrum, result.stats if isinstance(result.stats, SufficientStats) else None)

    @property
    def is_ranked(self) -> bool:
        """Whether the outputs are principal components, not rotated."""
        return self.principal is not None and not getattr(self.model.result.options, "rotation", None)

    def shares(self) -> Vector:
        """Return each component's share of the variance, followed by those of any others that the fit knows."""
        if self.principal is None:
            return self.model.result.shares
        spectrum, bounds = self.principal.spectrum, self.principal.bounds
        return spectrum.shares if bounds is None else bounds.values**2 / (spectrum.standardization.total or 1.0)

    def title(self, index: int) -> str:
        """Name an output, with its share of the variance where it has one."""
        result = self.model.result
        if isinstance(result, WhiteningResult):
            return self.names[index]
        return f"{self.names[index]} ({result.shares[index]:.1%})"

    def scorer(self, chosen: Sequence[int]) -> RowFunction:
        """Return the function that works out only the chosen scores."""
        forward, picks = self.model.result.projection.forward, self._picks(chosen).T
        weights = reduce(lambda right, left: left @ right, reversed(forward.factors), picks)
        if forward.diagonal is not None:
            weights += forward.diagonal[:, None] * picks
        return partial(apply, Affine(forward.origin, (weights,), forward.bias[list(chosen)]))

    def deviations(self, columns: Sequence[int]) -> RowFunction:
        """Return the function that copies some of the input's columns, less their means."""
        picks = _unit_rows(columns, self.model.schema.width).T
        return partial(apply, Affine(self.model.result.centre.mean, (picks,), np.zeros(len(columns))))

    def patterns(self, chosen: Sequence[int]) -> Matrix:
        """Return, as rows, what one unit of each chosen score adds to the input's columns."""
        backward = self.model.result.projection.backward
        return replace(backward, bias=np.zeros(backward.width))(self._picks(chosen))

    def loadings(self, chosen: Sequence[int]) -> Loadings:
        result, labels = self.model.result, self.model.schema.labels
        if hasattr(result, "loadings"):
            standardization = (result.spectrum if self.principal else result).standardization
            return Loadings.of(labels, standardization.scaled_stds, result.loadings[:, list(chosen)])
        return Loadings.of(labels, self.stds, self.patterns(chosen).T)

    @property
    def stds(self) -> Vector:
        """Each column's standard deviation in the training rows, in its own units."""
        result = self.model.result
        sums = self.principal.spectrum.standardization if self.principal else getattr(result, "standardization", result)
        return np.sqrt(sums.sum_of_squares / result.centre.degrees_of_freedom(getattr(result.options, "ddof", 1)))

    @cached_property
    def parallel_analysis(self) -> tuple[Vector, Vector] | None:
        """For a factor model, the correlations' eigenvalues, and the thresholds of parallel analysis."""
        result = self.model.result
        if (eigenvalues := getattr(result, "eigenvalues", None)) is None:
            return None
        varying = int(np.count_nonzero(self.stds))
        thresholds = parallel_thresholds(result.centre.count, varying, result.options.random_state)
        shared = min(len(eigenvalues), np.count_nonzero(thresholds))
        return eigenvalues[:shared], thresholds[:shared]

    def rebuilt(self, rows: Array, counts: Sequence[int]) -> list[Matrix]:
        """Rebuild a few rows from their first scores, once for each count."""
        projection = self.model.result.projection
        scores = projection.forward(rows)
        return [projection.backward(scores * (np.arange(len(self.names)) < count)) for count in counts]

    def steps(self, most: int) -> list[int]:
        """Return up to ``most`` counts from 1 to all, close together at first, where each component adds more."""
        return sorted({round(count) for count in np.geomspace(1, len(self.names), most)})

    def _picks(self, chosen: Sequence[int]) -> Matrix:
        return _unit_rows(chosen, len(self.names))


def _unit_rows(chosen: Sequence[int], width: int) -> Matrix:
    """Return some rows of the identity matrix, without building the rest."""
    return np.equal.outer(chosen, np.arange(width)).astype(float)
