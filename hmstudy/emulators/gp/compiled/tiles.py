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
# Six rows of this many bytes fill three quarters of the vector registers.
STRIP_BYTES = 256 if binding.get_host_cpu_features().get("avx512f") else 64


def pack(rows: Array) -> Array:
    """Return the rows in panels of `PANEL_ROWS`, indexed [panel, column, row], with the last padded with zeros."""
    padded = np.concatenate([rows, np.zeros((-len(rows) % PANEL_ROWS, rows.shape[1]))])
    return np.ascontiguousarray(padded.reshape(len(padded) // PANEL_ROWS, PANEL_ROWS, rows.shape[1]).swapaxes(1, 2))


def _tile(rows: int) -> Any:
    @intrinsic
    def tile(_: Any, panel: Any, strip: Any, depth: Any, out: Any) -> Any:
        """Set out[:rows] = panel[:depth].T @ strip[:depth], for contiguous arrays with rows of `STRIP_BYTES`."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
            size = panel.dtype.bitwidth // 8
            lanes = STRIP_BYTES // size
            vector = ir.VectorType(context.get_value_type(panel.dtype), lanes)
            weights, source, target = (
                context.make_array(signature.args[i])(context, builder, arguments[i]).data for i in (0, 1, 3)
            )
            source, target = (builder.bitcast(pointer, vector.as_pointer()) for pointer in (source, target))
            first_lane = ir.Constant(ir.VectorType(ir.IntType(32), lanes), None)
            sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(rows)]
            with cgutils.for_range(builder, arguments[2]) as loop:
                values = builder.load(builder.gep(source, [loop.index]), align=size)
                column = builder.gep(weights, [builder.mul(loop.index, loop.index.type(rows))])
                for row, total in enumerate(sums):
                    weight = builder.load(builder.gep(column, [cgutils.int32_t(row)]))
                    spread = builder.insert_element(vector(None), weight, cgutils.int32_t(0))
                    product = builder.fmul(
                        builder.shuffle_vector(spread, spread, first_lane), values, flags=["contract"]
                    )
                    builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
            for row, total in enumerate(sums):
                builder.store(builder.load(total), builder.gep(target, [cgutils.int32_t(row)]), align=size)

        return types.void(panel, strip, types.intp, out), generate

    return tile


panel_product, row_product = _tile(PANEL_ROWS), _tile(1)
