"""The inner loops that NumPy would need several passes for. Arrays here have a column for each point."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from hmstudy.emulators.gp.compiled.jit import OPTIONS, jit
from hmstudy.problem import Array


def _decay(x: float) -> float:
    """Return exp(-x), for x >= 0."""
    return math.exp(-x)


@overload(_decay, jit_options=OPTIONS)
def _vectorisable_decay(x: Any) -> Callable[[Any], Any]:
    """Return a version of `_decay` that LLVM can vectorise, which it cannot do with a call to libm.

    It writes exp(-x) = 2^k exp(r) with |r| <= ln(2)/2, and sums Taylor's series for exp(r).
    """
    single = x == types.float32
    real: Any
    whole: Any
    real, whole = (np.float32, np.int32) if single else (np.float64, np.int64)
    # Stopping far above underflow keeps denormal numbers, which are slow, out of the products that follow.
    largest, bias, mantissa = (real(30), whole(127), whole(23)) if single else (real(200), whole(1023), whole(52))
    series = tuple(real(1 / math.factorial(power)) for power in range(6 if single else 12, -1, -1))
    log2_e, ln2_high, ln2_low = real(1 / math.log(2)), real(0.693359375), real(-2.121944400546905827679e-4)

    def decay(x: Any) -> Any:
        y = -min(x, largest)
        k = np.rint(y * log2_e)
        r = y - k * ln2_high - k * ln2_low
        total = series[0]
        for index in range(1, len(series)):
            total = total * r + series[index]
        return total * whole(whole(whole(k) + bias) << mantissa).view(real)

    return decay


@jit
def correlate_in_place(squares: Array, shape: Array) -> None:
    """Replace each s^2 in `squares` by exp(-s^2) or, given a `shape` (a, b, c), by (a + b s + c s^2) exp(-s)."""
    zero = squares.dtype.type(0)
    if not len(shape):
        for i in range(squares.size):
            squares[i] = _decay(max(squares[i], zero))
        return
    a, b, c = shape[0], shape[1], shape[2]
    for i in range(squares.size):
        s = np.sqrt(max(squares[i], zero))
        squares[i] = (a + s * (b + s * c)) * _decay(s)


@jit
def monomials(points: Array, factors: Array, out: Array) -> None:
    """Set row t of `out` to the product of the rows of `points` that `factors[t]` lists before its first -1."""
    for term in range(len(factors)):
        for i in range(out.shape[1]):
            out[term, i] = 1
        for place in range(factors.shape[1]):
            axis = factors[term, place]
            if axis < 0:
                break
            for i in range(out.shape[1]):
                out[term, i] *= points[axis, i]


@jit
def polynomial_and_envelope(points: Array, factors: Array, weights: Array, sizes: Array) -> tuple[Array, Array]:
    """Return sum(weights h(x)) and sum(sizes |h(x)|) at each point, working in strips that fit the L1 cache."""
    count = points.shape[1]
    total, envelope, product = np.zeros(count), np.zeros(count), np.empty(256)
    for start in range(0, count, len(product)):
        stop = min(start + len(product), count)
        strip_total, strip_envelope = total[start:stop], envelope[start:stop]
        for term in range(len(factors)):
            product[:] = 1
            for axis in factors[term]:
                if axis < 0:
                    break
                values = points[axis, start:stop]
                for i in range(len(values)):
                    product[i] *= values[i]
            weight, size = weights[term], sizes[term]
            for i in range(len(strip_total)):
                strip_total[i] += weight * product[i]
                strip_envelope[i] += size * abs(product[i])
    return total, envelope
