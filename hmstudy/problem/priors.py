"""What is believed of an input before the observations. Only the posterior uses it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from hmstudy.errors import InputError
from hmstudy.problem.checks import Array, FrozenDict
from hmstudy.problem.inputs import Input


@dataclass(frozen=True)
class InputPrior:
    """One of SciPy's distributions by its name and arguments or, with no name, a weight for each choice."""

    distribution: str
    arguments: Mapping[str, float]

    @classmethod
    def of(cls, given: Any, name: str, limits: Input) -> "InputPrior":
        """Read a frozen SciPy distribution, or a dict of weights, and check it against the input's range."""
        prior = given if isinstance(given, InputPrior) else cls._read(given, name)
        if not all(isinstance(each, Real) for each in prior.arguments.values()):
            raise InputError(f"the prior of {name!r} must have single numbers as its arguments")
        if bool(prior.distribution) == bool(limits.choices):
            wanted = "a dict with a weight for each choice" if limits.choices else "a distribution"
            raise InputError(f"the prior of {name!r} must be {wanted}")
        if limits.choices:
            if set(prior.arguments) != set(limits.choices) or not min(prior.arguments.values()) >= 0:
                raise InputError(f"the prior of {name!r} needs a weight, 0 or more, for each of {list(limits.choices)}")
            mass = sum(prior.arguments.values())
        else:
            mass = prior._mass_within(name, limits)
        if not 0 < mass < np.inf:
            raise InputError(f"the prior of {name!r} gives no weight to its range, {limits}")
        return prior

    @classmethod
    def _read(cls, given: Any, name: str) -> "InputPrior":
        if isinstance(given, Mapping):
            return cls("", dict(given))
        if not hasattr(family := getattr(given, "dist", None), "shapes"):
            raise InputError(
                f"the prior of {name!r} must be a distribution such as scipy.stats.norm(0, 1), not {given!r}"
            )
        keys = [*(family.shapes or "").replace(",", " ").split(), "loc", "scale"]  # type: ignore[union-attr]
        return cls(family.name, dict(zip(keys, given.args, strict=False)) | given.kwds)  # type: ignore[union-attr]

    @cached_property
    def _frozen(self) -> Any:
        from scipy import stats  # slow to import, and seldom wanted

        if not isinstance(family := getattr(stats, self.distribution, None), stats.rv_continuous | stats.rv_discrete):
            raise TypeError("scipy.stats has no such distribution")
        return family(**self.arguments)

    def _mass_within(self, name: str, limits: Input) -> float:
        try:
            if np.isnan(self._frozen.support()).any():
                raise TypeError("its arguments are out of range")
        except TypeError as error:
            cause = str(error).removeprefix("_parse_args() ")
            raise InputError(f"the prior of {name!r}, {self}, cannot be used: {cause}") from None
        if hasattr(self._frozen.dist, "pmf") and not limits.integer:
            raise InputError(f"the prior of {name!r} is for whole numbers, and the input is continuous")
        slack = limits.integer / 2
        return 1.0 if limits.low == limits.high else self._between(limits.low - slack, limits.high + slack)

    def _between(self, low: Any, high: Any) -> Any:
        # Each form keeps its digits in one tail.
        return np.maximum(self._frozen.cdf(high) - self._frozen.cdf(low), self._frozen.sf(low) - self._frozen.sf(high))

    def log_density(self, axis: Input, coordinates: Array) -> Array:
        """Return the log density along an axis of the cube, up to a constant."""
        values = axis.from_cube(coordinates)
        with np.errstate(divide="ignore"):
            if axis.choices:
                return np.log([self.arguments.get(choice, 0) for choice in axis.choices])[values]
            if axis.integer:
                width = axis.to_cube(values + 0.5) - axis.to_cube(values - 0.5)
                return np.log(self._between(values - 0.5, values + 0.5) / width)
        return self._frozen.logpdf(values) + (np.log(values) if axis.scale == "log" else 0)

    def __str__(self) -> str:
        listed = ", ".join(f"{key} = {value:.6g}" for key, value in self.arguments.items())
        return f"{self.distribution}({listed})" if self.distribution else listed


def priors_of(given: Any, inputs: Mapping[str, Input]) -> FrozenDict[InputPrior]:
    """Check a user's dict of priors against the inputs."""
    if not isinstance(given, Mapping):
        raise InputError(f"priors must be a dict from the names of inputs to distributions, not {given!r}")
    if unknown := [name for name in given if name not in inputs]:
        raise InputError(f"{unknown[0]!r} has a prior, but the inputs are {', '.join(list(inputs)[:20])}")
    return FrozenDict({name: InputPrior.of(each, name, inputs[name]) for name, each in given.items()})
