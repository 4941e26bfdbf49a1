"""The inputs together, and the one conversion between users' units and the cube [-1, 1]^d."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.problem.checks import MAX_INPUTS, Array, FrozenDict, frozen_members
from hmstudy.problem.columns import find_column, numeric_columns
from hmstudy.problem.constraints import MAX_CONSTRAINTS
from hmstudy.problem.feasible import Feasible
from hmstudy.problem.inputs import Input

Items = tuple[tuple[str, Input], ...]


@lru_cache(maxsize=16)
def _feasible(inputs: Items, axes: Items, constraints: tuple[str, ...]) -> Feasible:
    return Feasible(dict(inputs), dict(axes), constraints)


class Space:
    """Named inputs, and the cube that emulators work in. Cube arrays have a row for each point.

    The cube has an axis for each input that varies. After a revision, `spans` stretches it to hold the earlier runs,
    so it may have an axis for an input that is now fixed. Only its feasible part is ever drawn from.
    """

    def __init__(
        self, inputs: Mapping[str, Input], constraints: Iterable[str] = (), spans: Mapping[str, Input] | None = None
    ) -> None:
        self.inputs = frozen_members("input", inputs, MAX_INPUTS, Input)
        self.constraints = _texts(constraints)
        self.spans = FrozenDict({name: span for name, span in (spans or {}).items() if inputs.get(name, span) != span})
        self.free = FrozenDict(
            {name: axis for name, axis in (self.inputs | self.spans).items() if axis.low < axis.high}
        )
        """The range that each axis stands for."""
        self.varying = [name for name, limits in inputs.items() if limits.low < limits.high]
        if not self.varying:
            raise InputError("every input has a range of zero width; at least one must vary")
        self.names = list(self.free)
        self.dimension = len(self.free)
        self.is_box = not (self.constraints or self.spans)
        """Whether the whole cube is feasible."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and list(self.free.items()) == list(other.free.items())

    @property
    def feasible(self) -> Feasible:
        return _feasible(tuple(self.inputs.items()), tuple(self.free.items()), self.constraints)

    @property
    def draw_cost(self) -> float:
        """Roughly how many times dearer it is to draw and screen a point here than in a box."""
        return 1.0 if self.is_box else float(np.clip(0.3 / self.feasible.share, 1, 30))

    def axis(self, name: str) -> Input:
        """Return the range that an input's runs may have."""
        return self.free.get(name, self.inputs[name])

    def columns(self, points: pd.DataFrame) -> list[Array]:
        """Return a column of floats for each axis, in which a choice is its number. A fixed input may be absent."""
        for name in self.spans if isinstance(points, pd.DataFrame) else ():
            if name not in self.varying and find_column(points, name) is None:
                points = points.assign(**{name: self.fixed_column(name, len(points))})
        return numeric_columns(
            points, self.names, {n: axis.numbers_of for n, axis in self.free.items() if axis.choices}
        )

    def as_numbers(self, points: pd.DataFrame) -> pd.DataFrame:
        """Return `columns` as a table."""
        return pd.DataFrame(dict(zip(self.names, self.columns(points), strict=True)), index=points.index)

    def fixed_column(self, name: str, count: int) -> Array:
        return self.inputs[name].as_given(np.full(count, self.inputs[name].low))

    def to_cube(self, points: pd.DataFrame) -> Array:
        return self.columns_to_cube(self.columns(points), slice(0, len(points)))

    def columns_to_cube(self, columns: Sequence[Array], rows: slice) -> Array:
        """Convert one slice of the rows of a large table's columns to the cube, without copying the rest."""
        cube = np.empty((self.dimension, len(columns[0][rows])))
        for limits, column, out in zip(self.free.values(), columns, cube, strict=True):
            limits.to_cube(column[rows], out)
        if not math.isfinite(cube.sum()):
            axis, row = np.argwhere(~np.isfinite(cube))[0]
            value, name = columns[axis][rows][row], self.names[axis]
            need = "above 0, as its scale is log" if math.isfinite(value) else "a finite number"
            need = "one of its choices" if self.free[name].choices else need
            raise InputError(f"input {name!r}, row {rows.start + row + 1}: {value} must be {need}")
        return cube.T

    def from_cube(self, cube: Array) -> pd.DataFrame:
        columns = {name: limits.from_cube(cube[:, axis]) for axis, (name, limits) in enumerate(self.free.items())}
        for name, span in self.spans.items():  # Rounding must not move a fixed value, or pass a narrower range.
            within = columns[name].clip(self.inputs[name].low, self.inputs[name].high)
            np.copyto(columns[name], within, "unsafe", np.abs(within - columns[name]) < 1e-12 * (span.high - span.low))
        columns = {name: self.free[name].as_given(values) for name, values in columns.items()}
        return pd.DataFrame(
            {name: columns[name] if name in columns else self.fixed_column(name, len(cube)) for name in self.inputs},
            copy=False,
        )

    def snap(self, cube: Array) -> Array:
        """Return the points as the simulator would be given them: whole where they must be, and with sums made up."""
        integers = [(axis, limits) for axis, limits in enumerate(self.free.values()) if limits.integer]
        if integers:
            cube = cube.copy(order="F")
        for axis, limits in integers:
            cube[:, axis] = limits.to_cube(limits.from_cube(cube[:, axis]))
        return cube if self.is_box else self.feasible.settle(cube)

    def allows(self, cube: Array) -> Array:
        """Return whether each point of the cube is feasible."""
        return np.ones(len(cube), bool) if self.is_box or not len(cube) else self.feasible.allows(cube)

    def uniform(self, count: int, rng: np.random.Generator) -> Array:
        """Draw uniform points of the feasible part of the cube."""
        if not self.is_box:
            return self.snap(self.feasible.uniform(count, rng))
        cube = rng.random((self.dimension, count))
        cube *= 2
        cube -= 1
        return self.snap(cube.T)

    def plain(self) -> dict[str, Any]:
        """Return data that JSON can hold, from which `of_plain` makes the space again."""
        inputs, spans = (
            [
                [name, float(each.low), float(each.high), each.scale, bool(each.integer), *each.choices]
                for name, each in part.items()
            ]
            for part in (self.inputs, self.spans)
        )
        return {"inputs": inputs} | ({} if self.is_box else {"constraints": self.constraints, "spans": spans})

    @classmethod
    def of_plain(cls, plain: Mapping[str, Any]) -> "Space":
        inputs, spans = (
            {
                name: Input(low, high, scale, integer=whole, choices=tuple(rest))
                for name, low, high, scale, whole, *rest in rows
            }
            for rows in (plain["inputs"], plain.get("spans", ()))
        )
        return cls(inputs, plain.get("constraints", ()), spans)


def _texts(constraints: Any) -> tuple[str, ...]:
    listed = (
        list(constraints) if isinstance(constraints, Iterable) and not isinstance(constraints, str) else [constraints]
    )
    if wrong := [each for each in listed if not isinstance(each, str)]:
        raise InputError(f'each constraint must be text, such as "a + b < 1", not {wrong[0]!r}')
    if len(listed) > MAX_CONSTRAINTS:
        raise InputError(f"{len(listed):,} constraints is past the limit of {MAX_CONSTRAINTS:,}")
    return tuple(listed)
