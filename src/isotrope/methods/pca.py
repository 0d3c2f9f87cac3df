"""Principal component analysis."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from isotrope.compute.threads import cached_job, job, quiet_blas
from isotrope.core.arrays import Array, Matrix, Vector, reciprocal
from isotrope.core.errors import InputError, IsotropeWarning, option
from isotrope.core.loadings import FACTORS_SHOWN, ITEMS_SHOWN, Loadings
from isotrope.core.moments import Centre, SufficientStats, stats_from_record
from isotrope.core.options import check_declared, declare, declare_ddof, declare_kaiser, declare_seed, declare_solver
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, SavedFields, prefixed
from isotrope.core.schema import Schema, quoted
from isotrope.core.spectrum import Spectrum
from isotrope.core.standardization import Standardization
from isotrope.core.summary import Summary, correlation_table, variance_table
from isotrope.core.truncation import Bounds, Truncation
from isotrope.methods.factors.rotation import ROTATIONS, explained_variances, rotate
from isotrope.methods.gaussian import Gaussian
from isotrope.methods.incomplete import IncompleteGaussian, observed_q
from isotrope.methods.missing import MissingValues
from isotrope.methods.parallel import parallel_count, parallel_thresholds
from isotrope.methods.robust import SCREENING_SHARE, regular_rows
from isotrope.methods.selection import best_count, cross_validated_errors, most_likely_count
from isotrope.solvers import solve as solvers
from isotrope.solvers.estimate import Request
from isotrope.sources.source import Source

# A column with this share of the variance is the first component by itself, usually because of its units.
_DOMINANT = 0.9
# A rotation is sought from this many starts, as in factor analysis. Past this many components they take minutes.
_STARTS, _MANY_COMPONENTS = 20, 30
# Oblique components that nearly coincide cancel one another, which shows as a share of the variance below this.
_COLLAPSED = -0.01
# The rules that can choose the count, and what a summary calls them.
_RULES = {"parallel": "parallel analysis", "cv": "cross-validation", "mle": "Minka's maximum likelihood"}
# A summary shows the loadings of up to this many columns, on this many components.
_COLUMNS_SHOWN, _COMPONENTS_SHOWN = 30, 6

AnyGaussian = TypeVar("AnyGaussian", bound=Gaussian)


@dataclass(eq=False)
class PCAOptions:
    n_components: int | float | str | None = declare(
        None, 'Keep a count (50), a share of the variance (0.95), or what "parallel", "cv" or "mle" chooses.'
    )
    _: KW_ONLY
    keep_info: float | None = declare(None, "Keep this share of the sum of singular values.")
    center: bool = declare(True, "Whether to take off each column's mean.")
    scale: bool = declare(False, "Divide each column by its standard deviation.")
    whiten: bool = declare(False, "Divide the scores by their standard deviations.")
    rotation: str | None = declare(
        None, "Rotate towards simple structure, or at random to spread the variance.", (None, *ROTATIONS, "random")
    )
    kaiser: bool | None = declare_kaiser()
    robust: bool = declare(False, "Fit the bulk of the rows, of which a quarter may be outliers (ROBPCA).")
    ddof: float = declare_ddof()
    solver: str = declare_solver()
    random_state: Any = declare_seed()


class PCAMethod(PCAOptions):
    @property
    def rule(self) -> str | None:
        """The name of the rule that is to choose the count, if any."""
        return self.n_components if isinstance(self.n_components, str) else None

    def check(self) -> None:
        self.request()

    def request(self) -> Request:
        check_declared(self)
        if self.rule is not None and self.rule not in _RULES:
            raise InputError(
                f"{option('n_components')} must be a count, a share of the variance, or one of "
                f"{', '.join(map(repr, _RULES))}; got {self.rule!r}."
            )
        if self.robust and not self.center:
            raise InputError(f"{option('robust', True)} measures rows from their centre, so it has to centre them.")
        truncation = Truncation.of(None if self.rule and self.keep_info is None else self.n_components, self.keep_info)
        invert = self.whiten or self.rotation in ROTATIONS
        return Request(truncation, self.center, self.scale, self.ddof, invert, self.solver, self.random_state)

    def fit(self, source: Source) -> PCAResult:
        if not self.robust:
            return self._fit_all(source)
        request = self.request()
        source, n_outliers = regular_rows(
            source,
            replace(request, truncation=SCREENING_SHARE) if self.rule else request,
            lambda rows, count: PCAMethod(count).fit(rows),
        )
        return replace(self._fit_all(source), n_outliers=n_outliers)

    def _fit_all(self, source: Source) -> PCAResult:
        if self.rule and not source.rereadable:
            return self.solve(self.gather(source), source.schema)
        cv_errors = cross_validated_errors(source, self.request()) if self.rule == "cv" else None
        return self._result(partial(solvers.solve, source), cv_errors)

    def gather(self, source: Source) -> SufficientStats:
        self._refuse_batches()
        return solvers.gather(source, self.request())

    def join(self, first: SufficientStats, second: SufficientStats) -> SufficientStats:
        self._refuse_batches()
        return first + second

    def _refuse_batches(self) -> None:
        if self.robust or self.rule == "cv":
            chosen = option("robust", True) if self.robust else option("n_components", "cv")
            raise InputError(f"{chosen} needs all the rows at once. Fit an array or a file, and not batches.")

    def solve(self, stats: SufficientStats, schema: Schema) -> PCAResult:
        return self._result(lambda request: (solvers.from_stats(stats, schema, request), stats))

    def _result(
        self, decompose: Callable[[Request], tuple[Spectrum, SufficientStats | None]], cv_errors: Vector | None = None
    ) -> PCAResult:
        request = self.request()
        if cv_errors is not None:
            request = replace(request, truncation=Truncation(best_count(cv_errors)))
        elif self.rule == "parallel":
            standardised = decompose(replace(request, center=True, scale=True, invert=False))[0]
            count = _above_noise(standardised.values, standardised.standardization, request.seed)
            request = replace(request, truncation=Truncation(max(1, count)))
        spectrum, stats = decompose(request)
        if self.rule == "mle":
            spectrum = spectrum.truncated(most_likely_count(spectrum, self.center))
        if self.whiten:
            spectrum.warn_of_negligible()
        return PCAResult(self, spectrum, stats, self.rotation_matrix(spectrum), cv_errors)

    def rotation_matrix(self, spectrum: Spectrum) -> Matrix | None:
        """Return what the unrotated scores are multiplied by. Null components stay as they are."""
        if self.rotation is None:
            return None
        rng, matrix = np.random.default_rng(self.random_state), np.eye(len(spectrum.values))
        # A random turn of scores that are not whitened can give null ones a share of the variance too.
        live = np.flatnonzero(~spectrum.null | (self.rotation == "random" and not self.whiten))
        if len(live) < 2:
            return matrix
        with quiet_blas(len(live)):
            if self.rotation == "random":
                turn, triangle = np.linalg.qr(rng.standard_normal((len(live), len(live))))
                turn *= np.sign(triangle.diagonal())  # Without this, QR's own signs would bias the draw.
            else:
                turn = self._to_simple_structure(self.rotation, spectrum, live, rng)
        matrix[np.ix_(live, live)] = turn
        return matrix

    def _to_simple_structure(self, name: str, spectrum: Spectrum, live: Array, rng: np.random.Generator) -> Matrix:
        # The criteria expect loadings of a correlation's size, so the unit is the columns' mean variance.
        stds = np.sqrt(spectrum.shares[live] * np.count_nonzero(spectrum.standardization.sum_of_squares))
        n_starts = _STARTS if len(live) <= _MANY_COMPONENTS else 1
        # A constant column's loadings may be rounding error, which Kaiser's normalisation would blow up.
        loadings = spectrum.axes[live].T[spectrum.standardization.sum_of_squares > 0] * stds
        rotated = rotate(loadings, name, self.kaiser, n_starts, rng).in_order()
        variances = explained_variances(rotated.pattern, rotated.correlation)
        if not variances.min() > _COLLAPSED * variances.sum():
            raise InputError(
                f"The {name} rotation makes some components near copies of others. If the columns' units differ, use "
                f"{option('scale', True)}. Otherwise keep fewer, or use {option('rotation', 'varimax')}."
            )
        if not rotated.converged:
            warnings.warn(f"The {name} rotation did not converge. Keep fewer components.", IsotropeWarning, 2)
        return rotated.axes if self.whiten else rotated.axes / stds[:, None] * np.linalg.norm(rotated.pattern, axis=0)


def _above_noise(values: Vector, standardization: Standardization, seed: int) -> int:
    """Count the singular values of standardised columns that parallel analysis keeps."""
    varying = int(np.count_nonzero(standardization.sum_of_squares))
    return varying and parallel_count(
        values**2 / standardization.dof, parallel_thresholds(standardization.height, varying, seed)
    )


@dataclass(frozen=True, eq=False)
class PCAResult:
    """A spectrum, which is never rotated, and the k x k matrix that its scores are multiplied by, if any.

    ``cv_errors`` is the curve that chose the count. ``n_outliers`` counts the rows that a robust fit set aside, which
    the spectrum knows nothing of. If some training cells were ``filled``, ``observed_q`` sets Q's limit.
    """

    options: PCAMethod
    spectrum: Spectrum
    stats: SufficientStats | None
    rotation_matrix: Matrix | None = None
    cv_errors: Vector | None = None
    n_outliers: int | None = None
    observed_q: Matrix | None = None
    filled: bool = False

    kind: ClassVar[str] = "pca"
    estimator: ClassVar[str] = "PCA"

    def to_fields(self) -> Fields:
        moments = prefixed("moments_", self.stats.to_fields()) if self.stats else {}
        own = {"rotation_matrix": self.rotation_matrix, "cv_errors": self.cv_errors, "n_outliers": self.n_outliers}
        return self.spectrum.to_fields() | moments | own | {"observed_q": self.observed_q}

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> PCAResult:
        stats = stats_from_record(record.within("moments_"))
        options, spectrum = record.options(PCAMethod), Spectrum.from_record(record, schema)
        rotation_matrix = record.array("rotation_matrix", "k k") if options.rotation else None
        record.require(rotation_matrix is None or np.linalg.slogdet(rotation_matrix)[0], "rotation_matrix")
        cv_errors, n_outliers = record.array("cv_errors", "*", None), record.value("n_outliers", int, None)
        observed = record.array("observed_q", "* *", None)
        record.require(observed is None or observed.shape == (2, 3), "observed_q")
        filled = record.value("n_filled_cells", int) > 0
        return cls(options, spectrum, stats, rotation_matrix, cv_errors, n_outliers, observed, filled)

    def with_observed_q(self, source: Source, missing_values: MissingValues) -> PCAResult:
        """Measure the training rows' Q on their observed cells. The spectrum, of the filled rows, cannot tell it."""
        if not self.spectrum.noise_variance:
            return replace(self, filled=True)
        gaussian, outlier_share = self._gaussian(IncompleteGaussian), (self.n_outliers or 0) / self.centre.rows
        return replace(self, filled=True, observed_q=observed_q(gaussian, source, missing_values, outlier_share))

    @property
    def centre(self) -> Centre:
        centre = self.spectrum.standardization.centre
        return replace(centre, rows=centre.rows + self.n_outliers) if self.n_outliers else centre

    @cached_job
    def projection(self) -> Projection:
        spectrum, standardization = self.spectrum, self.spectrum.standardization
        weights = spectrum.axes.T * reciprocal(self._divisors) if self.options.whiten else spectrum.axes.T
        weights = weights if self.rotation_matrix is None else weights @ self.rotation_matrix
        return Projection(standardization.map_in(weights), standardization.map_out(self._patterns))

    @property
    def _divisors(self) -> Vector:
        """What each unrotated score is divided by. Zero gives a score of zero."""
        spectrum = self.spectrum
        whitened = np.where(spectrum.null, 0, np.sqrt(spectrum.variances))
        return whitened if self.options.whiten else np.ones_like(whitened)

    @cached_job
    def _inverse_rotation(self) -> Matrix:
        assert self.rotation_matrix is not None
        return np.asarray(np.linalg.inv(self.rotation_matrix), float)

    @property
    def _patterns(self) -> Matrix:
        """What one unit of each score adds to the standardised columns."""
        patterns = self._divisors[:, None] * self.spectrum.axes if self.options.whiten else self.spectrum.axes
        return patterns if self.rotation_matrix is None else self._inverse_rotation @ patterns

    @property
    def _score_root(self) -> Matrix:
        """R, such that R'R is the covariance of the scores."""
        stds = np.sqrt(self.spectrum.variances) * reciprocal(self._divisors)
        return np.diag(stds) if self.rotation_matrix is None else stds[:, None] * self.rotation_matrix

    @property
    def score_stds(self) -> Vector:
        return np.linalg.norm(self._score_root, axis=0)

    @cached_job
    def correlation(self) -> Matrix:
        """The correlations between the scores."""
        root = self._score_root * reciprocal(self.score_stds)
        correlation = root.T @ root
        np.fill_diagonal(correlation, 1)
        return correlation

    @property
    def loadings(self) -> Matrix:
        if self.rotation_matrix is None:
            return self.spectrum.axes.T * np.sqrt(self.spectrum.variances)
        return self._patterns.T * self.score_stds

    @property
    def axes(self) -> Matrix:
        """The unit vector that each score moves a row along."""
        if self.rotation_matrix is None:
            return self.spectrum.axes
        lengths = np.linalg.norm(self._patterns, axis=1)[:, None]
        return np.divide(self._patterns, lengths, out=self.spectrum.axes.copy(), where=lengths > 0)

    @property
    def variances(self) -> Vector:
        """The variance that each component explains. A rotation shares the same total out anew."""
        if self.rotation_matrix is None:
            return self.spectrum.variances
        return explained_variances(self.loadings, self.correlation)

    @property
    def shares(self) -> Vector:
        standardization = self.spectrum.standardization
        return self.variances * standardization.dof / (standardization.total or 1.0)

    @cached_job
    def bounds(self) -> Bounds | None:
        """Every singular value and how well it is known, if the fit found them or kept what they come from."""
        found = self.spectrum.bounds
        if found and (found.low == found.high).all():
            return found
        return self.bounds_under(self.options.request()) or found

    def bounds_under(self, request: Request) -> Bounds | None:
        """Return the same under another centring or scaling, if the fit kept sufficient statistics."""
        if self.stats is None:
            return None
        standardization = self.spectrum.standardization
        schema, request = standardization.schema, replace(request, truncation=Truncation(), invert=False)
        found = solvers.bounds_from(self.stats, schema, request).beyond_contract(schema.dtype)
        return Bounds(*(np.pad(part, (0, standardization.size - len(part))) for part in found))

    @cached_job
    def gaussian(self) -> Gaussian:
        """The probabilistic model of Tipping and Bishop."""
        # A cut fit, or an old file, has only the filled rows' spectrum to set Q's limit, so it measures filled rows.
        return self._gaussian(Gaussian if self.filled and self.observed_q is None else IncompleteGaussian)

    def _gaussian(self, kind: type[AnyGaussian]) -> AnyGaussian:
        spectrum, real = self.spectrum, ~self.spectrum.null
        return kind(spectrum.standardization, spectrum.axes[real], spectrum.variances[real], spectrum.noise_variance)

    def truncate(self, truncation: Truncation) -> PCAResult:
        """Keep fewer components, without reading the rows again."""
        spectrum = self.spectrum
        if truncation.power == 2 or (truncation.share == 1 and spectrum.rank is not None):
            return self._first(spectrum.count_for(truncation))
        reached = partial(truncation.reached, total_variance=spectrum.standardization.total)
        if not (count := self.bounds and self.bounds.agreed_count(reached)):
            raise InputError(
                f"{option('keep_info')} needs every singular value, and this fit found only the leading ones exactly. "
                f"Fit with {option('keep_info')}, or cut by a count."
            )
        return self._first(min(count, spectrum.standardization.size))

    @job
    def _first(self, count: int) -> PCAResult:
        spectrum = self.spectrum.truncated(count)
        if count == len(self.spectrum.values):
            return self
        return replace(self, spectrum=spectrum, rotation_matrix=self.options.rotation_matrix(spectrum), observed_q=None)

    def output_names(self, schema: Schema) -> list[str]:
        prefix = "RC" if self.options.rotation else "PC"
        return [f"{prefix}{number}" for number in range(1, len(self.spectrum.values) + 1)]

    def figures(self) -> dict[str, Any]:
        spectrum = self.spectrum
        optional = {
            "component_correlation": self.correlation if self.options.rotation else None,
            "cv_errors": self.cv_errors,
            "n_outliers": self.n_outliers,
        }
        return {
            "explained_variance": self.variances,
            "explained_variance_ratio": self.shares,
            "singular_values": spectrum.values,
            "loadings": self.loadings,
            "rank": spectrum.rank,
            "solver": spectrum.solver,
        } | {name: value for name, value in optional.items() if value is not None}

    def summary(self, schema: Schema) -> Summary:
        spectrum, names = self.spectrum, self.output_names(schema)
        shares, kept = self.shares, f"Kept {spectrum.shares.sum():.2%} of the variance"
        if (bounds := spectrum.bounds) and spectrum.standardization.total:
            info, most, least = (spectrum.values.sum() / values.sum() for values in bounds)
            # Only the decimals that the unkept values can vouch for are shown.
            if (decimals := min(2, int(-np.log10(max(most - least, 1e-9))) - 2)) >= 0:
                kept += f", and {info:.{decimals}%} of the sum of singular values"
        steps = [
            "centred" if self.options.center else "not centred",
            *["scaled"] * bool(self.options.scale),
            *["whitened"] * bool(self.options.whiten),
            *[f"{self.options.rotation} rotation"] * bool(self.options.rotation),
        ]
        facts = [f"{kept} ({', '.join(steps)}).", *spectrum.facts()]
        if self.options.rule:
            facts.append(f"The count was chosen by {_RULES[self.options.rule]}.")
        if self.n_outliers is not None:
            facts.append(
                f"Robust fit: {self.n_outliers:,} outlier(s) were set aside, and these figures are of the rest."
            )
        columns = spectrum.standardization.scaled_sum_of_squares
        if not self.options.scale and schema.width > 1 and columns.max() > _DOMINANT * spectrum.standardization.total:
            facts.append(
                f"Column {quoted(schema.keys[int(columns.argmax())])} holds "
                f"{columns.max() / spectrum.standardization.total:.2%} of the variance. "
                f"If the columns' units differ, use {option('scale', True)}."
            )
        tables, simple = [variance_table(names, self.variances, shares, ".6g")], self.options.rotation in ROTATIONS
        most, count = (ITEMS_SHOWN, FACTORS_SHOWN) if simple else (_COLUMNS_SHOWN, _COMPONENTS_SHOWN)
        if schema.names or schema.width <= most:
            loadings = Loadings.of(schema.labels, spectrum.standardization.scaled_stds, self.loadings[:, :count])
            style = "z.3f" if self.options.scale else "z.4g"
            tables.append(loadings.strongest(most).sorted().table("Loadings", names[:count], style))
        if simple:
            tables += correlation_table("Component correlations", names, self.correlation)
        return Summary(f"PCA: {self.centre.rows:,} x {schema.width:,} -> {len(names):,}", facts, tables)
