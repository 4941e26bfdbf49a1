"""The built-in problems by name, each with its noise-free truth kept apart from its simulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.examples.formulas import PAPER, Formula
from hmstudy.examples.suite import HELD_OUT, TUNED
from hmstudy.problem import Array, Problem

_FORMULAS = PAPER | TUNED | HELD_OUT
RESERVOIR = "ic_fault_like"
BUILT_IN = (*_FORMULAS, RESERVOIR)


@dataclass(frozen=True)
class Noisy:
    """A simulator made of a built-in formula plus normal noise. A strategy sees this, and never the formula."""

    name: str
    sd: float

    def __call__(self, points: pd.DataFrame, seed: Array | None = None) -> pd.DataFrame:
        outputs = pd.DataFrame(_FORMULAS[self.name](points), index=points.index)
        if not self.sd:
            return outputs
        if seed is None:
            return outputs + np.random.default_rng().normal(0, self.sd, outputs.shape)
        noise = [np.random.default_rng(run_seed).normal(0, self.sd, outputs.shape[1]) for run_seed in seed]
        return outputs + np.reshape(noise, outputs.shape)


@dataclass(frozen=True, eq=False)
class BuiltIn:
    """A built-in problem, with what is known of its truth and any published results."""

    name: str
    problem: Problem
    truth: Callable[[pd.DataFrame], Mapping[str, Array]] | None
    """The noise-free simulator, or None if it is too slow to sample. A database of its runs then serves instead."""
    noise_sd: dict[str, float]
    runs_per_wave: int
    published: Mapping[str, float] | None = None


@cache
def builtin(name: str, noise: float = 1.0) -> BuiltIn:
    """Return the built-in problem of this name, with its simulator's noise multiplied by `noise`."""
    if name == RESERVOIR:
        from hmstudy.simulators import reservoir

        problem = reservoir.problem()
        return BuiltIn(name, problem, None, dict.fromkeys(problem.targets, 0.0), 60)
    if name not in _FORMULAS:
        raise InputError(f"unknown problem {name!r}; the built-in ones are {', '.join(BUILT_IN)}")
    formula: Formula = _FORMULAS[name]
    sd = noise * formula.noise_sd
    problem = Problem(formula.inputs, formula.targets, Noisy(name, sd))
    return BuiltIn(name, problem, formula, dict.fromkeys(formula.targets, sd), formula.runs_per_wave, formula.published)


def builtin_problem(name: str) -> Problem:
    """Return one of the built-in problems, with its simulator.

    Args:
        name: The paper's problems are `"f1"`, `"f2"`, `"f3"` and `"borehole"`, and `"ic_fault_like"` is an oil
            reservoir. The rest are test functions: `"kink"`, `"regime"`, `"jump"`, `"magnitudes"`, `"few_active"`,
            `"peak"`, `"noisy"`, `"ishigami"`, `"outbreak"`, `"two_parts"`, `"many_targets"`, `"limiting"`, `"bubble"`,
            `"piston"` and `"noisy_growth"`.

    Returns:
        An `hm.Problem`.

    Raises:
        InputError: If there is no problem of that name.

    Example:
        >>> import hmstudy as hm
        >>> len(hm.builtin_problem("borehole").inputs)
        8
    """
    return builtin(name).problem
