"""A small matrix product held wholly in vector registers, for use inside Numba functions.

LLVM's vectoriser does not find this loop order, and BLAS cannot be fused with the work around it.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hmstudy.problem import Array

PANEL_ROWS = 6
PANELS_AT_ONCE = 4
# Six rows of this many bytes fill three quarters of the vector registers.
STRIP_BYTES = 256 if binding.get_host_cpu_features().get("avx512f") else 64


def pack(rows: Array) -> Array:
    """Return the rows in panels of `PANEL_ROWS`, indexed [panel, column, row], with the last padded with zeros."""
    padded = np.concatenate([rows, np.zeros((-len(rows) % PANEL_ROWS, rows.shape[1]))])
    return np.ascontiguousarray(padded.reshape(len(padded) // PANEL_ROWS, PANEL_ROWS, rows.shape[1]).swapaxes(1, 2))


def _data(context: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    return context.make_array(signature.args[position])(context, builder, arguments[position]).data


def _add_product(builder: Any, total: Any, number: Any, vector: Any) -> None:
    """Add `number` times `vector` to the vector at the address `total`."""
    spread = builder.insert_element(vector.type(None), number, cgutils.int32_t(0))
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), vector.type.count), None)
    product = builder.fmul(builder.shuffle_vector(spread, spread, first_lane), vector, flags=["contract"])
    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)


def _tile(rows: int, adds: bool = False) -> Any:
    @intrinsic
    def tile(_: Any, panel: Any, strip: Any, depth: Any, out: Any) -> Any:
        """Set out[:rows] to panel[:depth].T @ strip[:depth], or add that. Rows are contiguous, of `STRIP_BYTES`."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            size = panel.dtype.bitwidth // 8
            vector = ir.VectorType(context.get_value_type(panel.dtype), STRIP_BYTES // size)
            weights, source, target = (_data(context, builder, signature, arguments, at) for at in (0, 1, 3))
            source, target = (builder.bitcast(pointer, vector.as_pointer()) for pointer in (source, target))
            targets = [builder.gep(target, [cgutils.int32_t(row)]) for row in range(rows)]
            starts = [builder.load(place, align=size) if adds else vector(None) for place in targets]
            sums = [cgutils.alloca_once_value(builder, start) for start in starts]
            with cgutils.for_range(builder, arguments[2]) as loop:
                values = builder.load(builder.gep(source, [loop.index]), align=size)
                column = builder.gep(weights, [builder.mul(loop.index, loop.index.type(rows))])
                for row, total in enumerate(sums):
                    _add_product(builder, total, builder.load(builder.gep(column, [cgutils.int32_t(row)])), values)
            for total, place in zip(sums, targets, strict=True):
                builder.store(builder.load(total), place, align=size)

        return types.void(panel, strip, types.intp, out), generate

    return tile


def _column_tile(count: int) -> Any:
    @intrinsic
    def tile(_: Any, panels: Any, starts: Any, column: Any, depth: Any, out: Any) -> Any:
        """Add column[:depth] @ panel to a row of `out`, for `count` panels that begin at `starts` in `panels`.

        The vector runs across a panel's rows, so a single point wastes no lanes. It gets the same digits as in a strip.
        """

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            size, step = panels.dtype.bitwidth // 8, cgutils.intp_t(PANEL_ROWS)
            pointer = ir.VectorType(context.get_value_type(panels.dtype), PANEL_ROWS).as_pointer()
            weights, offsets, source, target = (
                _data(context, builder, signature, arguments, at) for at in (0, 1, 2, 4)
            )
            numbers = [cgutils.intp_t(number) for number in range(count)]
            firsts = [builder.gep(weights, [builder.load(builder.gep(offsets, [number]))]) for number in numbers]

            def row(array: Any, index: Any) -> Any:
                return builder.bitcast(builder.gep(array, [builder.mul(index, step)]), pointer)

            sums = [cgutils.alloca_once_value(builder, builder.load(row(target, at), align=size)) for at in numbers]
            with cgutils.for_range(builder, arguments[3]) as loop:
                value = builder.load(builder.gep(source, [loop.index]))
                for first, total in zip(firsts, sums, strict=True):
                    _add_product(builder, total, value, builder.load(row(first, loop.index), align=size))
            for number, total in zip(numbers, sums, strict=True):
                builder.store(builder.load(total), row(target, number), align=size)

        return types.void(panels, starts, column, types.intp, out), generate

    return tile


panel_product, add_row_product = _tile(PANEL_ROWS), _tile(1, adds=True)
add_column_product, add_column_products = _column_tile(1), _column_tile(PANELS_AT_ONCE)
