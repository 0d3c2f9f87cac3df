"""Independent component analysis: whiten, start on a sample, finish on all the rows, and put the sources in order."""

from __future__ import annotations

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from isotrope.compute.threads import cached_job, quiet_blas
from isotrope.core.arrays import FLOAT32, FLOAT64, Array, DType, Matrix, Vector
from isotrope.core.errors import InputError, IsotropeWarning, check_amount, is_number, option, whole_number
from isotrope.core.moments import Centre
from isotrope.core.options import check_declared, declare, declare_ddof, declare_seed
from isotrope.core.projection import SCORING_OFFSET, Affine, Projection, split_mean
from isotrope.core.record import Fields, SavedFields
from isotrope.core.schema import Schema
from isotrope.core.spectrum import Spectrum, axis_signs
from isotrope.core.summary import Summary
from isotrope.core.truncation import Truncation
from isotrope.methods.ica.densities import DENSITIES, CompiledLogCosh, Density
from isotrope.methods.ica.objectives import Orthogonal, Unconstrained
from isotrope.methods.ica.optimisers import Descent, fastica, nearest_rotation, picard
from isotrope.methods.ica.rounding import without_rounding
from isotrope.methods.ica.summary import summarise, warning_notes
from isotrope.methods.ica.sums import WhiteRows, looks_gaussian
from isotrope.methods.ica.whitened import sample_of, whitened
from isotrope.solvers.estimate import Request
from isotrope.solvers.solve import solve
from isotrope.sources.source import Source

METHODS = ("auto", "fastica", "picard-o", "picard")
# FastICA finds well-separated sources from a random start in about this many steps, half of what Picard needs.
_OPENING_STEPS = 10
# A sample of this many rows, and this many for each component, finds the sources roughly.
_SAMPLE_ROWS, _SAMPLE_ROWS_EACH = 4096, 128
# A sample larger than this share of the rows saves less than it costs. One of more cells would not stay small.
_SAMPLE_SHARE, _SAMPLE_CELLS = 0.25, 2**20
# A sample's gradient differs from that of all the rows by about 1 / sqrt(rows), and is not worth taking far below it.
_SAMPLE_TOLERANCE = 0.1
# A gradient summed in float32 is good to about a tenth of this.
_FLOAT32_TOLERANCE = 1e-6
# On fewer cells than this, the time goes on calls and not on arithmetic, so float32 would save nothing.
_FLOAT32_CELLS = 2**15
# From this many cells, a fit to real data earns back the half second that loading Numba takes.
_COMPILED_CELLS = 2**20
# Shares of the variance that agree to this many decimals are tied, as all are when the input is already white.
_TIE_DECIMALS = 5


@dataclass(eq=False)
class ICAOptions:
    n_components: int | float | None = declare(
        None, "Look among a count (20) or a share of the variance (0.99) of principal components. By default, the rank."
    )
    _: KW_ONLY
    method: str = declare("auto", "Only picard lets the sources correlate.", METHODS)
    fun: str = declare("logcosh", "The measure of non-Gaussianity.", DENSITIES)
    exclude: Any = declare(None, "Give the rows without these ICA sources, in place of the sources.")
    scale: bool = declare(False, "Standardise the columns before -k reduces them.")
    tol: float = declare(1e-6, "The gradient that counts as converged.")
    max_iter: int = declare(2000, "Give up after this many steps.")
    ddof: float = declare_ddof()
    random_state: Any = declare_seed()


class ICAMethod(ICAOptions):
    def check(self) -> None:
        check_declared(self)
        if self.method == "picard" and self.fun != "logcosh":
            raise InputError(
                f"{option('method', 'picard')} needs a likelihood, which only {option('fun', 'logcosh')} gives. "
                f"Use {option('method', 'picard-o')} with {option('fun', self.fun)}."
            )
        check_amount("tol", self.tol)
        whole_number("max_iter", self.max_iter)

    def fit(self, source: Source) -> ICAResult:
        self.check()
        if not source.rereadable:
            raise InputError(
                "ICA reads the rows many times, and an iterator can be read only once. Pass an array or files."
            )
        with quiet_blas(source.schema.width):
            spectrum, notes = self._principal_axes(source)
        with quiet_blas(len(spectrum.values)):
            return self._separate(source, spectrum, notes)

    def _separate(self, source: Source, spectrum: Spectrum, notes: list[str]) -> ICAResult:
        standardization, centre, real = spectrum.standardization, spectrum.standardization.centre, ~spectrum.null
        stds, axes = spectrum.values[real] / np.sqrt(centre.count), spectrum.axes[real]
        stretch = np.sqrt(centre.count / standardization.dof)
        exclude = None if self.exclude is None else _checked_components(self.exclude, len(axes))

        density, dtype = self._arithmetic(centre.rows * len(axes))
        white = whitened(source, standardization.map_in(axes.T / stds), centre.rows, dtype)
        rows = WhiteRows(white, centre.count, density)
        descent = self._unmix(rows, centre.rows)
        unmixing = descent.unmixing / np.linalg.norm(descent.unmixing, axis=1, keepdims=True)
        skewness, kurtosis = rows.shapes(unmixing)
        gaussian = looks_gaussian(rows, unmixing, skewness, kurtosis)

        units = 1.0 if standardization.scale is None else standardization.scale
        components = unmixing / stds @ axes / units / stretch
        mixing = (np.linalg.inv(unmixing).T * stds @ axes * units * stretch).T
        shares = np.sum(mixing**2, axis=0) * standardization.dof / standardization.sum_of_squares.sum()
        order = np.lexsort((-kurtosis, -shares.round(_TIE_DECIMALS)))
        signs = axis_signs(mixing.T[order], FLOAT32)
        notes += warning_notes(self, descent, gaussian[order])
        for note in notes:
            warnings.warn(note, IsotropeWarning, stacklevel=2)
        return ICAResult(
            options=replace(self, exclude=exclude),
            centre=centre,
            sum_of_squares=standardization.sum_of_squares,
            components=components[order] * signs[:, None],
            mixing=mixing[:, order] * signs,
            shares=shares[order],
            skewness=skewness[order] * signs,
            kurtosis=kurtosis[order],
            gaussian_looking=gaussian[order],
            rank=spectrum.rank,
            gradient_norm=descent.gradient_norm,
            n_iter=max(descent.n_iter, 1),
            notes=tuple(notes),
        )

    def _principal_axes(self, source: Source) -> tuple[Spectrum, list[str]]:
        truncation, width = Truncation.of(self.n_components), source.schema.width
        # Where nothing is left out, scaling cannot change the sources, and it keeps units from costing digits.
        scale = self.scale or self.n_components is None or truncation.count == width
        spectrum, _ = solve(
            source, Request(truncation, scale=scale, ddof=self.ddof, invert=True, seed=self.random_state)
        )
        if (negligible := spectrum.negligible).any():  # A source in small units is a source all the same.
            rank = None if spectrum.rank is None else spectrum.rank + int(negligible.sum())
            spectrum = replace(spectrum, null=spectrum.null & ~negligible, rank=rank)
        spectrum = without_rounding(spectrum, source)
        if not (found := np.count_nonzero(~spectrum.null)):
            raise InputError(
                f"No column varies (n_samples={spectrum.standardization.centre.rows}), so there are no sources."
            )
        if truncation.share or found == (truncation.count or width):
            return spectrum, []
        note = f"The {width:,} columns have rank {found:,}, so there are {found:,} source(s)."
        return spectrum, [note + " Some columns are constant or follow from others, or the rows are too few."]

    def _arithmetic(self, cells: int) -> tuple[Density, DType]:
        """Whitened rows have variance 1, so float32 serves even float64 input, unless the score is unbounded."""
        density = DENSITIES[self.fun]
        if not density.bounded or self.method == "picard" or self.tol < _FLOAT32_TOLERANCE or cells < _FLOAT32_CELLS:
            return density, FLOAT64
        return CompiledLogCosh() if self.fun == "logcosh" and cells >= _COMPILED_CELLS else density, FLOAT32

    def _unmix(self, rows: WhiteRows, n_rows: int) -> Descent:
        k = rows.source.schema.width
        unmixing = nearest_rotation(np.random.default_rng(self.random_state).standard_normal((k, k)))
        size = min(max(_SAMPLE_ROWS, _SAMPLE_ROWS_EACH * k), _SAMPLE_CELLS // k)
        sample = sample_of(rows, size / n_rows) if size <= _SAMPLE_SHARE * n_rows else None
        if self.method in ("auto", "picard"):
            unmixing = fastica(sample or rows, unmixing, self.tol, _OPENING_STEPS).unmixing
        rotate = fastica if self.method == "fastica" else partial(picard, Orthogonal())
        if sample:
            unmixing = rotate(sample, unmixing, _SAMPLE_TOLERANCE / size**0.5, self.max_iter).unmixing
        finish = partial(picard, Unconstrained()) if self.method == "picard" else rotate
        return finish(rows, unmixing, self.tol, self.max_iter)


def _checked_components(components: Any, count: int) -> tuple[int, ...]:
    """Return one index, or some, as a sorted tuple without repeats."""
    given = list(components) if np.iterable(components) else [components]
    for index in given:
        if not is_number(index, Integral) or not 0 <= index < count:
            raise InputError(f"There is no component {index!r} to remove: they are numbered from 0 to {count - 1}.")
    return tuple(sorted(set(map(int, given))))


@dataclass(frozen=True, eq=False)
class ICAResult:
    """The sources are ``(x - mean) @ components.T``, and the columns of ``mixing`` are what each adds to a row.

    Where the options exclude some, the projection gives the rows without those, in place of the sources.
    ``notes`` are the warnings that the fit gave.
    """

    options: ICAMethod
    centre: Centre
    sum_of_squares: Vector
    components: Matrix
    mixing: Matrix
    shares: Vector
    skewness: Vector
    kurtosis: Vector
    gaussian_looking: Array
    rank: int | None
    gradient_norm: float
    n_iter: int
    notes: tuple[str, ...]

    kind: ClassVar[str] = "ica"
    estimator: ClassVar[str] = "ICA"

    def to_fields(self) -> Fields:
        return self.centre.to_fields() | {
            "sum_of_squares": self.sum_of_squares,
            "components": self.components,
            "mixing": self.mixing,
            "explained_variance_ratio": self.shares,
            "skewness": self.skewness,
            "kurtosis": self.kurtosis,
            "looks_gaussian": self.gaussian_looking,
            "rank": self.rank,
            "gradient_norm": self.gradient_norm,
            "n_iter": self.n_iter,
            "notes": self.notes,
        }

    @classmethod
    def from_record(cls, record: SavedFields, schema: Schema) -> ICAResult:
        return cls(
            record.options(ICAMethod),
            Centre.from_record(record),
            record.array("sum_of_squares", "d"),
            record.array("components", "k d"),
            record.array("mixing", "d k"),
            record.array("explained_variance_ratio", "k"),
            record.array("skewness", "k"),
            record.array("kurtosis", "k"),
            record.array("looks_gaussian", "k", kind="b"),
            record.value("rank", int, None),
            record.value("gradient_norm", float),
            record.value("n_iter", int),
            record.items("notes", str),
        )

    @property
    def converged(self) -> bool:
        return self.gradient_norm <= self.options.tol

    def excluding(self, components: Any) -> ICAResult:
        return replace(self, options=replace(self.options, exclude=_checked_components(components, len(self.shares))))

    @cached_job
    def projection(self) -> Projection:
        if self.options.exclude is None:
            forward = Affine.centring(self.centre, self.sum_of_squares, self.components.T)
            return Projection(forward, Affine.restoring(self.centre.mean, self.mixing.T))
        # Subtracting, rather than rebuilding from the others, keeps whatever lies outside the sources.
        ones, zeros, chosen = np.ones(len(self.mixing)), np.zeros(len(self.mixing)), list(self.options.exclude)
        nothing = (zeros[:, None], zeros[None, :])
        unmix, subtract = (self.components[chosen].T, -self.mixing.T[chosen]) if chosen else nothing
        origin, rest = split_mean(self.centre, self.sum_of_squares, SCORING_OFFSET)
        forward = Affine(origin, (unmix, subtract), origin - rest @ unmix @ subtract, ones)
        return Projection(forward, Affine(zeros, nothing, zeros, ones))

    def output_names(self, schema: Schema) -> list[str]:
        return self.names if self.options.exclude is None else schema.labels

    @property
    def names(self) -> list[str]:
        return [f"IC{index}" for index in range(len(self.shares))]

    def figures(self) -> dict[str, Any]:
        sources = ("components", "mixing", "skewness", "kurtosis", "rank")
        return {name: getattr(self, name) for name in (*sources, "converged", "gradient_norm", "n_iter", "notes")} | {
            "n_components": len(self.shares),
            "explained_variance_ratio": self.shares,
            "looks_gaussian": self.gaussian_looking,
            "exclude": self.options.exclude,
        }

    def summary(self, schema: Schema) -> Summary:
        return summarise(self, schema)
