"""The default emulator of an output whose runs go one of two ways, such as an outbreak or none."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.special import expit

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.chances import Chances
from hmstudy.emulators.gp.process import arrays_under
from hmstudy.emulators.protocol import Emulator, State, Summary
from hmstudy.problem import Array, Limits, Prediction, Scale, Target
from hmstudy.problem.scale import REACH
from hmstudy.seeds import Seed


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TwoModes(Emulator):
    """A mixture of an emulator of the lower runs and one of the upper. `latent` gives its mean and variance."""

    lower: Average
    upper: Average
    upper_chance: Chances
    kind = "adaptive"
    scale = Scale()

    def __post_init__(self) -> None:
        bounds = self.lower.bounds_declared[0], self.upper.bounds_declared[1]
        vars(self).update(space=self.lower.space, output=self.lower.output, limits=Limits(bounds))
        vars(self)["notes"] = (f"{self.output} has two modes, and is emulated in each apart.", *self.upper.notes)

    @property
    def modes(self) -> tuple[Average, Average]:
        return self.lower, self.upper

    def chances(self, cube: Array, target: Target | None = None) -> Array:
        upper = self.upper_chance(cube)
        chances = np.array([1 - upper, upper])
        # A mode's tail does not reach a target that lies among the other's runs, and far beyond its own.
        if target is not None:
            for row, mode in enumerate(self.modes):
                reach = REACH * (np.ptp(mode.runs[1]) + target.variance**0.5)
                chances[row] *= mode is self.nearest_mode(target) or target.distance(mode.runs[1]).min() < reach
        return chances

    def nearest_mode(self, target: Target) -> Average:
        return min(self.modes, key=lambda mode: target.distance(mode.runs[1]).min())

    def latent(self, cube: Array) -> Array:
        chances, parts = self.chances(cube), []
        for mode in self.modes:
            mean, own, noise = mode.latent(cube)
            mean, variance = Prediction(mode.scale, mean, own + noise, mode.limits).moments()
            parts.append([mean, *(variance * [own, noise] / (own + noise + 1e-300))])
        mixed = np.sum(chances[:, None] * parts, axis=0)
        between = chances.prod(axis=0) * (parts[1][0] - parts[0][0]) ** 2
        unsure = np.minimum(chances.prod(axis=0) * self.upper_chance.log_odds(cube)[1], 1)
        return mixed + between * [0 * unsure, unsure, 1 - unsure]

    def prediction(self, cube: Array) -> Prediction:
        mean, own, noise = self.latent(cube)
        return Prediction(self.scale, mean, own + noise)

    def draws(self, cube: Array, rng: np.random.Generator) -> Array:
        upper = rng.random(len(cube)) < self.upper_chance(cube)
        return np.where(upper, self.upper.draws(cube, rng), self.lower.draws(cube, rng))

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        lower, upper = (mode.realisations(count, seed.child(number)) for number, mode in enumerate(self.modes))
        shifts = seed.child("chance").rng().standard_normal(count)

        def surfaces(cube: Array) -> Array:
            mean, variance = self.upper_chance.log_odds(cube)
            chance = expit(mean[:, None] + np.sqrt(variance)[:, None] * shifts)
            return (1 - chance) * lower(cube) + chance * upper(cube)

        return surfaces

    def left_out(self) -> tuple[Array, Prediction]:
        """Return each mode's own checks, one after the other."""
        parts = []
        for values, (scale, mean, variance, _) in (mode.left_out() for mode in self.modes):
            parts.append([scale.back(values), scale.back(mean), variance * scale.chord(values, mean) ** 2])
        values, mean, variance = np.hstack(parts)
        return values, Prediction(self.scale, mean, variance)

    @property
    def correlated_runs(self) -> int:
        return sum(mode.correlated_runs for mode in self.modes) + len(self.upper_chance.points)

    @property
    def noise_is_measured(self) -> bool:
        return True

    @property
    def unseen_share(self) -> float:
        return self.upper.unseen_share

    def relevance(self) -> Array:
        return np.maximum(*(mode.relevance() for mode in self.modes))

    def summary(self) -> Summary:
        lower, upper = (mode.summary() for mode in self.modes)
        return replace(upper, training_runs=lower.training_runs + upper.training_runs)

    def __repr__(self) -> str:
        return f"<Emulator of {self.output!r}: {self.kind}, {self.summary().training_runs} runs, two modes>"

    def state(self) -> State:
        meta, arrays = {}, {f"chance.{each.name}": getattr(self.upper_chance, each.name) for each in fields(Chances)}
        for name, mode in zip(("lower", "upper"), self.modes, strict=True):
            meta[name], inner = mode.state()
            arrays |= {f"{name}.{key}": value for key, value in inner.items()}
        return meta, arrays

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, Array]) -> "TwoModes":
        lower, upper = (Average.from_state(meta[name], arrays_under(arrays, name)) for name in ("lower", "upper"))
        return cls(lower=lower, upper=upper, upper_chance=Chances(**arrays_under(arrays, "chance")))
