"""Cheap models that stand beside the simulator."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.problem.checks import require_positive

APPROXIMATION = "approximation"
"""The column that names the approximation which made a run. It is blank for the simulator's own."""
MAX_APPROXIMATIONS = 8


@with_explanations
@dataclass(frozen=True)
class Approximation:
    """A cheaper model with the simulator's inputs and outputs, such as the same model on a coarse grid.

    `simulator` is a function or an `hm.Command`, or None if its runs are only added from files. `cost` is that of one
    run, where the simulator's is 1. The match learns how the two differ, and judges only the simulator.
    """

    simulator: Any = None
    _: KW_ONLY
    cost: float

    def __post_init__(self) -> None:
        require_positive("an approximation's cost", self.cost)
        if self.cost >= 1:
            raise InputError(f"an approximation's cost is a share of the simulator's, so under 1, not {self.cost}")
