"""One field's emulator as users and analyses see it, made of the models of all waves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.protocol import Emulator
from hmstudy.errors import InputError
from hmstudy.nroy.fields.judge import FieldJudge
from hmstudy.problem import Array, Scale, Space
from hmstudy.problem.fields import MAX_FIELD_VALUES
from hmstudy.seeds import Seed
from hmstudy.workers import one_thread


@dataclass(frozen=True, eq=False, repr=False)
class FieldEmulator:
    """An emulator of a series or map. Each point is served by the newest wave that was fitted to its region.

    `predict` takes points in your own units. An argument called `cube` has a row for each point, scaled to [-1, 1].

    Attributes:
        output: The field's name.
        models: Each wave's model, oldest first, with the number of the judge's tests that its region passes.
        judge: The judge of the observed fields, if there are any.
    """

    output: str
    models: Sequence[tuple[int, FieldModel]]
    judge: FieldJudge | None
    kind = "field"

    @classmethod
    def of_judge(cls, judge: FieldJudge) -> dict[str, "FieldEmulator"]:
        """Return the emulator of each field that a `judge` tests, by name."""
        models = list(enumerate(test.model for test in judge.tests))
        return {name: cls(name, [each for each in models if name in each[1].patterns], judge) for name in judge.targets}

    @property
    def space(self) -> Space:
        """The inputs over which the emulator was fitted."""
        return self.models[0][1].space

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one run's array."""
        return self.models[-1][1].patterns[self.output].centre.shape

    def serving(self, cube: Array) -> Iterator[tuple[Array, FieldModel]]:
        """Yield the rows of `cube` that each model serves, and that model."""
        stages = self.judge.stage_of(cube) if self.judge else np.zeros(len(cube), int)
        chosen = np.maximum(np.searchsorted([stage for stage, _ in self.models], stages, "right") - 1, 0)
        return ((np.flatnonzero(chosen == number), self.models[number][1]) for number in np.unique(chosen))

    def _empty(self, count: int, cells: Array | slice = slice(None)) -> Array:
        width = len(np.arange(np.prod(self.shape, dtype=int))[cells])
        if count * width > MAX_FIELD_VALUES:
            raise InputError(f"{count:,} arrays of {self.output!r} are past the limit of {MAX_FIELD_VALUES:,} numbers")
        return np.empty((count, width))

    @one_thread
    def moments(self, cube: Array, cells: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Return the mean and variance of some `cells` of the flattened field, with a row for each of `cube`."""
        mean, variance = self._empty(len(cube), cells), self._empty(len(cube), cells)
        for rows, model in self.serving(cube):
            mean[rows], variance[rows] = model.cell_moments(self.output, cube[rows], cells)
        return mean, variance

    def predict(self, points: pd.DataFrame) -> tuple[Array, Array]:
        """Predict the array that a run would give at each point.

        Args:
            points: A DataFrame with a row for each point and a column for each input, in your own units.

        Returns:
            The mean and the variance, each of shape `(len(points), *shape)`.
        """
        mean, variance = self.moments(self.space.to_cube(points))
        return mean.reshape(-1, *self.shape), variance.reshape(-1, *self.shape)

    @one_thread
    def draws(self, cube: Array, rng: np.random.Generator, cells: Array | slice = slice(None)) -> Array:
        """Return a draw from `rng` of some `cells` of the flattened field, at each row of `cube`."""
        values = self._empty(len(cube), cells)
        for rows, model in self.serving(cube):
            values[rows] = model.cell_draws(self.output, model.feature_draws(cube[rows], rng), rng, cells)
        return values

    @property
    def broad(self) -> FieldModel:
        """The newest model of the whole input space."""
        return [model for stage, model in self.models if stage == self.models[0][0]][-1]

    def cell(self, index: Sequence[int]) -> "PartEmulator":
        """Return an emulator of the one cell at an `index`, which has a number from 0 for each dimension."""
        if len(index) != len(self.shape) or not all(0 <= at < size for at, size in zip(index, self.shape, strict=True)):
            raise InputError(f"{self.output} has shape {self.shape}, so it has no cell {list(index)}")
        if not self.cells_given[place := np.ravel_multi_index(index, self.shape)]:
            raise InputError(f"some runs have no value at {self.output}{list(index)}")
        return PartEmulator(self, f"{self.output}{list(index)}", np.arange(len(self.cells_given)) == place)

    def average(self) -> "PartEmulator":
        """Return an emulator of the mean over the cells."""
        return PartEmulator(self, f"mean of {self.output}", self.cells_given / self.cells_given.sum())

    @property
    def cells_given(self) -> Array:
        """Whether every run has each cell of the flattened field."""
        return np.all([np.isfinite(model.patterns[self.output].leftover) for _, model in self.models], axis=0)

    def __repr__(self) -> str:
        features = len(self.models[-1][1].features)
        return f"<Emulator of {self.output!r}: a field of shape {self.shape}, through {features} feature(s)>"


@dataclass(frozen=True, eq=False)
class PartEmulator(Emulator):
    """An emulator of a weighted sum of a field's cells, such as one cell or the mean of all."""

    whole: FieldEmulator
    output: str
    weights: Array
    kind = "field"
    scale = Scale()

    def __post_init__(self) -> None:
        vars(self)["space"] = self.whole.space

    def _terms(self, model: FieldModel) -> tuple[Any, Array, Any]:
        """Return the sum's centre, its loadings, and the most that its leftover sd can be."""
        patterns, cells = model.patterns[self.whole.output], np.flatnonzero(self.weights)
        weights, leftover = self.weights[cells] * 1.0, np.sqrt(patterns.leftover[cells])
        return patterns.centre.ravel()[cells] @ weights, patterns.loadings[:, cells] @ weights, leftover @ abs(weights)

    def latent(self, cube: Array) -> Array:
        latent = np.zeros((3, len(cube)))
        for rows, model in self.whole.serving(cube):
            (centre, loadings, leftover), (means, sds) = self._terms(model), model.moments(cube[rows])
            latent[:2, rows] = centre + means @ loadings, model.covariances(sds) @ loadings @ loadings + leftover**2
        return latent

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        model = self.whole.broad  # Alone, so that a surface has no seams.
        (centre, loadings, leftover), surfaces = self._terms(model), model.realisations(count, seed)
        shifts = leftover * seed.child("leftover").rng().standard_normal(count)
        return lambda cube: centre + surfaces(cube) @ loadings + shifts

    @property
    def correlated_runs(self) -> int:
        return sum(feature.correlated_runs for feature in self.whole.broad.features)
