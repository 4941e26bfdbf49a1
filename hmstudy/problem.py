"""Inputs, targets, and the one conversion between users' units and the cube [-1, 1]^d."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hmstudy.errors import InputError

Array = NDArray[Any]

MAX_INPUTS = 250
MAX_OUTPUTS = 1_000
MAX_RUNS = 200_000
# Columns that stand beside the user's own in the tables of runs and samples.
RESERVED_NAMES = (
    *("problem", "condition", "branch", "replicate", "wave"),
    *("run", "run_seed", "status", "failure", "held_back", "implausibility", "nroy"),
)


def name_key(name: Hashable) -> str:
    """Names match whatever their case or surrounding spaces."""
    return str(name).strip().casefold()


def find_column(columns: Iterable[Hashable], name: str) -> Hashable | None:
    """The column called `name`. An exact spelling wins, so that `r` and `R` can both be used."""
    labels = list(columns)
    found = [label for label in labels if str(label).strip() == name.strip()]
    found = found or [label for label in labels if name_key(label) == name_key(name)]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns match {name!r}: {', '.join(map(repr, found))}. Keep one.")
    return found[0] if found else None


def numeric_columns(table: pd.DataFrame, names: Sequence[str]) -> list[Array]:
    """The named columns as floats, with NaN for missing cells."""
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"expected a DataFrame with columns {', '.join(names)}, not {type(table).__name__}")
    # Indexing a DataFrame by column costs more than predicting at a few points does.
    if table.size <= 10_000 and table.columns.tolist() == list(names) and (block := table.to_numpy()).dtype == float:
        return list(block.T)
    exact = set(table.columns) if table.columns.is_unique else set()
    columns = []
    for name in names:
        # A column that is another name's exact spelling is never borrowed.
        others = (label for label in table.columns if label == name or str(label).strip() not in set(names) - {name})
        label = name if name in exact else find_column(others, name)
        if label is None:
            raise InputError(f"no column {name!r}; the table has {', '.join(map(str, table.columns[:40]))}")
        column = table[label]
        try:
            columns.append(column.to_numpy(float) if column.dtype == float else column.to_numpy(float, na_value=np.nan))
        except (TypeError, ValueError):
            row = int(np.argmax(pd.to_numeric(column, errors="coerce").isna() & column.notna()))
            raise InputError(f"column {name!r}, row {row + 1}: {column.iloc[row]!r} is not a number") from None
    return columns


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")


def _require_number(name: str, value: object) -> None:
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not {value!r}")


@dataclass(frozen=True)
class Input:
    """A range, uniform on its scale. One of zero width is held fixed."""

    low: float
    high: float
    scale: Literal["linear", "log"] = "linear"
    _: KW_ONLY
    integer: bool = False

    def __post_init__(self) -> None:
        _require_number("low", self.low)
        _require_number("high", self.high)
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
        """Off (0) or on (1)."""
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


@dataclass(frozen=True)
class Target:
    """An observation: a value, or with `upper` the interval from `value` to `upper` (see `between`)."""

    value: float
    sd: float = 0.0
    discrepancy_sd: float = 0.0
    _: KW_ONLY
    from_wave: int = 1
    upper: float | None = None

    def __post_init__(self) -> None:
        for name in ("low", "high", "sd", "discrepancy_sd"):
            _require_number("value" if name == "low" and self.upper is None else name, getattr(self, name))
        require_count("from_wave", self.from_wave)

    @classmethod
    def between(
        cls, low: float, high: float, *, sd: float = 0.0, discrepancy_sd: float = 0.0, from_wave: int = 1
    ) -> "Target":
        """Any output from `low` to `high` matches. One end may be infinite."""
        return cls(low, sd, discrepancy_sd, from_wave=from_wave, upper=high)

    @property
    def low(self) -> float:
        return self.value

    @property
    def high(self) -> float:
        return self.value if self.upper is None else self.upper

    @property
    def variance(self) -> float:
        """Observation plus discrepancy."""
        return self.sd**2 + self.discrepancy_sd**2

    def nearest(self, outputs: Array) -> Array:
        """The matching value nearest to each output."""
        return np.clip(outputs, self.low, self.high)

    def distance(self, outputs: Array) -> Array:
        return np.abs(outputs - self.nearest(outputs))

    @property
    def floored_variance(self) -> float:
        """Keeps implausibility finite and ordered when an exact emulator meets an exact target."""
        return max(self.variance, 1e-200)

    def implausibility(self, mean: Array, variance: Array | float) -> Array:
        """I = distance / sqrt(emulator + observation + discrepancy variance)."""
        return self.distance(mean) / np.sqrt(variance + self.floored_variance)

    def check(self, name: str) -> None:
        """Called by `Problem`, which knows the name to put in the message."""
        if self.upper is None and not math.isfinite(self.value):
            raise InputError(f"target {name!r}: the observation is {self.value}; it must be a finite number")
        if not self.low <= self.high or not (math.isfinite(self.low) or math.isfinite(self.high)):
            raise InputError(f"target {name!r}: needs low <= high and a finite end, not {self.low} to {self.high}")
        for key, sd in (("sd", self.sd), ("discrepancy_sd", self.discrepancy_sd)):
            if not 0 <= sd < math.inf:
                raise InputError(f"target {name!r}: {key} is {sd}; it must be finite and not negative")


def _check_members(what: str, members: object, kind: type, limit: int) -> None:
    if not isinstance(members, Mapping) or not members:
        raise InputError(f"{what}s must be a dict from names to hm.{kind.__name__}, with at least one entry")
    if len(members) > limit:
        raise InputError(f"{len(members):,} {what}s is past the limit of {limit:,}")
    for name, member in members.items():
        if not isinstance(member, kind):
            raise InputError(f"{what} {name!r} must be an hm.{kind.__name__}, not {member!r}")


def _check_names(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"the name {name!r} must be text, and not empty")
        if name in RESERVED_NAMES:
            raise InputError(f"the name {name!r} is kept for a column of the results; choose another")
        if name.strip() in seen:
            raise InputError(f"the name {name!r} is used twice among the inputs and outputs")
        seen.add(name.strip())


class Space:
    """Named inputs, and the cube over those that vary. Cube arrays have a row for each point."""

    def __init__(self, inputs: Mapping[str, Input]) -> None:
        _check_members("input", inputs, Input, MAX_INPUTS)
        self.inputs = dict(inputs)
        self.free = {name: limits for name, limits in inputs.items() if limits.low < limits.high}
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
        """One block of a large table, converted without copying the rest."""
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
        """Move integer inputs to the values that the simulator would be given."""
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


@dataclass(frozen=True)
class Problem:
    """What to calibrate. `forecasts` names outputs that have no target but are emulated too."""

    inputs: Mapping[str, Input]
    targets: Mapping[str, Target]
    simulator: Any = None
    _: KW_ONLY
    forecasts: Sequence[str] = ()
    space: Space = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", Space(self.inputs))
        _check_members("target", self.targets, Target, MAX_OUTPUTS)
        if isinstance(self.forecasts, str):
            raise InputError(f"forecasts must be a list of names, such as [{self.forecasts!r}]")
        if len(self.outputs) > MAX_OUTPUTS:
            raise InputError(f"{len(self.outputs):,} outputs is past the limit of {MAX_OUTPUTS:,}")
        _check_names([*self.inputs, *self.outputs])
        for name, target in self.targets.items():
            target.check(name)

    @property
    def outputs(self) -> list[str]:
        return [*self.targets, *self.forecasts]

    def targets_at(self, wave: int) -> dict[str, Target]:
        return {name: target for name, target in self.targets.items() if target.from_wave <= wave}
