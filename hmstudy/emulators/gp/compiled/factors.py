"""The inner loops of the product kernel.

Each of its factors is 1 - share + share (1 + s + bend s^2) exp(-s), where s = |u - u'| along one coordinate u. Points
come lifted, as an array indexed [coordinate, part, point] whose three parts are u, exp(u) and exp(-u). The exponential
of each pair is then the smaller of two products.
"""

import numpy as np

from hmstudy.emulators.gp.compiled.jit import jit
from hmstudy.problem import Array


@jit
def multiply_factors(rows: Array, columns: Array, shares: Array, bends: Array, out: Array) -> None:
    """Set `out[a, b]` to the correlation between point a of `rows` and point b of `columns`."""
    for a in range(rows.shape[2]):
        line = out[a]
        line[:] = 1
        for axis in range(len(shares)):
            share, bend, rest = shares[axis], bends[axis], 1 - shares[axis]
            u, up, down = rows[axis, 0, a], rows[axis, 1, a], rows[axis, 2, a]
            us, ups, downs = columns[axis, 0], columns[axis, 1], columns[axis, 2]
            for b in range(len(line)):
                s = abs(us[b] - u)
                line[b] *= rest + share * (1 + s * (1 + bend * s)) * min(up * downs[b], down * ups[b])


@jit
def factor_slopes(
    lifted: Array, share: float, bend: float, matrix: Array, alpha: Array, precision: Array, by_u: Array
) -> Array:
    """Differentiate the runs' correlation `matrix` with respect to one factor, whose coordinate is `lifted`.

    Set `by_u[a, b]` to the derivative by run b's coordinate. Return six sums over a: of the derivatives by `share` and
    by `bend` times `alpha[a]`, then of those by `share`, by `bend` and by the coordinate times `precision[a, b]`, and
    last of that by the coordinate times `alpha[a]`.
    """
    count = len(alpha)
    sums, by_share, by_bend = np.zeros((6, count)), np.empty(count), np.empty(count)
    us, ups, downs = lifted[0], lifted[1], lifted[2]
    for a in range(count):
        u, up, down, weight = us[a], ups[a], downs[a], alpha[a]
        line, precisions, slopes = matrix[a], precision[a], by_u[a]
        for b in range(count):
            s, decay = abs(us[b] - u), min(up * downs[b], down * ups[b])
            less_one = (1 + s * (1 + bend * s)) * decay - 1
            others = line[b] / (1 + share * less_one)
            by_share[b], by_bend[b] = others * less_one, others * share * decay * s * s
            slopes[b] = others * share * decay * (2 * bend - 1 - bend * s) * (us[b] - u)
        for b in range(count):
            sums[0, b] += by_share[b] * weight
            sums[1, b] += by_bend[b] * weight
            sums[5, b] += slopes[b] * weight
        for b in range(count):
            sums[2, b] += by_share[b] * precisions[b]
            sums[3, b] += by_bend[b] * precisions[b]
            sums[4, b] += slopes[b] * precisions[b]
    return sums
