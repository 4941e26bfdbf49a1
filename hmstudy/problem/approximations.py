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

    The default strategy runs it many times, learns how the simulator differs from it, and judges only the simulator.

    Args:
        simulator: A function or an `hm.Command`. Leave it out if the model's runs are only added from files.
        cost: The cost of one run, where the simulator's is 1. It must be above 0 and below 1.

    Example:
        >>> import hmstudy as hm
        >>> coarse = hm.Approximation(lambda runs: runs["a"] ** 2 + 0.1 * runs["a"], cost=0.05)
        >>> inputs, targets = {"a": hm.Input(0, 1)}, {"y": hm.Target(0.5, sd=0.02)}
        >>> problem = hm.Problem(inputs, targets, lambda runs: runs["a"] ** 2, approximations={"coarse": coarse})
        >>> design = hm.HistoryMatch(problem, seed=1).propose(8)  # A budget of eight runs of the simulator.
        >>> len(design) > 8
        True
    """

    simulator: Any = None
    _: KW_ONLY
    cost: float

    def __post_init__(self) -> None:
        require_positive("an approximation's cost", self.cost)
        if self.cost >= 1:
            raise InputError(f"an approximation's cost is a share of the simulator's, so under 1, not {self.cost}")
