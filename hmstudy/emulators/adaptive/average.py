"""The default emulator: a weighted average of Gaussian processes, whose forms the runs cannot tell apart."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hmstudy.emulators.adaptive.blind_spots import BlindSpots
from hmstudy.emulators.adaptive.edges import Edges
from hmstudy.emulators.adaptive.far_runs import FarRuns
from hmstudy.emulators.adaptive.mixing import Mixture
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.process import ANCHORS, GaussianProcess, arrays_under, numbered_states, with_variance
from hmstudy.emulators.protocol import Emulator, State, Summary
from hmstudy.problem import Array, Limits, Prediction
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Average(Emulator):
    """An emulator with the mean and variance of a mixture of its `members`, on the scale of the first.

    Where the members disagree its variance is large, however sure each of them is.
    """

    members: tuple[GaussianProcess, ...]
    weights: tuple[float, ...] = (1.0,)
    narrowing: float = 1.0
    """The factor on the mixture's variance at which its errors fill its error bars."""
    bounds_declared: tuple[float, float] = Limits().bounds
    whole: bool = False
    """Whether the output is a count, so that a draw of it is rounded."""
    noise_declared: float | None = None
    """The noise variance, if the user has stated it or identical repeats have shown it to be 0."""
    blind_spots: BlindSpots | None = None
    possible: tuple[float, float] = (0.0, 0.0)
    """Outputs that cannot be ruled out in a blind spot: those that match the target, or else the usual ones."""
    far_runs: FarRuns | None = None
    edges: Edges | None = None
    last_shortfall: float = 1.0
    """The factor, at least 1, by which the variance of the last wave's emulator fell short on this wave's runs."""
    notes: tuple[str, ...] = ()
    kind = "adaptive"

    def __post_init__(self) -> None:
        lead, outputs = self.members[0], self.members[0].scale.back(self.members[0].training.values)
        seen = None if all(each.scale.linear for each in self.members) else (outputs.min(), outputs.max())
        vars(self).update(
            space=lead.space, output=lead.output, scale=lead.scale, limits=Limits(self.bounds_declared, seen)
        )

    @property
    def lead(self) -> GaussianProcess:
        """The member that predicts best alone, whose scale the average is on."""
        return self.members[0]

    @cached_property
    def _mixture(self) -> Mixture:
        return Mixture(
            [member.scale for member in self.members], self.weights, self.lead.training.values, self.narrowing
        )

    def latent(self, cube: Array) -> Array:
        latent = self._mixture.moments([member.latent(cube) for member in self.members])
        if self.noise_declared is not None:  # The rest of the nugget is what the fit missed.
            latent[1] += np.maximum(latent[2] - self.noise_declared, 0)
            latent[2] = self.noise_declared
        if self.far_runs:
            latent[1] += self.far_runs.variance(cube, latent[0], self.scale, self.runs[0])
        if self.edges:
            np.maximum(latent[1], self.edges.variance(self.lead, cube, latent[0]), out=latent[1])
        if self.blind_spots:
            latent[1] += self._blind_variance(cube, latent[0])
        return latent

    def _blind_variance(self, cube: Array, mean: Array) -> Array:
        assert self.blind_spots
        values, way = self.lead.training.values, mean - np.clip(mean, *self.scale.forward(np.array(self.possible)))
        # An output that has never varied says nothing of any other place.
        return (values.var() + (way / 2) ** 2) * (self.blind_spots.excess(cube) if np.ptp(values) else 1)

    @one_thread
    def mean(self, cube: Array) -> Array:
        if len(self.members) > 1 or self.limits.bounds != Limits().bounds:
            return super().mean(cube)
        mean, (least, most) = self.lead.mean(cube), self.limits.seen or Limits().bounds
        far = (mean < least) | (mean > most)
        mean[far] = super().mean(cube[far])
        return mean

    def draws(self, cube: Array, rng: np.random.Generator) -> Array:
        draws = super().draws(cube, rng)
        return np.rint(draws) if self.whole else draws

    def left_out(self) -> tuple[Array, Prediction]:
        moments = self._mixture.moments([np.array(member.left_out()[1][1:3]) for member in self.members])
        return self.lead.training.values, Prediction(self.scale, *moments)

    def single_runs(self) -> tuple[Array, Array, float] | None:
        if self.lead.training.replicates:
            return None
        noise = self.lead.posterior.nugget_variance if self.noise_declared is None else self.noise_declared
        (cube, outputs), far = self.runs, self.far_runs
        return (np.vstack([cube, far.cube]), np.append(outputs, far.outputs), noise) if far else (cube, outputs, noise)

    @cached_property
    def runs(self) -> tuple[Array, Array]:
        """The points that the members were fitted to, a row each, and their outputs."""
        return self.lead.training.points[: self.space.dimension].T, self.scale.back(self.lead.training.values)

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        counts = np.diff(np.rint(np.cumsum([0, *self.weights]) * count)).astype(int)
        surfaces = [
            member.realisations(some, seed.child(number))
            for number, (member, some) in enumerate(zip(self.members, counts.tolist(), strict=True))
            if some
        ]
        if self.blind_spots:
            rng = seed.child("blind").rng()
            blind = self.blind_spots.posterior.errors(self.space.uniform(ANCHORS, rng).T, count, rng)

        def draws(cube: Array) -> Array:
            outputs = np.hstack([surface(cube) for surface in surfaces]).T
            if self.limits == Limits() and not self.blind_spots:
                return outputs.T
            prediction = self.prediction(cube)
            if self.blind_spots:
                unseen = with_variance(blind(cube.T), self._blind_variance(cube, prediction.mean))
                outputs = self.scale.back(self.scale.forward(outputs) + unseen)
            return prediction.within_limits(outputs).T

        return one_thread(draws)

    @property
    def bounds(self) -> Any:
        plain = len(self.members) == 1 and not (self.blind_spots or self.far_runs or self.edges or self.noise_declared)
        return self.lead.bounds if plain else None

    @cached_property
    def unseen_share(self) -> float:
        return self.blind_spots.share(self.space) if self.blind_spots else 0.0

    @property
    def forms(self) -> list[Form]:
        return [member.form for member in self.members]

    @property
    def freedom(self) -> float:
        return self.lead.freedom

    @property
    def correlated_runs(self) -> int:
        return sum(member.correlated_runs for member in self.members)

    @property
    def noise_is_measured(self) -> bool:
        return self.noise_declared is not None or self.lead.noise_is_measured

    @property
    def terms(self) -> list[str]:
        return self.lead.terms

    @property
    def active_inputs(self) -> list[str]:
        return self.lead.active_inputs

    def covariance(self, cube: Array) -> Array:
        return self.lead.covariance(cube)

    def relevance(self) -> Array:
        if self.blind_spots:
            return super().relevance()
        return np.dot(self.weights, [member.relevance() for member in self.members])

    def summary(self) -> Summary:
        summary = self.lead.summary()
        return summary if self.noise_declared is None else replace(summary, noise_sd=self.noise_declared**0.5)

    def __repr__(self) -> str:
        runs, forms = len(self.lead.training), len(self.members)
        return f"<Emulator of {self.output!r}: {self.kind}, {runs} runs, {forms} form{'s' * (forms > 1)}>"

    def state(self) -> State:
        meta: dict[str, Any] = {name: getattr(self, name) for name in _PLAIN}
        arrays = {name: np.array(getattr(self, name), float) for name in _TUPLES}
        for name in _DOUBTS:
            if doubt := getattr(self, name):
                arrays |= {f"{name}.{each.name}": getattr(doubt, each.name) for each in fields(doubt)}
        meta["members"], inner = numbered_states(self.members)
        return meta, arrays | inner

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, Array]) -> "Average":
        under = partial(arrays_under, arrays)
        parts: dict[str, Any] = {name: meta[name] for name in _PLAIN if name in meta} | {"notes": tuple(meta["notes"])}
        parts |= {name: tuple(arrays[name].tolist()) for name in _TUPLES}
        parts |= {name: kind(**under(name)) for name, kind in _DOUBTS.items() if under(name)}
        members = (GaussianProcess.from_state(each, under(str(number))) for number, each in enumerate(meta["members"]))
        return cls(members=tuple(members), **parts)


_PLAIN, _TUPLES = (
    ("narrowing", "whole", "noise_declared", "last_shortfall", "notes"),
    ("weights", "bounds_declared", "possible"),
)
_DOUBTS = {"blind_spots": BlindSpots, "far_runs": FarRuns, "edges": Edges}
