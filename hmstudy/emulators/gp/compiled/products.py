"""Everything that a prediction needs from the runs, computed in one pass over strips of points that stay in cache.

Arrays of points and of runs have a column for each point.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.factors import multiply_factors
from hmstudy.emulators.gp.compiled.jit import jit
from hmstudy.emulators.gp.compiled.loops import correlate_in_place, monomials
from hmstudy.emulators.gp.compiled.tiles import (
    PANEL_ROWS,
    PANELS_AT_ONCE,
    STRIP_BYTES,
    add_column_product,
    add_column_products,
    add_row_product,
    pack,
    panel_product,
)
from hmstudy.emulators.gp.product_kernel import AnyKernel, ProductKernel
from hmstudy.problem import Array
from hmstudy.workers import blocks

# What an exponential and one factor of a product kernel cost, in multiplications of the same precision.
EXP_COST, FACTOR_COST = 30, 20
FACTORED_POINTS = 256
# So many runs' correlations with a strip stay in the L1 cache. So few points are quicker one by one than as a strip.
CHUNK_RUNS, FEW_POINTS = 8 * PANEL_ROWS, 3


@jit
def _aligned(rows: int, like: Array) -> Array:
    """Return rows of zeros aligned to a cache line, because a vector that straddles two lines loads at half speed."""
    lanes, spare = STRIP_BYTES // like.itemsize, 64 // like.itemsize
    memory = np.zeros(rows * lanes + spare, like.dtype)
    start = (64 - memory.ctypes.data % 64) // like.itemsize % spare
    return memory[np.intp(start) : np.intp(start) + rows * lanes].reshape(rows, lanes)


@jit
def _strip_squares(z: Array, panels: Array, depths: Array, groups: Array, tile: Array, squares: Array) -> None:
    offset = 0
    for panel in range(len(depths)):
        panel_product(panels[offset:], z, depths[panel], tile)
        offset += depths[panel] * PANEL_ROWS
        group = groups[panel]
        for i in range(STRIP_BYTES // z.itemsize):
            more = squares[group, i]
            for row in range(PANEL_ROWS):
                more += tile[row, i] * tile[row, i]
            squares[group, i] = more


@jit
def _point_squares(column: Array, panels: Array, depths: Array, groups: Array, squares: Array) -> None:
    """Do for one point what `_strip_squares` does for a strip. No panel is shallower than the one before."""
    starts, sums = (np.cumsum(depths) - depths) * PANEL_ROWS, np.zeros((len(depths), PANEL_ROWS), column.dtype)
    done = 0
    for panel in range(len(depths)):
        if panel % PANELS_AT_ONCE == 0:
            done = depths[panel] if panel + PANELS_AT_ONCE <= len(depths) else 0
            if done:
                add_column_products(panels, starts[panel:], column, done, sums[panel:])
        add_column_product(
            panels[done * PANEL_ROWS :], starts[panel:], column[done:], depths[panel] - done, sums[panel:]
        )
        for row in range(PANEL_ROWS):
            squares[groups[panel]] += sums[panel, row] * sums[panel, row]


@jit
def _finish_strip(
    z: Array, sums: Array, panels: Array, depths: Array, groups: Array, tile: Array, out: Array, start: int, width: int
) -> None:
    """Add a strip's two sums of squares below its linear `sums`, and move all into `width` columns of `out`."""
    if len(depths) and width > FEW_POINTS:
        _strip_squares(z, panels, depths, groups, tile, sums[-2:])
    elif len(depths):
        for i in range(width):
            _point_squares(z[:, i].copy(), panels, depths, groups, sums[-2:, i])
    for row in range(len(out)):
        line = out[row, start:]
        for i in range(width):
            line[i] = sums[row, i]
    sums[:] = 0


@jit
def _radial_products(
    points: Array, stretches: Array, centres: Array, shape: Array, factors: Array,
    linear: Array, panels: Array, depths: Array, groups: Array, skipped: int, out: Array,
) -> None:  # fmt: skip
    dimension, runs, lanes = len(stretches), len(centres) * PANEL_ROWS, STRIP_BYTES // linear.itemsize
    # Chunks that the sums of squares do not need take each other's place.
    dropped = min(skipped if len(depths) else runs, max(runs - 1, 0)) // CHUNK_RUNS * CHUNK_RUNS
    kept = max(runs - dropped, min(runs, CHUNK_RUNS))
    begin = kept - (runs - dropped)
    lifted, z = _aligned(dimension + 2, linear), _aligned(kept + len(factors), linear)
    raw, tile, sums = _aligned(dimension, linear), _aligned(PANEL_ROWS, linear), _aligned(len(out), linear)
    lifted[dimension] = 1
    for start in range(0, points.shape[1], lanes):
        width = min(lanes, points.shape[1] - start)
        norms = lifted[dimension + 1]
        norms[:] = 0
        for axis in range(dimension):
            source, stretch = points[axis, start:], stretches[axis]
            for i in range(width):
                raw[axis, i] = source[i]
            for i in range(lanes):
                lifted[axis, i] = scaled = raw[axis, i] * stretch
                norms[i] += scaled * scaled
        for first in range(0, runs, CHUNK_RUNS):
            count, chunk = min(CHUNK_RUNS, runs - first), z[begin + first - dropped if first >= dropped else 0 :]
            for row in range(0, count, PANEL_ROWS):
                panel_product(centres[(first + row) // PANEL_ROWS], lifted, dimension + 2, chunk[row:])
            correlate_in_place(chunk.reshape(-1)[: count * lanes], shape)
            for row in range(len(linear)):
                add_row_product(linear[row, first:], chunk, count, sums[row:])
        monomials(raw, factors, z[kept:])
        for row in range(len(linear)):
            add_row_product(linear[row, runs:], z[kept:], len(factors), sums[row:])
        _finish_strip(z[begin + max(skipped - dropped, 0) :], sums, panels, depths, groups, tile, out, start, width)


@jit
def _factor_products(
    points: Array, lifted: Array, runs: Array, shares: Array, bends: Array, factors: Array,
    linear: Array, panels: Array, depths: Array, groups: Array, skipped: int, out: Array,
) -> None:  # fmt: skip
    z, tile, sums = _aligned(linear.shape[1], linear), _aligned(PANEL_ROWS, linear), _aligned(len(out), linear)
    correlations, terms = np.empty((runs.shape[2], points.shape[1])), np.empty((len(factors), points.shape[1]))
    multiply_factors(runs, lifted, shares, bends, correlations)
    monomials(points, factors, terms)
    for start in range(0, points.shape[1], z.shape[1]):
        width = min(z.shape[1], points.shape[1] - start)
        for source, first in ((correlations, 0), (terms, len(z) - len(factors))):
            for row in range(len(source)):
                line = source[row, start:]
                for i in range(width):
                    z[first + row, i] = line[i]
        for row in range(len(linear)):
            add_row_product(linear[row], z, len(z), sums[row:])
        _finish_strip(z[skipped:], sums, panels, depths, groups, tile, out, start, width)


def _radial(arguments: tuple[Any, ...], points: Array, out: Array) -> None:
    _radial_products(np.require(points, float, ("C", "W")), *arguments, out)


def _factored(kernel: ProductKernel, arguments: tuple[Any, ...], points: Array, out: Array) -> None:
    for block in blocks(points.shape[1], 8 * FACTORED_POINTS):
        lifted, results = kernel.lift(points[:, block]), out[:, block]
        for part in blocks(lifted.shape[2], FACTORED_POINTS):
            some = np.empty((len(out), part.stop - part.start))
            _factor_products(points[:, block][:, part].copy(), lifted[:, :, part].copy(), *arguments, some)
            results[:, part] = some


@dataclass(frozen=True, eq=False)
class KernelProducts:
    """A function of points that gives the products `linear` z and, if asked, |`lower` k|^2 and |`dense` z|^2.

    Here k = k(x, runs) holds a point's correlations with the runs, and z = (k, h(x)). If `lower` is smaller than the
    number of runs, it and `dense` apply to the last of them only.
    """

    fill: Callable[[Array, Array], None] = field(repr=False)
    outputs: int
    cost: float
    """The cost of evaluating one point, in float64 multiplications."""

    @classmethod
    def of(
        cls,
        kernel: AnyKernel,
        runs: Array,
        basis: Basis,
        linear: Array,
        lower: Array | None = None,
        dense: Array | None = None,
        *,
        dtype: Any = np.float64,
    ) -> "KernelProducts":
        count = runs.shape[1]
        squared = count if lower is None else len(lower)

        def spaced(rows: Array, held: int) -> Array:
            """Insert columns of zeros for the places in z that pad the runs to a whole number of panels."""
            return np.concatenate([rows[:, :held], np.zeros((len(rows), -count % PANEL_ROWS)), rows[:, held:]], axis=1)

        def reals(*parts: Array) -> list[Array]:
            return [np.array(part, dtype, order="C") for part in parts]

        triangle = () if lower is None else range(0, squared, PANEL_ROWS)
        full = pack(spaced(np.empty((0, linear.shape[1])) if dense is None else dense, squared))
        # Each panel of a triangle stops at the diagonal, which halves the work.
        depths = np.array([*(min(top + PANEL_ROWS, squared) for top in triangle), *map(len, full)], np.intp)
        packed, ends = np.empty((depths.sum(), PANEL_ROWS), dtype), depths.cumsum()
        for top, end, depth in zip(triangle, ends, depths, strict=False):
            assert lower is not None
            packed[end - depth : end] = pack(lower[top : top + PANEL_ROWS, :depth])[0]
        packed[len(packed) - full.size // PANEL_ROWS :] = full.reshape(-1, PANEL_ROWS)
        (linear,), groups = reals(spaced(linear, count)), np.arange(len(depths)) >= len(triangle)
        shared = (basis.factors, linear, packed.ravel(), depths, groups.astype(np.intp), count - squared)
        work = linear.size + packed.size + 12 * (len(basis) + len(runs))
        if isinstance(kernel, ProductKernel):
            fill = partial(_factored, kernel, (kernel.lift(runs), kernel.shares, kernel.smoothness / 3, *shared))
            work += FACTOR_COST * count * len(kernel.shares)
        else:
            fill = partial(_radial, (*reals(kernel.stretches, pack(kernel.centres(runs)), kernel.shape), *shared))
            work += (len(runs) + 2 + EXP_COST) * count
        return cls(fill, len(linear) + 2 * (lower is not None), work * linear.itemsize / 8)

    def __call__(self, points: Array) -> Array:
        out = np.empty((self.outputs, points.shape[1]))
        self.fill(points, out)
        return out
