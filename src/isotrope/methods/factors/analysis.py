"""Exploratory factor analysis: correlate, choose how many, extract, rotate, and work out the scores' weights."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from isotrope.compute.threads import cached_job, quiet_blas
from isotrope.core.arrays import Array, Matrix, Vector
from isotrope.core.errors import (
    InputError,
    IsotropeWarning,
    check_amount,
    is_number,
    on_command_line,
    option,
    whole_number,
)
from isotrope.core.moments import Centre
from isotrope.core.options import check_declared, declare, declare_kaiser, declare_seed
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, SavedFields
from isotrope.core.schema import Schema
from isotrope.core.standardization import Standardization
from isotrope.core.summary import Summary
from isotrope.methods.factors import observed as observe
from isotrope.methods.factors.correlations import Correlations, WideCorrelations
from isotrope.methods.factors.extraction import EXTRACTIONS, Limits
from isotrope.methods.factors.fit_statistics import FitStatistics, fit_statistics, reliabilities, scale_keys
from isotrope.methods.factors.observed import Observed
from isotrope.methods.factors.rotation import ROTATIONS, Rotated, explained_variances, rotate
from isotrope.methods.factors.summary import summarise, warning_notes
from isotrope.methods.gaussian import Gaussian
from isotrope.methods.imputation import WithEmptyCells
from isotrope.methods.parallel import parallel_count, parallel_thresholds
from isotrope.sources.source import Source


def check_missing(correlation: str, missing: str) -> None:
    """Refuse to fill ratings in: every filled value would count as one more level of the scale."""
    if correlation == "polychoric" and missing in ("mean", "em"):
        raise InputError(
            f"{option('missing', missing)} would put values between the levels of a rating scale. "
            f"Use {option('missing', 'pairwise')} or {option('missing', 'drop')} "
            f"with {option('correlation', 'polychoric')}."
        )


@dataclass(eq=False)
class FactorOptions:
    n_components: int | str | None = declare(None, 'The number of factors. By default, what "parallel" analysis keeps.')
    _: KW_ONLY
    method: str = declare("ml", "Maximum likelihood, minimum residual or principal axis.", EXTRACTIONS)
    rotation: str | None = declare(None, "The last three let the factors correlate.", (None, *ROTATIONS))
    scores: str = declare("regression", "The kind of scores that -o writes.", ("regression", "bartlett"))
    correlation: str = declare("pearson", "Polychoric correlations suit rating scales.", ("pearson", "polychoric"))
    kaiser: bool | None = declare_kaiser()
    n_starts: int = declare(20, "Starts for the rotation, and for a doubtful fit.")
    min_uniqueness: float = declare(0.005, "Where a Heywood case stops.")
    tol: float = declare(1e-6, "The gradient that counts as converged.")
    max_iter: int = declare(10_000, "Give up after this many steps.")
    random_state: Any = declare_seed()


class FactorMethod(FactorOptions):
    takes_pairwise = True

    def check(self) -> None:
        if self.n_components is not None and str(self.n_components) != "parallel":
            whole_number("n_components", self.n_components)
        check_declared(self)
        whole_number("n_starts", self.n_starts)
        check_amount("tol", self.tol)
        whole_number("max_iter", self.max_iter)
        if not is_number(self.min_uniqueness) or not 1e-8 <= self.min_uniqueness < 1:
            raise InputError(f"{option('min_uniqueness')} must be from 1e-8 to below 1; got {self.min_uniqueness!r}.")

    def fit(self, source: Source) -> FactorResult:
        self.check()
        if observe.looks_like_matrix(source):
            remedy = f"Pass {option('n_obs')}" if on_command_line() else "Call fit_covariance(matrix, n_obs)"
            raise InputError(
                "The input is square and symmetric, so it is a covariance or correlation matrix, not rows of data. "
                f"{remedy} with the number of rows behind it."
            )
        if isinstance(source, WithEmptyCells):
            return self._solve(observe.from_pairs(source, self.correlation == "polychoric"))
        if self.correlation == "polychoric":
            return self._solve(observe.from_ratings(source))
        wide = source.rereadable and source.estimated_rows < source.schema.width
        return self._solve(observe.from_wide_rows(source) if wide else observe.from_rows(source))

    def _solve(self, observed: Observed) -> FactorResult:
        import scipy.linalg  # noqa: F401  Its BLAS must be loaded before it can be limited.

        standardization, correlations, notes = observed.standardization, observed.correlations, list(observed.notes)
        k = self._count(observed, notes)
        varying = standardization.sum_of_squares > 0
        with quiet_blas(correlations.order):
            limits = Limits(self.min_uniqueness, self.tol, self.max_iter, self.n_starts, self.random_state)
            extraction = EXTRACTIONS[self.method](correlations, k, limits)
            rotated = Rotated.unrotated(extraction.loadings)
            if self.rotation:
                rng = np.random.default_rng(self.random_state)
                rotated = rotate(extraction.loadings, self.rotation, self.kaiser, self.n_starts, rng)
            rotated = rotated.in_order()
            pattern, factor_correlation = rotated.pattern, rotated.correlation
            weights = self._weights(correlations, pattern, factor_correlation, extraction.uniquenesses)
            eigenvalues, scale_variances = correlations.eigenvalues, correlations.variances_of(scale_keys(pattern))
            statistics = fit_statistics(
                correlations, standardization.centre.count, extraction.loadings, extraction.uniquenesses
            )

        uniquenesses = _with_constant_columns(extraction.uniquenesses, varying, 1.0)
        heywood = varying & limits.at_bound(uniquenesses)
        notes += warning_notes(self, observed, extraction, rotated, heywood)
        for note in notes:
            warnings.warn(note, IsotropeWarning, stacklevel=2)
        return FactorResult(
            options=FactorMethod(**{field.name: getattr(self, field.name) for field in fields(FactorMethod)}),
            standardization=standardization,
            loadings=_with_constant_columns(pattern, varying, 0.0),
            factor_correlation=factor_correlation,
            uniquenesses=uniquenesses,
            heywood=heywood,
            weights=_with_constant_columns(weights, varying, 0.0),
            eigenvalues=eigenvalues,
            scale_variances=scale_variances,
            statistics=statistics,
            n_iter=extraction.n_iter,
            converged=extraction.converged and rotated.converged,
            notes=tuple(notes),
        )

    def _count(self, observed: Observed, notes: list[str]) -> int:
        size = observed.correlations.size
        if isinstance(self.n_components, Integral):
            if self.n_components > size:
                raise InputError(
                    f"{option('n_components', self.n_components)} is too many: only n_features={size} columns vary."
                )
            return int(self.n_components)
        thresholds = parallel_thresholds(observed.standardization.centre.count, size, self.random_state)
        if not (count := parallel_count(observed.correlations.eigenvalues, thresholds)):
            notes.append("Parallel analysis found no factor stronger than noise. One was fitted all the same.")
        return max(count, 1)

    def _weights(
        self, correlations: Correlations | WideCorrelations, pattern: Matrix, phi: Matrix, uniquenesses: Vector
    ) -> Matrix:
        """Return what turns standardised rows into scores."""
        weighted = pattern / uniquenesses[:, None]
        information = pattern.T @ weighted
        if self.scores == "bartlett":
            return weighted @ np.linalg.pinv(information, hermitian=True)
        if self.method != "ml" and correlations.inverse is not None:
            return correlations.inverse @ pattern @ phi
        # The model's correlations stand in for the sample's. At the likelihood's maximum that changes nothing.
        return weighted @ np.linalg.inv(np.linalg.inv(phi) + information)


@dataclass(eq=False, kw_only=True)
class MatrixFactorMethod(FactorMethod):
    """The same analysis, of a source that holds the covariances or correlations of ``n_obs`` rows."""

    n_obs: float = 0

    def fit(self, source: Source) -> FactorResult:
        self.check()
        if self.correlation == "polychoric":
            raise InputError(f"{option('correlation', 'polychoric')} needs the rows, and a matrix was given.")
        return self._solve(observe.from_matrix(source, self.n_obs))


@dataclass(frozen=True, eq=False)
class FactorResult:
    """The model R = loadings @ factor_correlation @ loadings.T + diag(uniquenesses), for the correlations R.

    ``weights`` turn standardised rows into scores. ``eigenvalues`` are those of R, which a file in version 1 lacks.
    ``scale_variances`` are those of the keyed sum of each factor's items, and 0 from such a file.
    ``notes`` are the warnings that the fit gave.
    """

    options: FactorMethod
    standardization: Standardization
    loadings: Matrix
    factor_correlation: Matrix
    uniquenesses: Vector
    heywood: Array
    weights: Matrix
    eigenvalues: Vector | None
    scale_variances: Vector
    statistics: FitStatistics
    n_iter: int
    converged: bool
    notes: tuple[str, ...]

    kind: ClassVar[str] = "factors"
    estimator: ClassVar[str] = "FactorAnalysis"

    def to_fields(self) -> Fields:
        return {
            **self.standardization.to_fields(),
            "loadings": self.loadings,
            "factor_correlation": self.factor_correlation,
            "uniquenesses": self.uniquenesses,
            "heywood": self.heywood,
            "score_weights": self.weights,
            "eigenvalues": self.eigenvalues,
            "scale_variances": self.scale_variances,
            **asdict(self.statistics),
            "n_iter": self.n_iter,
            "converged": self.converged,
            "notes": self.notes,
        }

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> FactorResult:
        return cls(
            record.options(FactorMethod),
            Standardization.from_record(record, schema),
            record.array("loadings", "d k"),
            record.array("factor_correlation", "k k"),
            record.array("uniquenesses", "d"),
            record.array("heywood", "d", kind="b"),
            record.array("score_weights", "d k"),
            record.array("eigenvalues", "*", None),
            record.array("scale_variances", "k", np.zeros(record.lengths["k"])),
            FitStatistics(*(record.value(statistic.name, float) for statistic in fields(FitStatistics))),
            record.value("n_iter", int),
            record.value("converged", bool),
            record.items("notes", str),
        )

    @property
    def centre(self) -> Centre:
        return self.standardization.centre

    @cached_job
    def projection(self) -> Projection:
        return Projection(self.standardization.map_in(self.weights), self.standardization.map_out(self.loadings.T))

    @property
    def stds(self) -> Vector:
        """Each column's standard deviation."""
        return np.sqrt(self.standardization.sum_of_squares / self.standardization.dof)

    @property
    def structure(self) -> Matrix:
        return self.loadings @ self.factor_correlation

    @property
    def communalities(self) -> Vector:
        return np.sum(self.loadings * self.structure, axis=1)

    @property
    def variances(self) -> Vector:
        """The standardised variance that each factor explains. These add up as the communalities do."""
        return explained_variances(self.loadings, self.factor_correlation)

    @property
    def shares(self) -> Vector:
        return self.variances / np.count_nonzero(self.standardization.sum_of_squares)

    @property
    def alpha(self) -> Vector:
        return reliabilities(self.loadings, self.uniquenesses, self.scale_variances)[0]

    @property
    def omega(self) -> Vector:
        return reliabilities(self.loadings, self.uniquenesses, self.scale_variances)[1]

    @cached_job
    def gaussian(self) -> Gaussian:
        """The model as a distribution. In units of each column's own noise, it is probabilistic PCA."""
        noise = np.sqrt(self.uniquenesses)
        common = self.loadings @ np.linalg.cholesky(self.factor_correlation) / noise[:, None]
        _, values, axes = np.linalg.svd(common.T, full_matrices=False)
        return Gaussian(
            replace(self.standardization, scale=self.standardization.scale * noise), axes, 1 + values**2, 1.0
        )

    def output_names(self, schema: Schema) -> list[str]:
        return [f"F{number}" for number in range(1, len(self.factor_correlation) + 1)]

    def figures(self) -> dict[str, Any]:
        model = ("loadings", "structure", "factor_correlation", "communalities", "uniquenesses")
        figures = {name: getattr(self, name) for name in (*model, "heywood", "converged", "alpha", "omega")}
        shares = {"explained_variance": self.variances, "explained_variance_ratio": self.shares}
        return figures | shares | asdict(self.statistics) | {"notes": self.notes}

    def summary(self, schema: Schema) -> Summary:
        return summarise(self, schema)


def _with_constant_columns(values: Array, varying: Array, elsewhere: float) -> Array:
    """Put back the rows of the constant columns."""
    full = np.full((len(varying), *values.shape[1:]), elsewhere)
    full[varying] = values
    return full
