"""Principal component analysis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from isotrope.compute.threads import cached_job
from isotrope.core.arrays import Matrix, Vector
from isotrope.core.errors import InputError, option
from isotrope.core.moments import Centre, SufficientStats, stats_from_record
from isotrope.core.options import check_declared, declare, declare_ddof, declare_seed, declare_solver
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, SavedFields, prefixed
from isotrope.core.schema import Schema, quoted
from isotrope.core.spectrum import Spectrum
from isotrope.core.standardization import Standardization
from isotrope.core.summary import Summary, TextTable, variance_table
from isotrope.core.truncation import Bounds, Truncation
from isotrope.methods.gaussian import Gaussian
from isotrope.methods.parallel import parallel_count, parallel_thresholds
from isotrope.solvers import solve as solvers
from isotrope.solvers.estimate import Request
from isotrope.sources.source import Source

# A column with this share of the variance is the first component by itself, usually because of its units.
_DOMINANT = 0.9
# A summary shows the loadings of up to this many columns, on this many components.
_COLUMNS_SHOWN, _COMPONENTS_SHOWN = 30, 6


@dataclass(eq=False)
class PCAOptions:
    n_components: int | float | str | None = declare(
        None, 'Keep a count (50), a share of the variance (0.95), or what "parallel" analysis keeps.'
    )
    _: KW_ONLY
    keep_info: float | None = declare(None, "Keep this share of the sum of singular values.")
    center: bool = declare(True, "Whether to take off each column's mean.")
    scale: bool = declare(False, "Divide each column by its standard deviation.")
    whiten: bool = declare(False, "Divide the scores by their standard deviations.")
    ddof: float = declare_ddof()
    solver: str = declare_solver()
    random_state: Any = declare_seed()


class PCAMethod(PCAOptions):
    @property
    def by_parallel_analysis(self) -> bool:
        return isinstance(self.n_components, str) and self.n_components == "parallel"

    def check(self) -> None:
        self.request()

    def request(self) -> Request:
        check_declared(self)
        truncation = Truncation.of(
            None if self.by_parallel_analysis and self.keep_info is None else self.n_components, self.keep_info
        )
        return Request(truncation, self.center, self.scale, self.ddof, self.whiten, self.solver, self.random_state)

    def fit(self, source: Source) -> PCAResult:
        if self.by_parallel_analysis and not source.rereadable:
            return self.solve(self.gather(source), source.schema)
        return self._found(partial(solvers.solve, source))

    def gather(self, source: Source) -> SufficientStats:
        return solvers.gather(source, self.request())

    def join(self, first: SufficientStats, second: SufficientStats) -> SufficientStats:
        return first + second

    def solve(self, stats: SufficientStats, schema: Schema) -> PCAResult:
        return self._found(lambda request: (solvers.from_stats(stats, schema, request), stats))

    def _found(self, decompose: Callable[[Request], tuple[Spectrum, SufficientStats | None]]) -> PCAResult:
        request = self.request()
        if self.by_parallel_analysis:
            standardised = decompose(replace(request, center=True, scale=True, invert=False))[0]
            request = replace(
                request,
                truncation=Truncation(
                    max(1, above_noise(standardised.values, standardised.standardization, request.seed))
                ),
            )
        spectrum, stats = decompose(request)
        if self.whiten:
            spectrum.warn_of_negligible()
        return PCAResult(self, spectrum, stats)


def above_noise(values: Vector, standardization: Standardization, seed: int) -> int:
    """Count the singular values of standardised columns that parallel analysis keeps."""
    varying = int(np.count_nonzero(standardization.sum_of_squares))
    return varying and parallel_count(
        values**2 / standardization.dof, parallel_thresholds(standardization.centre.count, varying, seed)
    )


@dataclass(frozen=True, eq=False)
class PCAResult:
    options: PCAMethod
    spectrum: Spectrum
    stats: SufficientStats | None

    kind: ClassVar[str] = "pca"
    estimator: ClassVar[str] = "PCA"

    def to_fields(self) -> Fields:
        return self.spectrum.to_fields() | (prefixed("moments_", self.stats.to_fields()) if self.stats else {})

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> PCAResult:
        stats = stats_from_record(record.within("moments_"))
        return cls(record.options(PCAMethod), Spectrum.from_record(record, schema), stats)

    @property
    def centre(self) -> Centre:
        return self.spectrum.standardization.centre

    @cached_job
    def projection(self) -> Projection:
        spectrum, standardization = self.spectrum, self.spectrum.standardization
        if not self.options.whiten:
            return Projection(standardization.map_in(spectrum.axes.T), standardization.map_out(spectrum.axes))
        return spectrum.stretched(np.where(spectrum.null, 0, np.sqrt(spectrum.variances)))

    @property
    def loadings(self) -> Matrix:
        return self.spectrum.axes.T * np.sqrt(self.spectrum.variances)

    @cached_job
    def bounds(self) -> Bounds | None:
        """Every singular value and how well it is known, if the fit found them or kept what they come from."""
        return self.spectrum.bounds or self.bounds_under(self.options.request())

    def bounds_under(self, request: Request) -> Bounds | None:
        """Return the same under another centring or scaling, if the fit kept sufficient statistics."""
        if self.stats is None:
            return None
        standardization = self.spectrum.standardization
        found = solvers.bounds_from(
            self.stats, standardization.schema, replace(request, truncation=Truncation(), invert=False)
        )
        return Bounds(
            *(
                np.pad(part, (0, standardization.size - len(part)))
                for part in found.beyond_contract(standardization.schema.dtype)
            )
        )

    @cached_job
    def gaussian(self) -> Gaussian:
        """The probabilistic model of Tipping and Bishop."""
        spectrum, real = self.spectrum, ~self.spectrum.null
        return Gaussian(
            spectrum.standardization, spectrum.axes[real], spectrum.variances[real], spectrum.noise_variance
        )

    def truncate(self, truncation: Truncation) -> PCAResult:
        """Keep fewer components, without reading the rows again."""
        spectrum = self.spectrum
        if truncation.power == 2 or (truncation.share == 1 and spectrum.rank is not None):
            return replace(self, spectrum=spectrum.truncated(spectrum.count_for(truncation)))
        if not (
            self.bounds
            and (
                count := self.bounds.agreed_count(
                    lambda values: truncation.reached(values, spectrum.standardization.total)
                )
            )
        ):
            raise InputError(
                f"{option('keep_info')} needs every singular value, and this fit found only the leading ones exactly. "
                f"Fit with {option('keep_info')}, or cut by a count."
            )
        return replace(self, spectrum=spectrum.truncated(min(count, spectrum.standardization.size)))

    def output_names(self, schema: Schema) -> list[str]:
        return [f"PC{number}" for number in range(1, len(self.spectrum.values) + 1)]

    def figures(self) -> dict[str, Any]:
        spectrum = self.spectrum
        return {
            "explained_variance": spectrum.variances,
            "explained_variance_ratio": spectrum.shares,
            "singular_values": spectrum.values,
            "rank": spectrum.rank,
            "solver": spectrum.solver,
        }

    def summary(self, schema: Schema) -> Summary:
        spectrum, names = self.spectrum, self.output_names(schema)
        shares, kept = spectrum.shares, f"Kept {spectrum.shares.sum():.2%} of the variance"
        if (bounds := spectrum.bounds) and spectrum.standardization.total:
            info, most, least = (spectrum.values.sum() / values.sum() for values in bounds)
            # Only the decimals that the unkept values can vouch for are shown.
            if (decimals := min(2, int(-np.log10(max(most - least, 1e-9))) - 2)) >= 0:
                kept += f", and {info:.{decimals}%} of the sum of singular values"
        steps = [
            "centred" if self.options.center else "not centred",
            *["scaled"] * bool(self.options.scale),
            *["whitened"] * bool(self.options.whiten),
        ]
        facts = [f"{kept} ({', '.join(steps)}).", *spectrum.facts()]
        columns = spectrum.standardization.scaled_sum_of_squares
        if not self.options.scale and schema.width > 1 and columns.max() > _DOMINANT * spectrum.standardization.total:
            facts.append(
                f"Column {quoted((schema.names or range(schema.width))[columns.argmax()])} holds "
                f"{columns.max() / spectrum.standardization.total:.2%} of the variance. "
                f"If the columns' units differ, use {option('scale', True)}."
            )
        tables = [variance_table(names, spectrum.variances, shares, ".6g")]
        if schema.width <= _COLUMNS_SHOWN:
            cells = [[f"{value:.4g}" for value in row] for row in self.loadings[:, :_COMPONENTS_SHOWN]]
            named = [[label, *row] for label, row in zip(schema.labels, cells, strict=True)]
            tables.append(TextTable("Loadings", ["", *names[:_COMPONENTS_SHOWN]], named))
        return Summary(f"PCA: {self.centre.rows:,} x {schema.width:,} -> {len(names):,}", facts, tables)
