"""A calibration problem: inputs, targets and a simulator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.problem.approximations import APPROXIMATION, MAX_APPROXIMATIONS, Approximation
from hmstudy.problem.cells import as_column, has_array
from hmstudy.problem.checks import MAX_OUTPUTS, Array, FrozenDict, frozen_members, require_number, require_positive
from hmstudy.problem.fields import Field
from hmstudy.problem.inputs import Input
from hmstudy.problem.layouts import Layout
from hmstudy.problem.outputs import Output
from hmstudy.problem.priors import priors_of
from hmstudy.problem.space import Space
from hmstudy.problem.targets import Target

# Columns that stand beside the user's own in the tables of runs and samples.
RESERVED_NAMES = (
    *("problem", "condition", "branch", "replicate", "wave"),
    *("run", "run_seed", "status", "failure", "held_back", "implausibility", "nroy"),
)
GIVEN = " (given)"
"""Marks a further column whose own name is taken."""


@with_explanations
@dataclass(frozen=True)
class Problem:
    """The inputs to calibrate, the targets to match, and the simulator.

    A problem cannot be changed once it is made. Make another, as with `dataclasses.replace`, and give that to
    `HistoryMatch.revise`. `truth`, `priors` and `candidates` change no wave.

    Args:
        inputs: The `hm.Input` of each input, by name.
        targets: The `hm.Target` or `hm.Field` of each observed output, by name.
        simulator: A function, an `hm.Function`, an `hm.Command`, an `hm.Database` or your own `hm.Simulator`. A
            function takes a DataFrame of inputs and returns the outputs' columns by name, or takes one run's inputs by
            keyword. Leave this out if the runs are made elsewhere.
        forecasts: The names of outputs that have no target but are emulated too.
        missing: Values that mean "no output", such as `[-9999]`. Every other finite value is data.
        declared: An `hm.Output` for any single number of which more is known, by name.
        deterministic: Whether running an input again is known to give the same outputs. The default is false.
        constraints: Conditions that every point must meet, such as `["a + b < 1"]`. They are parsed, and never
            executed.
        crashes_rule_out: Whether inputs at which the simulator fails are ruled out. The default is false.
        approximations: The `hm.Approximation` of each cheaper model, by name. There may be eight.
        truth: The simulator without its noise, called in the same way, to score a study. It must be cheap, as it is
            called at up to three million points.
        priors: A frozen SciPy distribution for any input, or a dict of weights for a choice, for `hm.posterior`.
        candidates: The sd with which each of some outputs could be observed, for `hm.rank_observations` and the report.
        spans: The wider ranges that a revised match's emulators cover. `HistoryMatch.revise` sets this, so leave it
            out.

    Raises:
        InputError: If a name is reserved or used twice, a target cannot be used, or no input meets the constraints.

    Example:
        >>> import hmstudy as hm
        >>> problem = hm.Problem(
        ...     inputs={"a": hm.Input(0, 1), "b": hm.Input(0, 1)},
        ...     targets={"now": hm.Target(0.5, sd=0.02)},
        ...     simulator=lambda runs: {"now": runs["a"] + runs["b"], "later": runs["a"] * runs["b"]},
        ...     forecasts=["later"],
        ...     constraints=["a < b"],
        ... )
        >>> problem.outputs
        ['now', 'later']
    """

    inputs: Mapping[str, Input]
    targets: Mapping[str, Target | Field]
    simulator: Any = None
    _: KW_ONLY
    forecasts: Sequence[str] = ()
    missing: Sequence[float] = ()
    declared: Mapping[str, Output] = field(default_factory=dict)
    deterministic: bool = False
    constraints: Sequence[str] = ()
    crashes_rule_out: bool = False
    approximations: Mapping[str, Approximation] = field(default_factory=dict)
    truth: Any = None
    priors: Mapping[str, Any] = field(default_factory=dict)
    candidates: Mapping[str, float] = field(default_factory=dict)
    spans: Mapping[str, Input] = field(default_factory=dict, repr=False, compare=False)
    space: Space = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", Space(self.inputs, self.constraints, self.spans))
        object.__setattr__(self, "inputs", self.space.inputs)
        object.__setattr__(self, "constraints", self.space.constraints)
        if self.constraints:
            self.space.feasible.share  # noqa: B018  It raises InputError if they cannot be met.
        object.__setattr__(self, "targets", frozen_members("target", self.targets, MAX_OUTPUTS, Target, Field))
        object.__setattr__(self, "forecasts", _forecast_names(self.forecasts))
        if len(self.outputs) > MAX_OUTPUTS:
            raise InputError(f"{len(self.outputs):,} outputs is past the limit of {MAX_OUTPUTS:,}")
        _check_names([*self.inputs, *self.outputs])
        for name, target in self.numbers.items():
            target.check(name)
        for flag in ("deterministic", "crashes_rule_out"):
            if not isinstance(getattr(self, flag), bool):
                raise InputError(f"{flag} must be True or False, not {getattr(self, flag)!r}")
        object.__setattr__(self, "missing", _missing_values(self.missing))
        for name, observed in self.fields.items() if self.missing else ():
            if self._is_missing(observed.values).any():
                raise InputError(f"the observations of {name!r} hold a value that is `missing`; use NaN for a gap")
        declared = frozen_members("declaration", self.declared, MAX_OUTPUTS, Output) if self.declared else FrozenDict()
        object.__setattr__(self, "declared", declared)
        for name, output in self.declared.items():
            self._check_declared(name, output)
        if not (self.truth is None or callable(self.truth) or hasattr(self.truth, "shipped")):
            raise InputError(f"truth must be a function like the simulator, not {self.truth!r}")
        object.__setattr__(self, "approximations", self._checked_approximations())
        object.__setattr__(self, "priors", priors_of(self.priors, self.inputs))
        object.__setattr__(self, "candidates", candidates_of(self.candidates))

    def _checked_approximations(self) -> FrozenDict[Approximation]:
        if not self.approximations:
            return FrozenDict()
        approximations = frozen_members("approximation", self.approximations, MAX_APPROXIMATIONS, Approximation)
        if APPROXIMATION in (*self.inputs, *self.outputs):
            raise InputError(f"the name {APPROXIMATION!r} is kept for a column of the results; choose another")
        if not all(isinstance(name, str) and name.strip() == name != "" for name in approximations):
            raise InputError(
                f"each approximation's name must be text, with no space at its ends: {list(approximations)}"
            )
        return approximations

    def _check_declared(self, name: str, output: Output) -> None:
        if name not in self.outputs:
            raise InputError(f"{name!r} is declared, but the targets and forecasts are {', '.join(self.outputs[:20])}")
        if name in self.fields:
            raise InputError(f"{name!r} is a field, and only single numbers can be declared")
        if self.deterministic and output.noise_sd:
            raise InputError(f"the simulator is said to be deterministic, but {name!r} has a noise_sd")

    def known_of(self, output: str) -> Output:
        """Return what is declared of `output`, as an `hm.Output`. A deterministic simulator has no noise."""
        declared = self.declared.get(output, Output())
        return replace(declared, noise_sd=0.0) if self.deterministic else declared

    def without_missing(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        """Return `columns` of runs with NaN for each `missing` output, whose value moves to a further column."""
        columns = dict(columns)
        for name in [name for name in self.outputs if name in columns] if self.missing else ():
            if has_array(columns[name]).any():
                columns[name] = as_column(
                    np.where(self._is_missing(cell), np.nan, cell) if np.ndim(cell) else cell for cell in columns[name]
                )
            elif (absent := self._is_missing(values := np.asarray(columns[name], float))).any():
                columns[name], columns[name + GIVEN] = (
                    np.where(absent, np.nan, values),
                    np.where(absent, values, np.nan),
                )
        return columns

    def _is_missing(self, values: Array) -> Array:
        # A fill value has often been through single precision.
        return np.logical_or.reduce([np.isclose(values, each, rtol=2e-7, atol=0) for each in self.missing])

    def has_value(self, output: str, column: Any) -> Array:
        """Return whether each entry in a `column` of `output` is usable. A field needs every observed cell."""
        if not (arrays := has_array(column)).any():
            return np.isfinite(np.asarray(column, float)) & (output not in self.fields)
        target, cells = self.fields.get(output), (cell for cell, kept in zip(column, arrays, strict=True) if kept)
        arrays[arrays] = [
            np.isfinite(target.sampled(cell.reshape(1, -1))).all() if target else np.isfinite(cell).any()
            for cell in cells
        ]
        return arrays

    @cached_property
    def numbers(self) -> dict[str, Target]:
        """The targets that are single numbers, by name."""
        return {name: target for name, target in self.targets.items() if isinstance(target, Target)}

    @cached_property
    def fields(self) -> dict[str, Field]:
        """The targets that are series or maps, by name."""
        return {name: target for name, target in self.targets.items() if isinstance(target, Field)}

    @property
    def layouts(self) -> dict[str, Layout | None]:
        """How each output that may be an array is laid out. That of a forecast is not known."""
        return {name: target.layout for name, target in self.fields.items()} | dict.fromkeys(self.forecasts)

    @property
    def tests(self) -> int:
        """The number of implausibilities that a rule joins. All the fields together give one."""
        return len(self.numbers) + bool(self.fields)

    @property
    def outputs(self) -> list[str]:
        """The names of the targets, and then of the forecasts."""
        return [*self.targets, *self.forecasts]

    @cached_property
    def without_simulator(self) -> "Problem":
        """The same problem with no code, so without its simulator, its truth and its approximations' simulators."""
        if self.simulator is None and self.truth is None and not self.approximations:
            return self
        costs = {name: replace(each, simulator=None) for name, each in self.approximations.items()}
        return replace(self, simulator=None, truth=None, approximations=costs)

    def run_by(self, approximation: str) -> "Problem":
        """Return the problem with the `approximation` of this name in place of its simulator."""
        return replace(self, simulator=self.approximations[approximation].simulator, approximations={})

    def targets_at(self, wave: int) -> dict[str, Any]:
        """Return the targets that are in use at the `wave` of this number, by name."""
        return {name: target for name, target in self.targets.items() if target.from_wave <= wave}


def candidates_of(given: Any) -> FrozenDict[float]:
    """Check a user's dict of the observations that could be made."""
    if not isinstance(given, Mapping) or not all(isinstance(name, str) for name in given):
        raise InputError(
            f"candidates must be a dict from the names of outputs to the sds of observing them, not {given!r}"
        )
    for name, sd in given.items():
        require_positive(f"the sd of the candidate {name!r}", sd)
    return FrozenDict(given)


def _forecast_names(forecasts: Iterable[str]) -> tuple[str, ...]:
    if isinstance(forecasts, Mapping):
        raise InputError(
            f"forecasts must be a list of names, such as {list(forecasts)[:3]}. "
            "A forecast has no observation or errors; an output that has them belongs in targets"
        )
    if isinstance(forecasts, str) or not isinstance(forecasts, Iterable):
        raise InputError(f"forecasts must be a list of names, such as [{forecasts!r}]")
    return tuple(forecasts)


def _missing_values(values: Any) -> tuple[float, ...]:
    listed = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
    for value in listed:
        require_number("each value of missing", value)
    return tuple(sorted({float(value) for value in listed if np.isfinite(value)}))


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
