"""The emulator of a simulator that has few runs, built on those of approximations that have many."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from scipy.special import betainc

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.gp.process import GaussianProcess, arrays_under, numbered_states
from hmstudy.emulators.protocol import Emulator, State, Summary
from hmstudy.problem import Array, Limits, Prediction, Scale
from hmstudy.seeds import Seed

NUDGE, MOST_SLOPES, CHANCE = 0.01, 10, 0.05


@dataclass(frozen=True, eq=False)
class Cheap:
    """The emulators of one output's approximations, seen on one scale. The first is the best guide to the simulator."""

    emulators: dict[str, Average]
    scale: Scale

    @cached_property
    def _middles_and_radii(self) -> tuple[Array, Array]:
        ends = np.array([self.scale.forward(np.quantile(each.runs[1], [0, 1])) for each in self.emulators.values()])
        radii = np.ptp(ends, axis=1) / 2
        return ends.mean(axis=1), np.where(radii > 0, radii, 1)

    def moments(self, cube: Array) -> Array:
        """Return the means and the standard deviations on `scale`, each with a row a point and a column an emulator."""
        parts = []
        for each in self.emulators.values():
            mean, own, noise = each.latent(cube)
            # What an emulator failed to fit may be the simulator's too. Noise that repeats have shown is not.
            prediction = Prediction(each.scale, mean, own + noise * (not each.noise_is_measured), each.limits)
            low, middle, high = (self.scale.forward(prediction.at(sds)) for sds in (-2, 0, 2))
            parts.append([middle, np.maximum(high - middle, middle - low) / 2])
        return np.transpose(parts, (1, 2, 0))

    def _slopes(self, cube: Array, axes: Array) -> Array:
        lead = next(iter(self.emulators.values())).lead
        nudged = np.vstack([cube, *(cube + NUDGE * np.eye(cube.shape[1])[axes, None])])
        here, *ahead = np.split(self.scale.forward(lead.mean(nudged)), len(axes) + 1)
        return (np.reshape(ahead, (len(axes), len(cube))) - here).T

    @cached_property
    def _steepest(self) -> tuple[Array, float]:
        """The axes along which the first approximation changes most, and the typical size of its gradient."""
        runs = next(iter(self.emulators.values())).runs[0]
        sizes = np.quantile(np.abs(self._slopes(runs, np.arange(runs.shape[1]))), 0.7, axis=0)
        return np.sort(np.argsort(-sizes)[:MOST_SLOPES]), float(np.linalg.norm(sizes)) or 1.0

    def beside(self, cube: Array, values: Array) -> Array:
        """Return the points with further axes: each approximation's value, and then the first one's slopes.

        A coarse model often gives what the simulator would at slightly other inputs, so its error follows its slopes.
        """
        (middles, radii), (axes, size) = self._middles_and_radii, self._steepest
        return np.hstack([cube, (values - middles) / radii, np.arcsinh(self._slopes(cube, axes) / size)])

    def moved(self, places: Array, sds: Array) -> list[Array]:
        """Return points of `beside` with each approximation's value raised in turn by its sd."""
        first, moved = next(iter(self.emulators.values())).space.dimension, [places.copy() for _ in self.emulators]
        for number, (each, steps) in enumerate(zip(moved, (sds / self._middles_and_radii[1]).T, strict=True)):
            each[:, first + number] += steps
        return moved


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Linked(Emulator):
    """The simulator as its best approximation plus a difference, which depends on the inputs and on the approximations.

    This is the model of Kennedy and O'Hagan (2000), with a link that may bend.
    """

    cheap: Cheap
    link: Average
    """The emulator of the difference, over the points of `cheap.beside`."""
    bounds_declared: tuple[float, float]
    last_shortfall: float = 1.0
    kind = "adaptive"

    def __post_init__(self) -> None:
        first, scale = next(iter(self.cheap.emulators.values())), self.cheap.scale
        vars(self).update(space=first.space, output=first.output, scale=scale, notes=first.notes)
        outputs = np.append(first.runs[1], scale.back(self.left_out()[0]))
        vars(self)["limits"] = Limits(self.bounds_declared, None if scale.linear else (outputs.min(), outputs.max()))

    @property
    def lead(self) -> GaussianProcess:
        return self.link.lead

    @property
    def approximations(self) -> dict[str, Average]:
        return self.cheap.emulators

    def _parts(self, cube: Array) -> tuple[Array, Array]:
        """Return the link's `latent` with the approximation added, and the error that each approximation brings."""
        values, sds = self.cheap.moments(cube)
        places = self.cheap.beside(cube, values)
        latent, brought = self.link.latent(places), np.array([*map(self.lead.mean, self.cheap.moved(places, sds))])
        latent[0] += values[:, 0]
        brought[0] += sds[:, 0]
        return latent, brought - self.lead.mean(places)

    def latent(self, cube: Array) -> Array:
        latent, brought = self._parts(cube)
        latent[1] += np.sum(brought**2, axis=0)
        if (first := next(iter(self.approximations.values()))).blind_spots:  # The link must not damp that doubt.
            way = latent[0] - np.clip(latent[0], *self.scale.forward(np.array(first.possible)))
            latent[1] += (way / 2) ** 2 * first.blind_spots.excess(cube)
        return latent

    def owed_to_approximations(self, cube: Array) -> dict[str, float]:
        latent, brought = self._parts(cube)
        shares = np.mean(brought**2 / (latent[1:].sum(axis=0) + np.sum(brought**2, axis=0) + 1e-300), axis=1)
        return dict(zip(self.approximations, (shares * self._related).tolist(), strict=True))

    @cached_property
    def _related(self) -> Array:
        """Whether each approximation goes with the simulator at its runs more closely than chance would have it.

        The link's slope on one that does not is an accident, and more runs of it would buy nothing.
        """
        cube, outputs = self.link.runs[0][:, : self.space.dimension], self.left_out()[0]
        values = self.cheap.moments(cube)[0]
        for column, each in zip(values.T, self.approximations.values(), strict=True):
            distances, rows = KDTree(each.runs[0]).query(cube)
            column[distances < 1e-9] = self.scale.forward(each.runs[1][rows[distances < 1e-9]])
        with np.errstate(all="ignore"):
            unexplained = 1 - np.corrcoef(outputs, values.T)[0, 1:] ** 2
        return betainc(max(len(cube) - 2, 1) / 2, 0.5, unexplained.clip(0, 1)) < CHANCE

    def left_out(self) -> tuple[Array, Prediction]:
        """Return the checks of the link. The approximations' own runs are not left out."""
        differences, (_, mean, variance, _) = self.link.left_out()
        base = self.cheap.moments(self.link.runs[0][:, : self.space.dimension])[0, :, 0]
        return base + differences, Prediction(self.scale, base + mean, variance)

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        link = self.link.realisations(count, seed)
        cheap = [each.realisations(count, seed.child(name)) for name, each in self.approximations.items()]

        def draws(cube: Array) -> Array:
            values, brought = self.cheap.moments(cube), self._parts(cube)[1]
            total = values[0, :, :1] + link(self.cheap.beside(cube, values[0]))
            for surface, mean, sd, error in zip(cheap, *values.transpose(0, 2, 1), brought, strict=True):
                total += (self.scale.forward(surface(cube)) - mean[:, None]) * (error / (sd + 1e-300))[:, None]
            return self.prediction(cube).within_limits(self.scale.back(total).T).T

        return draws

    @property
    def correlated_runs(self) -> int:
        return sum(each.correlated_runs for each in (self.link, *self.approximations.values()))

    @property
    def freedom(self) -> float:
        return self.link.freedom

    @property
    def noise_declared(self) -> float | None:
        return self.link.noise_declared

    @property
    def noise_is_measured(self) -> bool:
        return self.link.noise_is_measured

    @property
    def unseen_share(self) -> float:
        return next(iter(self.approximations.values())).unseen_share

    @property
    def active_inputs(self) -> list[str]:
        return next(iter(self.approximations.values())).active_inputs

    def relevance(self) -> Array:
        return np.max([each.relevance() for each in self.approximations.values()], axis=0)

    def summary(self) -> Summary:
        link = self.link.summary()
        return Summary(training_runs=link.training_runs, active_inputs=len(self.active_inputs), widening=link.widening)

    def __repr__(self) -> str:
        cheap = ", ".join(f"{len(each.runs[1])} of {name}" for name, each in self.approximations.items())
        return f"<Emulator of {self.output!r}: {len(self.link.runs[1])} runs of the simulator, and {cheap}>"

    def state(self) -> State:
        parts, inner = numbered_states((self.link, *self.approximations.values()))
        meta: dict[str, Any] = {"names": list(self.approximations), "parts": parts}
        meta |= {"last_shortfall": self.last_shortfall, "scale": {} if self.scale.linear else asdict(self.scale)}
        return meta, {"bounds": np.array(self.bounds_declared)} | inner

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, Array]) -> "Linked":
        link, *cheap = (
            Average.from_state(each, arrays_under(arrays, str(at))) for at, each in enumerate(meta["parts"])
        )
        return cls(
            cheap=Cheap(dict(zip(meta["names"], cheap, strict=True)), Scale(**meta["scale"])),
            link=link,
            bounds_declared=tuple(arrays["bounds"].tolist()),
            last_shortfall=meta["last_shortfall"],
        )
