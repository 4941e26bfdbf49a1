"""One wave's emulation of some fields: an emulator for each of a few features, and the way from those to cells."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.gp.process import arrays_under
from hmstudy.emulators.linked.model import Linked
from hmstudy.emulators.protocol import State
from hmstudy.emulators.states import emulator_from_state
from hmstudy.problem import Array, Space
from hmstudy.seeds import Seed


@dataclass(frozen=True, eq=False)
class Patterns:
    """How one field's cells follow the features. A cell that some run lacks is NaN throughout."""

    centre: Array
    """The field where every feature is 0, in its own shape."""
    loadings: Array
    """The change in the flattened field for a unit of each feature, a row each."""
    leftover: Array
    """The variance in each cell that the features leave out."""
    least: Array
    """0 if the runs come down to it and never pass it, as counts and concentrations do, and otherwise -infinity."""
    weights: Array
    """What each observed cell adds to each of the features that are judged, a column each."""


@dataclass(frozen=True, kw_only=True, eq=False)
class FieldModel:
    """Arrays of features have a row for each point and a column for each feature. Those that are judged come first."""

    space: Space
    features: tuple[Average | Linked, ...]
    patterns: dict[str, Patterns]
    offsets: Array
    """What is taken from each weighted sum of the observed cells to make a judged feature."""
    correlation: Array
    """The correlation matrix of the errors in the emulated features."""
    middle: Array
    radius: Array
    """The box in the cube that the runs fill, which the features' emulators see as the whole cube."""
    scores: Array
    """The features of the runs."""
    unused: Array
    """The runs' variance that the judged features leave out, summed over cells whose errors' is 1."""
    left_out: Array
    """The errors in the features at runs that are left out, and then the standard deviations that were claimed."""

    @property
    def judged(self) -> int:
        return len(self.offsets)

    @property
    def has_blind_spots(self) -> bool:
        return any(feature.unseen_share for feature in self.features)

    def relevance(self) -> Array:
        """Return how fast what is left to learn varies along each input, from 0 to 1."""
        rates = np.max([feature.relevance() for feature in self.features], axis=0) / self.radius
        return rates / (rates.max() + 1e-300)

    def owed_to_approximations(self, cube: Array) -> dict[str, float]:
        """Return `Emulator.owed_to_approximations` for the feature that tells most."""
        return self.features[0].owed_to_approximations(self.local(cube))

    def local(self, cube: Array) -> Array:
        return (cube - self.middle) / self.radius

    def moments(self, cube: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each feature."""
        means, variances = np.transpose(
            [each.prediction(self.local(cube)).moments() for each in self.features], (1, 2, 0)
        )
        return means, np.sqrt(variances)

    def gap(self, feature: int, cube: Array, value: Array | float) -> tuple[Array, Array]:
        """Return how far a value lies above one feature's prediction, and the prediction's sd towards that value."""
        scale, mean, variance, _ = self.features[feature].prediction(self.local(cube))
        slope = 1.0 if scale.linear else scale.chord(mean, np.broadcast_to(scale.forward(np.asarray(value)), len(mean)))
        return value - scale.back(mean), np.minimum(slope * np.sqrt(variance), 1e100)

    def cell_moments(self, name: str, cube: Array, cells: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return the mean and the variance of some cells of a flattened field, with a row for each point."""
        (means, sds), patterns = self.moments(cube), self.patterns[name]
        loadings, variance = patterns.loadings[:, cells], np.tile(patterns.leftover[cells], (len(cube), 1))
        for column in np.linalg.cholesky(self.correlation).T:
            variance += (sds * column @ loadings) ** 2
        return np.maximum(patterns.centre.ravel()[cells] + means @ loadings, patterns.least), variance

    def deviations(self, count: int, rng: np.random.Generator) -> Array:
        """Return standard normal draws that correlate as the features' errors do, with a row for each feature."""
        return np.linalg.cholesky(self.correlation) @ rng.standard_normal((len(self.features), count))

    def feature_draws(self, cube: Array, rng: np.random.Generator) -> Array:
        """Return a draw of the features at each point."""
        pairs = zip(self.features, self.deviations(len(cube), rng), strict=True)
        return np.transpose([feature.prediction(self.local(cube)).at(row) for feature, row in pairs])

    def cell_draws(self, name: str, features: Array, rng: np.random.Generator, cells: Array | slice) -> Array:
        """Return some cells of the flattened field for each row of features, with a draw of what those leave out."""
        patterns = self.patterns[name]
        values = patterns.centre.ravel()[cells] + features @ patterns.loadings[:, cells]
        return np.maximum(
            values + np.sqrt(patterns.leftover[cells]) * rng.standard_normal(values.shape), patterns.least
        )

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        """Return a function from points to joint draws of the features, indexed by point, draw and feature."""
        surfaces = [feature.realisations(count, seed.child(number)) for number, feature in enumerate(self.features)]
        return lambda cube: np.stack([surface(self.local(cube)) for surface in surfaces], axis=-1)

    def features_of(self, sampled: dict[str, Array]) -> Array:
        """Return the judged features of fields that are given at their observed cells, a row for each run."""
        return sum(sampled[name] @ each.weights for name, each in self.patterns.items()) - self.offsets

    def covariances(self, sds: Array) -> Array:
        """Return a covariance matrix for each point, from the sds of the first so many features."""
        return sds[:, :, None] * self.correlation[: sds.shape[1], : sds.shape[1]] * sds[:, None]

    def state(self) -> State:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        meta: dict[str, Any] = {"features": [], "patterns": list(self.patterns)}
        for number, feature in enumerate(self.features):
            inner_meta, inner = feature.state()
            meta["features"].append(inner_meta)
            arrays |= {f"feature{number}.{name}": value for name, value in inner.items()}
        for number, patterns in enumerate(self.patterns.values()):
            arrays |= {f"field{number}.{each.name}": getattr(patterns, each.name) for each in fields(patterns)}
        return meta, arrays

    @classmethod
    def from_state(cls, meta: dict[str, Any], arrays: dict[str, Array]) -> "FieldModel":
        features = tuple(
            emulator_from_state(each, arrays_under(arrays, f"feature{number}"))
            for number, each in enumerate(meta["features"])
        )
        patterns = {name: Patterns(**arrays_under(arrays, f"field{at}")) for at, name in enumerate(meta["patterns"])}
        return cls(space=features[0].space, features=features, patterns=patterns, **{k: arrays[k] for k in _ARRAYS})


_ARRAYS = ("offsets", "correlation", "middle", "radius", "scores", "unused", "left_out")
