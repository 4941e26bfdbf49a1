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
from hmstudy.emulators.gp.compiled.tiles import PANEL_ROWS, STRIP_BYTES, pack, panel_product, row_product
from hmstudy.emulators.gp.product_kernel import AnyKernel, ProductKernel
from hmstudy.problem import Array
from hmstudy.workers import blocks

# What an exponential and one factor of a product kernel cost, in multiplications of the same precision.
EXP_COST, FACTOR_COST = 30, 20
FACTORED_POINTS = 256


@jit
def _aligned(rows: int, like: Array) -> Array:
    """Return rows of zeros aligned to a cache line, because a vector that straddles two lines loads at half speed."""
    lanes, spare = STRIP_BYTES // like.itemsize, 64 // like.itemsize
    memory = np.zeros(rows * lanes + spare, like.dtype)
    start = (64 - memory.ctypes.data % 64) // like.itemsize % spare
    return memory[np.intp(start) : np.intp(start) + rows * lanes].reshape(rows, lanes)


@jit
def _finish_strip(
    z: Array, linear: Array, panels: Array, depths: Array, groups: Array, tile: Array, squares: Array,
    out: Array, start: int, width: int,
) -> None:  # fmt: skip
    """Write the products of one strip's z into `width` columns of `out`."""
    lanes = STRIP_BYTES // linear.itemsize
    for row in range(len(linear)):
        row_product(linear[row], z, len(z), tile)
        for i in range(width):
            out[row, start + i] = tile[0, i]
    squares[:] = 0
    offset = 0
    for panel in range(len(depths)):
        panel_product(panels[offset:], z, depths[panel], tile)
        offset += depths[panel] * PANEL_ROWS
        group = groups[panel]
        for i in range(lanes):
            more = squares[group, i]
            for row in range(PANEL_ROWS):
                more += tile[row, i] * tile[row, i]
            squares[group, i] = more
    for group in range(len(out) - len(linear)):
        for i in range(width):
            out[len(linear) + group, start + i] = squares[group, i]


@jit
def _radial_products(
    points: Array, stretches: Array, centres: Array, shape: Array, factors: Array,
    linear: Array, panels: Array, depths: Array, groups: Array, out: Array,
) -> None:  # fmt: skip
    dimension, runs = len(stretches), len(centres) * PANEL_ROWS
    lifted, z = _aligned(dimension + 2, linear), _aligned(runs + len(factors), linear)
    raw, tile, squares = _aligned(dimension, linear), _aligned(PANEL_ROWS, linear), _aligned(2, linear)
    lanes = STRIP_BYTES // linear.itemsize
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
        for panel in range(len(centres)):
            panel_product(centres[panel], lifted, dimension + 2, z[panel * PANEL_ROWS :])
        correlate_in_place(z.reshape(-1)[: runs * lanes], shape)
        monomials(raw, factors, z[runs:])
        _finish_strip(z, linear, panels, depths, groups, tile, squares, out, start, width)


@jit
def _factor_products(
    points: Array, lifted: Array, runs: Array, shares: Array, bends: Array, factors: Array,
    linear: Array, panels: Array, depths: Array, groups: Array, out: Array,
) -> None:  # fmt: skip
    z, tile, squares = _aligned(linear.shape[1], linear), _aligned(PANEL_ROWS, linear), _aligned(2, linear)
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
        _finish_strip(z, linear, panels, depths, groups, tile, squares, out, start, width)


def _radial(arguments: tuple[Array, ...], points: Array, out: Array) -> None:
    _radial_products(np.require(points, float, ("C", "W")), *arguments, out)


def _factored(kernel: ProductKernel, arguments: tuple[Array, ...], points: Array, out: Array) -> None:
    for block in blocks(points.shape[1], 8 * FACTORED_POINTS):
        lifted, results = kernel.lift(points[:, block]), out[:, block]
        for part in blocks(lifted.shape[2], FACTORED_POINTS):
            some = np.empty((len(out), part.stop - part.start))
            _factor_products(points[:, block][:, part].copy(), lifted[:, :, part].copy(), *arguments, some)
            results[:, part] = some


@dataclass(frozen=True, eq=False)
class KernelProducts:
    """A function of points that gives the products `linear` z and, if asked, |`lower` k|^2 and |`dense` z|^2.

    Here k = k(x, runs) holds a point's correlations with the runs, and z = (k, h(x)).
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

        def spaced(rows: Array) -> Array:
            """Insert columns of zeros for the places in z that pad the runs to a whole number of panels."""
            return np.insert(rows, [count] * (-count % PANEL_ROWS), 0, axis=1)

        def reals(*parts: Array) -> list[Array]:
            return [np.array(part, dtype, order="C") for part in parts]

        triangle = () if lower is None else range(0, count, PANEL_ROWS)
        full = pack(spaced(np.empty((0, linear.shape[1])) if dense is None else dense))
        # Each panel of a triangle stops at the diagonal, which halves the work.
        depths = np.array([*(min(top + PANEL_ROWS, count) for top in triangle), *map(len, full)], np.intp)
        packed, ends = np.empty((depths.sum(), PANEL_ROWS), dtype), depths.cumsum()
        for top, end, depth in zip(triangle, ends, depths, strict=False):
            assert lower is not None
            packed[end - depth : end] = pack(lower[top : top + PANEL_ROWS, :depth])[0]
        packed[len(packed) - full.size // PANEL_ROWS :] = full.reshape(-1, PANEL_ROWS)
        (linear,), groups = reals(spaced(linear)), np.arange(len(depths)) >= len(triangle)
        shared = (basis.factors, linear, packed.ravel(), depths, groups.astype(np.intp))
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
