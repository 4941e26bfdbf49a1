"""A calibration problem: inputs, targets and a simulator."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any

from hmstudy.errors import InputError
from hmstudy.problem.checks import MAX_OUTPUTS, frozen_members
from hmstudy.problem.inputs import Input, Space
from hmstudy.problem.targets import Target

# Columns that stand beside the user's own in the tables of runs and samples.
RESERVED_NAMES = (
    *("problem", "condition", "branch", "replicate", "wave"),
    *("run", "run_seed", "status", "failure", "held_back", "implausibility", "nroy"),
)


@dataclass(frozen=True)
class Problem:
    """The inputs to calibrate, the targets to match and the simulator. A problem cannot be changed once it is made.

    `simulator` is a function, an `hm.Command` or an `hm.Database`, or None if the runs are made elsewhere.
    `forecasts` names outputs that have no target but are emulated too.
    """

    inputs: Mapping[str, Input]
    targets: Mapping[str, Target]
    simulator: Any = None
    _: KW_ONLY
    forecasts: Sequence[str] = ()
    space: Space = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "space", Space(self.inputs))
        object.__setattr__(self, "inputs", self.space.inputs)
        object.__setattr__(self, "targets", frozen_members("target", self.targets, Target, MAX_OUTPUTS))
        object.__setattr__(self, "forecasts", _forecast_names(self.forecasts))
        if len(self.outputs) > MAX_OUTPUTS:
            raise InputError(f"{len(self.outputs):,} outputs is past the limit of {MAX_OUTPUTS:,}")
        _check_names([*self.inputs, *self.outputs])
        for name, target in self.targets.items():
            target.check(name)

    @property
    def outputs(self) -> list[str]:
        """The names of the targets, and then of the forecasts."""
        return [*self.targets, *self.forecasts]

    @cached_property
    def without_simulator(self) -> "Problem":
        return self if self.simulator is None else replace(self, simulator=None)

    def targets_at(self, wave: int) -> dict[str, Target]:
        """Return the targets that are in use at a wave."""
        return {name: target for name, target in self.targets.items() if target.from_wave <= wave}


def _forecast_names(forecasts: Iterable[str]) -> tuple[str, ...]:
    if isinstance(forecasts, Mapping):
        raise InputError(
            f"forecasts must be a list of names, such as {list(forecasts)[:3]}. "
            "A forecast has no observation or errors; an output that has them belongs in targets"
        )
    if isinstance(forecasts, str) or not isinstance(forecasts, Iterable):
        raise InputError(f"forecasts must be a list of names, such as [{forecasts!r}]")
    return tuple(forecasts)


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
