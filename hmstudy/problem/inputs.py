"""The inputs of a simulator, and the one conversion between users' units and the cube [-1, 1]^d."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem.checks import MAX_INPUTS, Array, FrozenDict, frozen_members, require_number
from hmstudy.problem.columns import numeric_columns


@dataclass(frozen=True)
class Input:
    """The range of one input, which is taken as uniform on its scale. An input with `low == high` is held fixed."""

    low: float
    high: float
    scale: Literal["linear", "log"] = "linear"
    _: KW_ONLY
    integer: bool = False

    def __post_init__(self) -> None:
        require_number("low", self.low)
        require_number("high", self.high)
        if not (math.isfinite(self.low) and math.isfinite(self.high) and self.low <= self.high):
            raise InputError(f"an input needs finite limits with low <= high, not {self.low} to {self.high}")
        if self.scale not in ("linear", "log"):
            raise InputError(f"scale must be 'linear' or 'log', not {self.scale!r}")
        if self.scale == "log" and self.low <= 0:
            raise InputError(f"a log scale needs low above 0, not {self.low}")
        if self.integer and (self.low % 1 or self.high % 1):
            raise InputError(f"an integer input needs whole limits, not {self.low} to {self.high}")

    @classmethod
    def switch(cls) -> "Input":
        """Return an input that is either off (0) or on (1)."""
        return cls(0, 1, integer=True)

    @cached_property
    def _middle_and_radius(self) -> tuple[float, float]:
        # Half a step beyond each end gives every integer its full share of the cube.
        ends = np.array([self.low - self.integer / 2, self.high + self.integer / 2])
        low, high = np.log(ends) if self.scale == "log" else ends
        return (low + high) / 2, (high - low) / 2

    def to_cube(self, values: Array, out: Array | None = None) -> Array:
        middle, radius = self._middle_and_radius
        if self.scale == "log":
            with np.errstate(invalid="ignore", divide="ignore"):
                values = np.log(values)
        out = np.subtract(values, middle, out=out)
        out *= 1 / radius
        return out

    def from_cube(self, coordinates: Array) -> Array:
        middle, radius = self._middle_and_radius
        values = middle + radius * coordinates
        values = np.exp(values) if self.scale == "log" else values
        # Rounding must not push a point of the cube out of range; a point outside the cube stays outside.
        np.clip(values, self.low, self.high, out=values, where=np.abs(coordinates) <= 1)
        return np.rint(values).astype(np.int64) if self.integer else values


class Space:
    """Named inputs, and the cube over those that vary. Cube arrays have a row for each point."""

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        self.inputs = frozen_members("input", inputs, MAX_INPUTS, Input)
        self.free = FrozenDict({name: limits for name, limits in inputs.items() if limits.low < limits.high})
        if not self.free:
            raise InputError("every input has a range of zero width; at least one must vary")
        self.names = list(self.free)
        self.dimension = len(self.free)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and list(self.free.items()) == list(other.free.items())

    def to_cube(self, points: pd.DataFrame) -> Array:
        columns = numeric_columns(points, self.names)
        return self.columns_to_cube(columns, slice(0, len(points)))

    def columns_to_cube(self, columns: Sequence[Array], rows: slice) -> Array:
        """Convert one slice of the rows of a large table's columns to the cube, without copying the rest."""
        cube = np.empty((self.dimension, len(columns[0][rows])))
        for limits, column, out in zip(self.free.values(), columns, cube, strict=True):
            limits.to_cube(column[rows], out)
        if not math.isfinite(cube.sum()):
            axis, row = np.argwhere(~np.isfinite(cube))[0]
            value = columns[axis][rows][row]
            need = "above 0, as its scale is log" if math.isfinite(value) else "a finite number"
            raise InputError(f"input {self.names[axis]!r}, row {rows.start + row + 1}: {value} must be {need}")
        return cube.T

    def from_cube(self, cube: Array) -> pd.DataFrame:
        varied = {name: limits.from_cube(cube[:, axis]) for axis, (name, limits) in enumerate(self.free.items())}
        fixed = {name: np.full(len(cube), limits.low) for name, limits in self.inputs.items() if name not in varied}
        return pd.DataFrame({name: (varied | fixed)[name] for name in self.inputs}, copy=False)

    def snap(self, cube: Array) -> Array:
        """Return the points with their integer inputs moved to the values that the simulator would be given."""
        integers = [(axis, limits) for axis, limits in enumerate(self.free.values()) if limits.integer]
        if integers:
            cube = cube.copy(order="F")
        for axis, limits in integers:
            cube[:, axis] = limits.to_cube(limits.from_cube(cube[:, axis]))
        return cube

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        cube = rng.random((self.dimension, count))
        cube *= 2
        cube -= 1
        return self.snap(cube.T)
