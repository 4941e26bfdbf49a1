"""Everything that a prediction needs from the runs, computed in one pass over strips of points that stay in cache.

Arrays of points and of runs have a column for each point.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hmstudy.emulators.gp.basis import Basis
from hmstudy.emulators.gp.compiled.jit import jit
from hmstudy.emulators.gp.compiled.loops import correlate_in_place, monomials
from hmstudy.emulators.gp.compiled.tiles import PANEL_ROWS, STRIP_BYTES, pack, panel_product, row_product
from hmstudy.emulators.gp.kernel import Kernel
from hmstudy.problem import Array

# What an exponential costs, in multiplications of the same precision.
EXP_COST = 30


@jit
def _aligned(rows: int, like: Array) -> Array:
    """Return rows of zeros aligned to a cache line, because a vector that straddles two lines loads at half speed."""
    lanes, spare = STRIP_BYTES // like.itemsize, 64 // like.itemsize
    memory = np.zeros(rows * lanes + spare, like.dtype)
    start = (64 - memory.ctypes.data % 64) // like.itemsize % spare
    return memory[np.intp(start) : np.intp(start) + rows * lanes].reshape(rows, lanes)


@jit
def _products(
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


@dataclass(frozen=True, eq=False)
class KernelProducts:
    """A function of points that gives the products `linear` z and, if asked, |`lower` k|^2 and |`dense` z|^2.

    Here k = k(x, runs) holds a point's correlations with the runs, and z = (k, h(x)).
    """

    arguments: tuple[Array, ...] = field(repr=False)
    outputs: int
    cost: float
    """The cost of evaluating one point, in float64 multiplications."""

    @classmethod
    def of(
        cls,
        kernel: Kernel,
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

        panels, groups = [], []
        if lower is not None and dense is not None:
            # Each panel of a triangle stops at the diagonal, which halves the work.
            panels = [pack(lower[top : top + PANEL_ROWS, : top + PANEL_ROWS])[0] for top in range(0, count, PANEL_ROWS)]
            groups = [0] * len(panels) + [1] * -(-len(dense) // PANEL_ROWS)
            panels += list(pack(spaced(dense)))
        packed = np.concatenate([np.empty((0, PANEL_ROWS)), *panels]).ravel()
        reals = (kernel.stretches, pack(kernel.centres(runs)), kernel.shape, spaced(linear), packed)
        stretches, centres, shape, linear, packed = (np.array(part, dtype, order="C") for part in reals)
        depths = np.array([len(panel) for panel in panels], np.intp)
        work = centres.size + EXP_COST * count + linear.size + packed.size + 12 * (len(basis) + len(stretches))
        arguments = (stretches, centres, shape, basis.factors, linear, packed, depths, np.array(groups, np.intp))
        return cls(arguments, len(linear) + 2 * (lower is not None), work * linear.itemsize / 8)

    def __call__(self, points: Array) -> Array:
        out = np.empty((self.outputs, points.shape[1]))
        _products(np.require(points, float, ("C", "W")), *self.arguments, out)
        return out
