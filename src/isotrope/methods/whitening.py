"""Whitening: principal scores over their standard deviations, then rotated as in Kessy, Lewin and Strimmer (2018)."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from isotrope.compute.threads import cached_job, side_by_side
from isotrope.core.arrays import Matrix, Vector, reciprocal
from isotrope.core.errors import InputError, check_amount, is_number, option
from isotrope.core.moments import Centre, SufficientStats, stats_from_record
from isotrope.core.options import check_declared, declare, declare_ddof, declare_seed, declare_solver
from isotrope.core.projection import Projection
from isotrope.core.record import Fields, SavedFields, prefixed
from isotrope.core.resources import require_room
from isotrope.core.schema import Schema
from isotrope.core.spectrum import Spectrum, complete_basis
from isotrope.core.summary import Summary
from isotrope.core.truncation import Truncation
from isotrope.methods.folds import Folds
from isotrope.methods.gaussian import Gaussian
from isotrope.methods.shrinkage import shrunk_variances
from isotrope.solvers import solve as solvers
from isotrope.solvers.estimate import Request
from isotrope.sources.source import Source


@dataclass(eq=False)
class WhiteningOptions:
    method: str = declare("zca", "zca stays closest to the input.", ("zca", "pca", "cholesky", "zca-cor", "pca-cor"))
    n_components: int | float | None = declare(None, "Reduce to a count (50) or a share of the variance (0.95).")
    _: KW_ONLY
    keep_columns: bool = declare(False, "Turn a reduced ZCA back into the input's columns, such as pixels.")
    eps: float = declare(0.0, "Add this to every variance.")
    power: float = declare(0.5, "From 0, which does nothing, to 0.5, which whitens fully.")
    shrinkage: str | None = declare(None, "Cross-validate the variances, to spare the noise.", (None, "auto"))
    ddof: float = declare_ddof()
    solver: str = declare_solver()
    random_state: Any = declare_seed()


class WhiteningMethod(WhiteningOptions):
    def check(self) -> None:
        self.request()

    def request(self) -> Request:
        check_declared(self)
        check_amount("eps", self.eps)
        if not is_number(self.power) or not 0 <= self.power <= 0.5:
            raise InputError(f"{option('power')} must be from 0 to 0.5; got {self.power!r}.")
        if self.keep_columns and not self.method.startswith("zca"):
            raise InputError(
                f"{option('keep_columns', True)} needs {option('method', 'zca')} or {option('method', 'zca-cor')}; "
                f"got {self.method!r}."
            )
        scale = self.method.endswith("-cor")
        return Request(
            Truncation.of(self.n_components), True, scale, self.ddof, not self.shrinkage, self.solver, self.random_state
        )

    def fit(self, source: Source) -> WhiteningResult:
        request = self.request()
        if not self.shrinkage:
            return self._whitener(*solvers.solve(source, request))
        if not source.rereadable or source.estimated_rows >= source.schema.width:
            return self.solve(self.gather(source), source.schema)
        # Wide rows are cross-validated on their scores, so that nothing d x d is built.
        full, _ = solvers.solve(source, replace(request, truncation=Truncation()))
        folds = Folds.gather(source, full.standardization.map_in(full.axes.T))
        return self._whitener(full, None, shrunk_variances(folds, source.schema.dimensions, None))

    def gather(self, source: Source) -> SufficientStats | Folds:
        request = self.request()
        return Folds.gather(source) if self.shrinkage else solvers.gather(source, request)

    def join(self, first: Any, second: Any) -> SufficientStats | Folds:
        if {isinstance(first, Folds), isinstance(second, Folds)} != {bool(self.shrinkage)}:
            raise InputError(f"{option('shrinkage')} must be the same for every batch.")
        return first + second

    def solve(self, stats: SufficientStats | Folds, schema: Schema) -> WhiteningResult:
        if not isinstance(stats, Folds):
            return self._whitener(solvers.from_stats(stats, schema, self.request()), stats)
        # The sample's own eigenvalues are about to be replaced, so the weakest need not meet the contract.
        request = replace(self.request(), truncation=Truncation())
        full = solvers.from_stats(stats.total, schema, request, "shrinkage needs the moments of each fold", warn=False)
        return self._whitener(full, stats, shrunk_variances(stats, schema.dimensions, full.standardization.scale))

    def _whitener(
        self, spectrum: Spectrum, stats: SufficientStats | Folds | None, shrunk: Vector | None = None
    ) -> WhiteningResult:
        if shrunk is None:
            spectrum.warn_of_negligible()
            variances = np.where(spectrum.null, 0, spectrum.variances)
            rest = spectrum.noise_variance
        else:
            spectrum = spectrum.truncated(spectrum.count_for(self.request().truncation))
            variances, others = np.split(shrunk, [len(spectrum.values)])
            rest = float(others.mean()) if len(others) else 0.0
        return WhiteningResult(self, spectrum, variances + self.eps, rest + self.eps, stats)


@dataclass(frozen=True, eq=False)
class WhiteningResult:
    """``variances`` are those divided out along the axes, 0 on null ones; ``rest`` is that of any other direction."""

    options: WhiteningMethod
    spectrum: Spectrum
    variances: Vector
    rest: float
    stats: SufficientStats | Folds | None

    kind: ClassVar[str] = "whitening"
    estimator: ClassVar[str] = "Whitening"

    def to_fields(self) -> Fields:
        moments = prefixed("moments_", self.stats.to_fields()) if self.stats else {}
        return self.spectrum.to_fields() | {"variances": self.variances, "other_variance": self.rest} | moments

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> WhiteningResult:
        moments = record.within("moments_")
        return cls(
            record.options(WhiteningMethod),
            Spectrum.from_record(record, schema),
            record.array("variances", "k"),
            record.value("other_variance", float),
            Folds.from_record(moments) if "fold0_scatter" in moments else stats_from_record(moments),
        )

    @property
    def centre(self) -> Centre:
        return self.spectrum.standardization.centre

    @property
    def is_truncated(self) -> bool:
        width = self.spectrum.standardization.schema.width
        return self.options.n_components is not None and len(self.variances) < width

    @property
    def method(self) -> str:
        """The method that is carried out. Truncation leaves principal scores, unless they are to be turned back."""
        if self.is_truncated and not self.options.keep_columns:
            return "pca-cor" if self.options.method.endswith("-cor") else "pca"
        return self.options.method

    @property
    def keeps_columns(self) -> bool:
        """Whether each output belongs to an input column."""
        return not self.method.startswith("pca")

    @property
    def _rest_divided_out(self) -> float:
        """The variance that is divided out of the directions off the axes, or 0 if they are dropped."""
        return self.rest if self.keeps_columns and not self.is_truncated else 0.0

    def _stds(self, variances: Any) -> Any:
        return np.where(variances > 0, variances**self.options.power, 0)

    @property
    def amplification(self) -> float:
        """The largest factor by which any direction is stretched."""
        return float(reciprocal(self._stds(np.append(self.variances, self._rest_divided_out))).max())

    @cached_job
    def projection(self) -> Projection:
        spectrum, standardization = self.spectrum, self.spectrum.standardization
        width, stds = standardization.schema.width, self._stds(self.variances)
        if not self.keeps_columns:
            return spectrum.stretched(stds)
        axes, stds = spectrum.axes[stds > 0], stds[stds > 0]
        rest = float(self._stds(self._rest_divided_out)) if len(axes) < width else 0.0
        turn = axes
        if self.options.method == "cholesky":
            if rest:
                require_room(4 * width**2, f"A Cholesky factor of {width:,} columns", f"Use {option('method', 'zca')}.")
                axes = complete_basis(axes, width, ~axes.any(axis=0))
                stds, rest = np.pad(stds, (0, width - len(stds)), constant_values=rest), 0.0
            turn = _triangular_turn(stds[:, None] * axes)
        maps = [(axes, 1 / stds, turn, rest and 1 / rest), (turn, stds, axes, rest)]
        (inward, gain), (outward, loss) = side_by_side(lambda parts: _product(*parts), maps, axes.size)
        return Projection(
            standardization.map_in(*inward, diagonal=gain), standardization.map_out(*outward, diagonal=loss)
        )

    @cached_job
    def gaussian(self) -> Gaussian:
        real = self.variances > 0
        return Gaussian(self.spectrum.standardization, self.spectrum.axes[real], self.variances[real], self.rest)

    def output_names(self, schema: Schema) -> list[str]:
        return schema.labels if self.keeps_columns else [f"W{number + 1}" for number in range(len(self.variances))]

    def figures(self) -> dict[str, Any]:
        return {
            "rank": self.spectrum.rank,
            "amplification": self.amplification,
            "variances": self.variances,
            "solver": self.spectrum.solver,
        }

    def summary(self, schema: Schema) -> Summary:
        options, largest = self.options, self.amplification
        against = largest * float(self._stds(self.variances.max()))
        facts = [
            *self.spectrum.facts(),
            f"Largest amplification: {largest:.4g}, which is {against:.4g} times that of the strongest direction.",
        ]
        directions = len(self.variances)
        if self.keeps_columns and self.is_truncated:
            facts.append(f"Truncated to {directions:,} component(s). The other directions give 0.")
        elif self.keeps_columns and not self.rest:
            directions = schema.width
        elif self.method != options.method:
            facts.append(
                f"With fewer components than columns, {options.method} gives whitened principal scores. For the "
                f"input's columns, use {'' if options.method.startswith('zca') else 'zca with '}"
                f"{option('keep_columns', True)}."
            )
        if nulls := directions - np.count_nonzero(self.variances):
            facts.append(f"{nulls:,} null direction(s) give 0.")
        if options.shrinkage:
            facts.append("The variances were cross-validated.")
        shape = f"{self.centre.rows:,} x {schema.width:,} -> {len(self.output_names(schema)):,}"
        return Summary(f"Whitening ({self.method}): {shape}", facts)


def _product(left: Matrix, factors: Vector, right: Matrix, rest: float) -> tuple[tuple[Matrix, ...], Vector | None]:
    """Return the map from the rows of ``left`` to multiples of those of ``right``, which scales all else by ``rest``.

    It is one matrix, or two and a diagonal where they are the cheaper to apply.
    """
    inner, width = left.shape
    if not inner:
        left, factors, right = np.zeros((1, width)), np.zeros(1), np.zeros((1, width))
    if 2 * inner < width:
        return (left.T * (factors - rest), right), np.full(width, rest) if rest else None
    if left is right and not rest:
        root = left.T * np.sqrt(factors)
        return (root @ root.T,), None  # BLAS does a symmetric product in half the time.
    return (left.T * (factors - rest) @ right + rest * np.eye(width),), None


def _triangular_turn(root: Matrix) -> Matrix:
    """Return the rotation of whitened scores that equals Gram-Schmidt from the last column to the first.

    Where columns depend on one another, pivoting picks a well-conditioned set, and the others get no output.
    """
    rank, width = root.shape
    chosen = np.arange(width)
    if 0 < rank < width:
        from scipy.linalg import qr

        alike = np.linalg.qr((root * reciprocal(np.linalg.norm(root, axis=0))).T)[0].T
        # A slight tilt sends ties to the later column, so that the choice does not hang on rounding.
        chosen = np.sort(qr(alike * np.linspace(1, 1.1, width), mode="r", pivoting=True)[1][:rank])
    chosen = chosen[::-1][:rank]
    orthogonal, triangular = np.linalg.qr(root[:, chosen])
    turn = np.zeros((rank, width))
    turn[:, chosen] = orthogonal * np.sign(triangular.diagonal())
    return turn
