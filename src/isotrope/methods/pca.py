"""Principal component analysis."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from isotrope.core.arrays import Matrix, Vector
from isotrope.core.errors import InputError, option
from isotrope.core.frame import Frame
from isotrope.core.layout import Layout, quoted
from isotrope.core.moments import Centre, Tally, tally_from_record
from isotrope.core.options import check_declared, declare, declare_ddof, declare_seed, declare_solver
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, Record, prefixed
from isotrope.core.spectrum import Spectrum
from isotrope.core.summary import Summary, Table, variance_table
from isotrope.core.truncation import Bounds, Cut
from isotrope.kernels.pool import cached_job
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
        cut = Cut.of(
            None if self.by_parallel_analysis and self.keep_info is None else self.n_components, self.keep_info
        )
        return Request(cut, self.center, self.scale, self.ddof, self.whiten, self.solver, self.random_state)

    def fit(self, source: Source) -> Components:
        if self.by_parallel_analysis and not source.rereadable:
            return self.solve(self.gather(source), source.layout)
        return self._found(partial(solvers.solve, source))

    def gather(self, source: Source) -> Tally:
        return solvers.gather(source, self.request())

    def join(self, first: Tally, second: Tally) -> Tally:
        return first + second

    def solve(self, tally: Tally, layout: Layout) -> Components:
        return self._found(lambda request: (solvers.from_tally(tally, layout, request), tally))

    def _found(self, decompose: Callable[[Request], tuple[Spectrum, Tally | None]]) -> Components:
        request = self.request()
        if self.by_parallel_analysis:
            standardised = decompose(replace(request, center=True, scale=True, invert=False))[0]
            request = replace(
                request, cut=Cut(max(1, above_noise(standardised.values, standardised.frame, request.seed)))
            )
        spectrum, tally = decompose(request)
        if self.whiten:
            spectrum.warn_of_negligible()
        return Components(self, spectrum, tally)


def above_noise(values: Vector, frame: Frame, seed: int) -> int:
    """Count the singular values of standardised columns that parallel analysis keeps."""
    varying = int(np.count_nonzero(frame.squares))
    return varying and parallel_count(values**2 / frame.degrees, parallel_thresholds(frame.centre.count, varying, seed))


@dataclass(frozen=True, eq=False)
class Components:
    options: PCAMethod
    spectrum: Spectrum
    tally: Tally | None

    kind: ClassVar[str] = "pca"
    estimator: ClassVar[str] = "PCA"

    def to_fields(self) -> Fields:
        return self.spectrum.to_fields() | (prefixed("moments_", self.tally.to_fields()) if self.tally else {})

    @classmethod
    def from_record(cls, record: Record, layout: Layout) -> Components:
        tally = tally_from_record(record.within("moments_"))
        return cls(record.options(PCAMethod), Spectrum.from_record(record, layout), tally)

    @property
    def centre(self) -> Centre:
        return self.spectrum.frame.centre

    @cached_job
    def projection(self) -> Projection:
        spectrum, frame = self.spectrum, self.spectrum.frame
        if not self.options.whiten:
            return Projection(frame.map_in(spectrum.axes.T), frame.map_out(spectrum.axes))
        return spectrum.stretched(np.where(spectrum.null, 0, np.sqrt(spectrum.variances)))

    @property
    def loadings(self) -> Matrix:
        return self.spectrum.axes.T * np.sqrt(self.spectrum.variances)

    @cached_job
    def bounds(self) -> Bounds | None:
        """Every singular value and how well it is known, if the fit found them or kept what they come from."""
        return self.spectrum.bounds or self.bounds_under(self.options.request())

    def bounds_under(self, request: Request) -> Bounds | None:
        """Return the same under another centring or scaling, if the fit kept its tally."""
        if self.tally is None:
            return None
        frame = self.spectrum.frame
        found = solvers.bounds_from(self.tally, frame.layout, replace(request, cut=Cut(), invert=False))
        return Bounds(
            *(np.pad(part, (0, frame.size - len(part))) for part in found.beyond_contract(frame.layout.dtype))
        )

    @cached_job
    def gaussian(self) -> Gaussian:
        """The probabilistic model of Tipping and Bishop."""
        spectrum, real = self.spectrum, ~self.spectrum.null
        return Gaussian(spectrum.frame, spectrum.axes[real], spectrum.variances[real], spectrum.noise_variance)

    def cut(self, cut: Cut) -> Components:
        """Keep fewer components, without reading the rows again."""
        spectrum = self.spectrum
        if cut.power == 2 or (cut.share == 1 and spectrum.rank is not None):
            return replace(self, spectrum=spectrum.truncated(spectrum.count_for(cut)))
        if not (
            self.bounds
            and (count := self.bounds.agreed_count(lambda values: cut.reached(values, spectrum.frame.total)))
        ):
            raise InputError(
                f"{option('keep_info')} needs every singular value, and this fit found only the leading ones exactly. "
                f"Fit with {option('keep_info')}, or cut by a count."
            )
        return replace(self, spectrum=spectrum.truncated(min(count, spectrum.frame.size)))

    def output_names(self, layout: Layout) -> list[str]:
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

    def summary(self, layout: Layout) -> Summary:
        spectrum, names = self.spectrum, self.output_names(layout)
        shares, kept = spectrum.shares, f"Kept {spectrum.shares.sum():.2%} of the variance"
        if (bounds := spectrum.bounds) and spectrum.frame.total:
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
        columns = spectrum.frame.scaled_squares
        if not self.options.scale and layout.width > 1 and columns.max() > _DOMINANT * spectrum.frame.total:
            facts.append(
                f"Column {quoted((layout.names or range(layout.width))[columns.argmax()])} holds "
                f"{columns.max() / spectrum.frame.total:.2%} of the variance. "
                f"If the columns' units differ, use {option('scale', True)}."
            )
        tables = [variance_table(names, spectrum.variances, shares, ".6g")]
        if layout.width <= _COLUMNS_SHOWN:
            cells = [[f"{value:.4g}" for value in row] for row in self.loadings[:, :_COMPONENTS_SHOWN]]
            named = [[label, *row] for label, row in zip(layout.labels, cells, strict=True)]
            tables.append(Table("Loadings", ["", *names[:_COMPONENTS_SHOWN]], named))
        return Summary(f"PCA: {self.centre.rows:,} x {layout.width:,} -> {len(names):,}", facts, tables)
