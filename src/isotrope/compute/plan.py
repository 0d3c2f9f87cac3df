"""The plan: which arithmetic, kernel, tile and threads a pass should use.

Each choice is a pure function of the rows' shape, type, storage and density, and of the `Planner`'s own fields. It
changes how long a pass takes, and never whether its result meets the contract. Passes only carry plans out.

Costs are in float32 multiply-adds at the speed of BLAS.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from isotrope.compute.processor import Processor, host
from isotrope.core.arrays import CACHED_CELLS, FLOAT32, FLOAT64, Array, DType, Vector, result_dtype

# How a block's numbers lie: in a NumPy array by rows, by columns or with gaps; in a container that has to be converted
# as it is read; in a sparse matrix; or on a device.
Storage: TypeAlias = Literal["rows", "columns", "strided", "wrapped", "sparse", "device"]
_IN_NUMPY = ("rows", "columns", "strided")
Kernel: TypeAlias = Literal["at once", "blas", "loop", "packed"]
# How exact a scatter must be: to float64's precision; to that of the input's type; or only to 16-bit fixed point's.
Precision: TypeAlias = Literal["full", "input", "coarse"]

INT8: DType = np.dtype(np.int8)
INT16: DType = np.dtype(np.int16)

# Tiles
# The most that one thread's tile may take, which bounds a fit's memory.
_TILE_BYTES = 8 * 2**20
# Smaller tiles would have the threads waiting on one another for the GIL, and larger ones would leave the cache.
_TILE_CELLS = 2**18
# The calls made for every tile of a product, and BLAS's repacking of the matrix, stop showing at about this many rows.
_PRODUCT_ROWS = 2048
# Variances go over each tile three times with little arithmetic, so their tiles are this many times smaller.
_SMALLER_TILES = 4

# Compiled loops
# Up to this many columns, the scatter's loop beats BLAS, and saves about this much a cell.
_NARROW_SCATTER, _SCATTER_SAVING = 256, 80
# Up to this many vectors, the product's loop beats BLAS, on rows of at least this many numbers, by this much a byte.
_NARROW_PRODUCT, _LONG_ROW, _PRODUCT_SAVING = 64, 24, 10
# What the variances' loop saves a cell.
_VARIANCE_SAVING = 60
# An iteration has at least about this many passes in which to earn back the loading of compiled loops.
ITERATION_PASSES = 8

# Packed kernels
# They need this many columns to earn back their packing, and this many rows to earn back their float64 totals.
# Unpacking those totals also needs half as many rows as columns, or in float64 twice as many.
_PACKED_COLUMNS, _PACKED_ROWS = 48, 128
# In float64, they need this many columns to beat the scatter's loop.
_PACKED_FLOAT64_COLUMNS = 128
# What packing a cell costs.
_PACKING = 8
# The cost of a multiply-add in bytes, as a share of one in int16.
_BYTE_COST = 0.46
# Packing centres and converts the rows as it goes, so in float64 too the kernel costs less than BLAS's 2.
_FLOAT64_COST = 1.6
# A split's scalar loops gain nothing from wide vectors, so it costs this much more where the packed kernels pay.
_SPLIT_BESIDE_PACKED = 1.5
# The size of a tile that must be converted as it is read.
_CONVERTED_CELLS = 2**20
# Each tile starts the kernel's panels anew, so its length is a multiple of this.
_PANEL_ROWS = 1024

# Skipping zeros
# Sparse columns are not centred. Up to this density, a column's mean is within one standard deviation of zero.
_DENSEST = 0.5
# What a split costs a cell: testing it for zero in dense storage. In sparse storage it is a saving, since the zeros no
# longer have to be written out.
_SCAN, _SPARSE_SCAN = 14, -40
# The costs of a vectorised multiply-add that loads and stores its target, and of a scalar one at a scattered address.
_STREAMED, _SCATTERED = 4, 30
# Past this many columns their products no longer fit in cache, and scattered ones cost this many times more.
_CACHED_ORDER, _UNCACHED = 1024, 4
# Rows of dense columns that end part-way through a vector register cost about this much more.
_WHOLE_VECTORS, _RAGGED = 8, 1.1
# Sorting one entry of a sparse matrix into the dense or the sparse columns.
_SORTING = 150
# SciPy serves jobs that are too small to compile. Its costs for one stored entry: a product's fixed part, a product's
# part for each vector, and a pass for the column sums.
_SCIPY_ENTRY, _SCIPY_COLUMN, _SCIPY_SUMS = 100, 12, 300
# With no more columns than this, skipping zeros cannot change the choice of solver.
_FEW_COLUMNS = 64

# Threads
# Reading and centring one cell, and what a few elementwise calls to NumPy add to that.
_CELL, _HEAVY = 20, 100
# Each thread builds its own summary, which must be this many times smaller than the rows that it stands for.
_SUMMARY_SHARE = 2
# With this many rows a column, the passes outweigh the work on d x d matrices between them.
_TALL = 16

# Loading Numba takes half a second. A program may earn that back over many calls; a command has just the one.
_LIBRARY_LOADING, _COMMAND_LOADING = 5e8, 4e10


class Rows(Protocol):
    """What a plan may know of a block. `Block` describes each of these."""

    def __len__(self) -> int: ...
    @property
    def width(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def storage(self) -> Storage: ...
    @property
    def cells(self) -> int: ...
    @property
    def job_rows(self) -> int: ...
    @property
    def weights(self) -> Vector | None: ...
    @property
    def splits(self) -> dict[Any, Split | None]: ...
    def density(self) -> Vector | None: ...
    def tile_length(self, across: int, dtype: DType, least: int) -> int: ...


@dataclass(frozen=True, eq=False)
class Split:
    """The columns that go to BLAS, and those so empty that a loop which skips their zeros is quicker.

    ``cost`` is that of one row once they are split. Unless ``compiled``, SciPy takes the sparse ones.
    """

    dense: Array
    sparse: Array
    cost: float
    compiled: bool = True

    @cached_property
    def places(self) -> Array:
        """Each column's index among the sparse ones, or the complement of its index among the dense ones."""
        places = np.empty(len(self.dense) + len(self.sparse), np.int32)
        places[self.sparse], places[self.dense] = np.arange(len(self.sparse)), ~np.arange(len(self.dense))
        return places


class Plan(NamedTuple):
    """One way to make a pass: the type that products are taken in, the kernel, and how many rows at a time."""

    arithmetic: DType
    kernel: Kernel
    tile_rows: int
    split: Split | None = None
    threads: int = 1
    """The most that the packed kernel may use, where the source has left threading to BLAS."""


class Packing(NamedTuple):
    """The type that the packed kernel would multiply in, and the cost of one multiply-add, packing included."""

    arithmetic: DType
    cost: float


class Costs(NamedTuple):
    """What steers the choice of solver, beyond the shape."""

    rereading: float = 0.0
    """What fetching one cell again costs."""
    density: float = 1.0
    """The share of the cells that are stored."""
    scatter: float = 1.0
    """A scatter's work, as a share of BLAS's on the same shape."""
    coarse: float = 1.0
    """The same for one that need only be as exact as 16-bit fixed point."""

    def product(self, dtype: DType) -> float:
        """Return the cost, for each cell of X, of the product X'(X v) with one vector v."""
        return dtype.itemsize / 2 * min(1, _STREAMED * self.density)


def tile_length(across: int, itemsize: int, least: int) -> int:
    """Return how many rows of ``across`` numbers make a tile: what stays in cache, raised towards ``least``."""
    across = max(across, 1)
    # A tile may always be as large as the d x d matrix that it is summed into.
    most = max(_TILE_BYTES // (across * itemsize), min(across, least // 8), 1)
    return min(most, max(least, _TILE_CELLS // across))


def compiles(dtype: DType) -> bool:
    """Say whether Numba can read numbers of this type."""
    return dtype.isnative and (dtype.kind in "iu" or dtype.char in "fd")


@dataclass(frozen=True)
class Planner:
    """The circumstances of a job. A source hands its planner to each of its blocks.

    Attributes
    ----------
    loading : float
        What a compiled loop must save over the job to be worth loading.
    thread_work : float
        What a thread must have to do to earn back its start and its waits for the GIL.
    small_job : float
        Below this, float32 would save less time than checking its result takes.
    few_cells : int
        Up to this many, centring all the rows at once is quicker than sampling and tiling them.
    processor : Processor or None
        What the packed kernels are built for. By default, this machine's.
    device : Device or None
        Takes the large eigenproblems.
    """

    loading: float = _LIBRARY_LOADING
    thread_work: float = 1.5e7
    small_job: float = 2**24
    few_cells: int = 2**17
    processor: Processor | None = None
    device: Any = None

    def target(self) -> Processor:
        return self.processor or host()

    def scatter(self, rows: Rows, precision: Precision) -> Iterator[Plan]:
        """Yield the ways to gather a scatter, cheapest first. Each hands over to the next if it runs out of range.

        Integers are always multiplied exactly, in whichever type.
        """
        yield from self._at_once(rows)
        height, width = len(rows), rows.width
        single = result_dtype(rows.dtype) == FLOAT32
        unweighted = rows.weights is None
        rounds = precision == "coarse" or (precision == "input" and single)
        # Exact tiles of integers are too short to keep a device busy.
        exact = rows.dtype.kind in "iub" and unweighted and rows.storage != "device"
        tries_float32 = height * width**2 > self.small_job and (exact or (rounds and single))
        types = [FLOAT32, FLOAT64] if tries_float32 else [FLOAT64]
        split = self._split(rows, None, rows.job_rows)
        plain = unweighted and not split and rows.storage == "rows" and rows.dtype == types[0]
        loops = plain and width <= _NARROW_SCATTER and self._pays(_SCATTER_SAVING * width * rows.job_rows)
        loop_is_best = loops and not rounds and width < _PACKED_FLOAT64_COLUMNS

        if unweighted and rows.storage not in ("sparse", "device") and not loop_is_best:
            packing = self.packing(rows.dtype, width, rows.job_rows, rounds)
            by_split = _SPLIT_BESIDE_PACKED * (split.cost + _SCAN * width) * types[0].itemsize / 4 if split else np.inf
            if packing and packing.cost * width**2 / 2 < by_split:
                as_stored = rows.storage in ("rows", "columns") and rows.dtype.isnative and rows.dtype.kind != "b"
                tile_rows = height if as_stored else _in_whole_panels(_CONVERTED_CELLS / width)
                yield Plan(packing.arithmetic, "packed", max(tile_rows, 1), threads=max(2 * height // width, 1))

        if loops:
            yield Plan(types[0], "loop", height)

        for dtype in types:
            yield Plan(dtype, "blas", self._tile_rows(rows, dtype, min(8 * width, 2**15), split), split)

    def gram(self, rows: Rows, rounds: bool, as_stored: bool) -> list[Plan]:
        """Return the ways to gather the products of rows, cheapest first, with tiles that are so many columns wide.

        ``rounds`` allows float32's rounding. Unless the numbers are multiplied ``as_stored``, they are not integers.
        """
        height = len(rows)
        types = [FLOAT32, FLOAT64] if rounds else [FLOAT64]
        plans = [Plan(dtype, "blas", rows.tile_length(height, dtype, 8 * height)) for dtype in types]
        stored = rows.dtype if as_stored and rows.dtype.kind in "iub" else types[0]
        if rows.storage != "device" and (packing := self.packing(stored, height, rows.width, rounds)):
            return [Plan(packing.arithmetic, "packed", _in_whole_panels(plans[0].tile_rows)), plans[-1]]
        return plans

    def packing(self, dtype: DType, order: int, length: int, rounds: bool) -> Packing | None:
        """Return how to pack ``order`` vectors of this ``length`` for their products, or None if it does not pay.

        Floats become integers only where the job ``rounds`` them.
        """
        in_float64 = dtype.kind == "f" and not rounds
        # The kernel saves the calls that centre each tile or, at best, about half of BLAS's product.
        saving = length * order * max(_SCATTER_SAVING, order / 4 * (2 if dtype.itemsize == 8 else 1))
        if (
            dtype.kind not in "fiub"
            or dtype.itemsize > 8
            or order < _PACKED_COLUMNS
            or length < max(_PACKED_ROWS, order * (2 if in_float64 else 0.5))
            or not self._pays(saving)
        ):
            return None
        target = self.target()
        overhead = _PACKING / order
        if in_float64:
            return Packing(FLOAT64, _FLOAT64_COST + overhead) if target.lanes >= 8 else None
        if target.vnni and dtype.itemsize == 1:
            return Packing(INT8, target.int16_cost * _BYTE_COST + overhead)
        return Packing(INT16, target.int16_cost + overhead) if target.int16_cost < 1 else None

    def variances(self, rows: Rows) -> list[Plan]:
        """Return the ways to gather only each column's mean and variance, in the manner of `scatter`."""
        split = self._split(rows, 1, rows.job_rows) if rows.storage == "sparse" else None
        tile_rows = math.ceil(self._tile_rows(rows, FLOAT64, 256, split) / _SMALLER_TILES)
        plans = [Plan(FLOAT64, "blas", tile_rows, split)]
        loops = rows.weights is None and rows.storage in _IN_NUMPY and compiles(rows.dtype)
        if loops and self._pays(_VARIANCE_SAVING * rows.width * rows.job_rows):
            plans.insert(0, Plan(FLOAT64, "loop", tile_length(rows.width, 1, 4096)))
        return [*self._at_once(rows), *plans]

    def product(self, rows: Rows, count: int, dtype: DType, origin: Vector | None, passes: int = 1) -> Plan:
        """Plan a product with ``count`` vectors, in a job that makes so many ``passes`` of that width.

        Zeros are skipped only in the columns whose ``origin`` is zero, and in none if it is None.
        """
        job_rows = passes * rows.job_rows
        # As so many float32 vectors. A job of several passes also multiplies by the transpose in each.
        vectors = count * dtype.itemsize // 4 * min(passes, 2)
        split = None if origin is None else self._split(rows, vectors, job_rows, origin)
        loops = (
            0 < count <= _NARROW_PRODUCT
            and (len(split.dense) if split else rows.width) >= _LONG_ROW
            and (split.compiled if split else rows.storage in ("rows", "strided", "sparse"))
            and self.products_loop(job_rows * rows.width, dtype)
        )
        return Plan(dtype, "loop" if loops else "blas", self._tile_rows(rows, dtype, _PRODUCT_ROWS, split), split)

    def products_loop(self, cells: float, dtype: DType) -> bool:
        """Say whether narrow products over so many cells earn back the loading of their loop."""
        return self._pays(_PRODUCT_SAVING * dtype.itemsize * cells)

    def threads(self, rows: Rows, summary_size: int, depth: float, heavy: bool = False) -> int | None:
        """Return the most threads that should each take a share of the rows, or None to leave threading to BLAS.

        Each thread's result has about ``summary_size`` numbers. Each cell goes into ``depth`` multiply-adds, and
        ``heavy`` adds the cost of a few elementwise calls to NumPy.
        Threads with their own rows and a single-threaded BLAS beat a threaded BLAS on all the rows.
        """
        if rows.storage == "device":
            return None
        cells = rows.cells
        cell_cost = (_SCIPY_ENTRY if rows.storage == "sparse" else _CELL) + depth + _HEAVY * heavy
        by_work = int(cells * cell_cost / self.thread_work)
        most = min(by_work, cells // max(_SUMMARY_SHARE * summary_size, 1))
        if most >= 2:
            return most
        # BLAS keeps its threads where only the summaries' size rules ours out, or the job is too small to wake them.
        return None if by_work >= 2 or cells < CACHED_CELLS else 1

    def is_tall(self, height: int, width: int) -> bool:
        """Say whether to hold BLAS to one thread between passes, where its spinning threads would slow the next."""
        return height >= _TALL * width and height * width > CACHED_CELLS

    def costs_of(self, rows: Rows) -> Costs:
        """Return what a solver's passes would cost over rows that are all at hand."""
        return self.costs(rows.dtype, max(len(rows), rows.job_rows), rows.width, 0, rows)

    def costs(self, dtype: DType, height: int, width: int, rereading: float, rows: Rows | None = None) -> Costs:
        """Return what they would cost over rows of this shape and type."""
        if not height or width <= _FEW_COLUMNS or (rows is not None and not len(rows)):
            return Costs(rereading)
        density = by_blas = 1.0
        if rows is not None:
            density = rows.cells / max(len(rows) * width, 1)
            if split := self._split(rows, None, rows.job_rows):
                scan = 0 if rows.storage == "sparse" else _SCAN * width
                by_blas = (split.cost + scan) / (width**2 / 2)
        coarse = by_blas
        packs = rows is None or (rows.storage != "sparse" and rows.weights is None)
        order, length = sorted((height, width))
        if packs and (packing := self.packing(dtype, order, length, rounds=True)):
            blas_cost = result_dtype(dtype).itemsize / 4
            coarse = min(by_blas, packing.cost / blas_cost)
        return Costs(rereading, density, by_blas if dtype == FLOAT64 else coarse, coarse)

    def few_eigenpairs(self, order: int, count: int) -> bool:
        """Say whether to ask LAPACK for only the leading pairs. A command would have to import SciPy for that."""
        return 0 < 3 * count <= order and order >= (128 if self.loading <= _LIBRARY_LOADING else 1500)

    def _pays(self, saving: float) -> bool:
        return saving > self.loading

    def _at_once(self, rows: Rows) -> list[Plan]:
        few = rows.cells <= self.few_cells and rows.weights is None and rows.storage in _IN_NUMPY
        return [Plan(FLOAT64, "at once", len(rows))] if few and rows.dtype in (FLOAT32, FLOAT64) else []

    def _tile_rows(self, rows: Rows, dtype: DType, least: int, split: Split | None) -> int:
        if not split:
            return rows.tile_length(rows.width, dtype, least)
        if rows.storage == "sparse":
            return rows.tile_length(len(split.dense) + 2 * rows.cells // max(len(rows), 1), dtype, max(least, 4096))
        return rows.tile_length(max(len(split.dense), rows.width // 2), dtype, least)

    def _split(self, rows: Rows, count: int | None, job_rows: int, origin: Vector | None = None) -> Split | None:
        """Return the split that speeds up a product with ``count`` float32 vectors or, for None, the scatter."""
        if rows.storage != "sparse":
            return None if rows.storage == "device" else self._compiled_split(rows, count, job_rows, origin)
        # With no origin yet, the split decides which columns are centred, and that depends on these rows' weights.
        known = {} if origin is None and rows.weights is not None else rows.splits
        centred_columns = None if origin is None else origin.nonzero()[0].tobytes()
        if (key := (count, centred_columns)) not in known:
            choose = self._compiled_split if count is None else self._sparse_split
            known[key] = choose(rows, count, job_rows, origin)
        return known[key]

    def _compiled_split(self, rows: Rows, count: int | None, job_rows: int, origin: Vector | None) -> Split | None:
        scan = _SPARSE_SCAN if rows.storage == "sparse" else _SCAN
        saving = rows.width * ((rows.width / 2 if count is None else count + 1) - scan)
        if not self._pays(saving * job_rows) or (density := rows.density()) is None or density.min() > _DENSEST:
            return None
        split = _cheapest_split(density if origin is None else np.where(origin == 0, density, 1.0), count)
        return split if self._pays((saving - split.cost) * job_rows) else None

    def _sparse_split(self, rows: Rows, count: int | None, job_rows: int, origin: Vector | None) -> Split | None:
        density = rows.density()
        assert count is not None
        assert density is not None
        entries = float(density.sum())
        by_scipy = entries * (_SCIPY_SUMS if origin is None else _SCIPY_ENTRY + _SCIPY_COLUMN * count)
        compiled = self._pays(by_scipy * job_rows)
        # Without the loops, or for sums alone, BLAS gains nothing on a column that need not be centred.
        if not compiled or origin is None:
            dense = density > _DENSEST if origin is None else origin != 0
            quicker = compiled or by_scipy < rows.width * (count - _SPARSE_SCAN)
            return Split(dense.nonzero()[0], (~dense).nonzero()[0], by_scipy, compiled) if quicker else None
        split = self._compiled_split(rows, count, job_rows, origin)
        # With no dense columns at all, the stored entries can be multiplied where they lie.
        if split and not origin.any() and (cost := _product_cost(0, entries, count)) < split.cost + _SORTING * entries:
            return Split(np.empty(0, np.uint32), np.arange(rows.width, dtype=np.uint32), cost)
        return split


FOR_A_PROGRAM = Planner()
FOR_A_COMMAND = Planner(loading=_COMMAND_LOADING)


def _in_whole_panels(rows: float) -> int:
    return math.ceil(rows / _PANEL_ROWS) * _PANEL_ROWS


def _product_cost(dense: Any, entries: Any, count: int) -> Any:
    return (dense + _STREAMED * entries) * count + _SCATTERED * entries


def _cheapest_split(density: Vector, count: int | None) -> Split:
    """Cost every split that takes the emptiest columns as the sparse ones, and return the best."""
    order = np.argsort(density, kind="stable")
    entries = np.append(0, np.cumsum(density[order[: np.count_nonzero(density <= _DENSEST)]]))
    dense = len(density) - np.arange(len(entries))
    if count is None:
        pairs = _SCATTERED * (_UNCACHED if len(density) > _CACHED_ORDER else 1) * entries**2 / 2
        costs = dense**2 / 2 + _STREAMED * entries * dense + pairs
    else:
        costs = _product_cost(dense, entries, count)
    best = int(np.where(dense % _WHOLE_VECTORS, _RAGGED * costs, costs).argmin())
    return Split(np.sort(order[best:]).astype(np.uint32), np.sort(order[:best]).astype(np.uint32), costs[best])
