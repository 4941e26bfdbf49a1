"""What the rest of hmstudy asks of an emulator, whether it is built in or a user's own."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError, blaming
from hmstudy.problem import Array, Limits, Prediction, Scale, Space, Target
from hmstudy.progress import counted
from hmstudy.seeds import Seed
from hmstudy.workers import blocks, one_thread

BLOCK = 16_384

State = tuple[dict[str, Any], dict[str, Array]]
"""An emulator's stored form: metadata that JSON can hold, and named arrays."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    """An emulator's fitted form, as the table of diagnostics shows it."""

    training_runs: int = 0
    terms: int = 0
    active_inputs: int = 0
    noise_sd: float = np.nan
    widening: float = 1.0
    """The typical factor by which the emulator's own standard deviation is widened."""


class Emulator(ABC):
    """A fast stand-in for one output of a simulator, which knows its own error.

    A subclass supplies `latent`. The other methods have defaults, which it may replace with quicker or fuller ones.
    An argument called `cube` has a row for each point.
    """

    space: Space
    output: str
    kind: str
    scale: Scale
    notes: tuple[str, ...] = ()
    limits: Limits = Limits()

    @abstractmethod
    def latent(self, cube: Array) -> Array:
        """Return three rows on the emulator's own scale: the mean, its variance, and the simulator's noise variance."""

    def predict(self, points: pd.DataFrame) -> tuple[Array, Array]:
        """Return the mean and variance of a run at each row of `points`. The variance includes the noise."""
        columns = self.space.columns(points)
        mean, variance = np.empty((2, len(points)))
        for block in counted("predicting blocks", list(blocks(len(points), BLOCK))):
            mean[block], variance[block] = self.prediction(self.space.columns_to_cube(columns, block)).moments()
        return mean, variance

    @one_thread
    def noise(self, points: pd.DataFrame) -> Array:
        """Return the part of the variance at each row of `points` that more runs would not remove."""
        mean, own, noise = self.latent(self.space.to_cube(points))
        return (
            Prediction(self.scale, mean, own + noise, self.limits).moments()[1]
            * noise
            / np.maximum(own + noise, 1e-300)
        )

    @one_thread
    def prediction(self, cube: Array) -> Prediction:
        """Return the distribution of a run at each point."""
        mean, own, noise = self.latent(cube)
        return Prediction(self.scale, mean, own + noise, self.limits)

    def mean(self, cube: Array) -> Array:
        """Return the central prediction in the user's units, which on a log scale is the median."""
        return self.prediction(cube).at(0)

    def draws(self, cube: Array, rng: np.random.Generator) -> Array:
        """Return what a run might give at each point, with the emulator's error and the simulator's noise."""
        return self.prediction(cube).at(rng.standard_normal(len(cube)))

    @property
    def modes(self) -> Sequence["Emulator"]:
        """An emulator for each of the ways that a run can go. Most outputs have one."""
        return [self]

    def chances(self, cube: Array, target: Target | None = None) -> Array:
        """Return each mode's chance at each point, a row a mode. It is 0 for a mode that cannot give `target`."""
        return np.ones((1, len(cube)))

    def nearest_mode(self, target: Target) -> "Emulator":
        """Return the one of the `modes` whose runs come nearest to a target."""
        return self

    def log_likelihood(self, target: Target, cube: Array) -> Array:
        logs = [target.log_likelihood(mode.prediction(cube)) for mode in self.modes]
        return logs[0] if len(logs) == 1 else np.logaddexp.reduce(logs + np.log(self.chances(cube, target) + 1e-300))

    def covariance(self, cube: Array) -> Array:
        """Return a matrix whose correlations are those of the emulator's errors at the points."""
        return np.eye(len(cube))

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        """Return a function from points to joint draws of the noise-free simulator, with a column for each draw.

        An emulator that cannot make joint draws gives no columns.
        """
        return lambda cube: np.empty((len(cube), 0))

    def by_patch(self, cube: Array, answer: Callable[[Any, Array], Array]) -> Array:
        """Call `answer(emulator, points)` for each part of this emulator, and join the results on their last axis."""
        return answer(self, cube)

    @property
    def bounds(self) -> Any:
        """Cheap bounds on the mean and variance that make screening quick (see `gp.bounds.Ladder`), or None."""
        return None

    @property
    def freedom(self) -> float:
        """The degrees of freedom with which the variance was estimated."""
        return 1e9

    @property
    def correlated_runs(self) -> int:
        """The number of runs that each prediction is computed from, which sets its cost."""
        return 0

    @property
    def noise_is_measured(self) -> bool:
        """Whether the noise variance comes from repeated runs, and so holds nothing that the fit missed."""
        return False

    def left_out(self) -> tuple[Array, Prediction] | None:
        """Return each run's output on the emulator's scale, and its prediction from the others, if that is cheap."""
        return None

    def single_runs(self) -> tuple[Array, Array, float] | None:
        """Return the runs that settle the verdict at their own inputs, if nothing shows them to be noisy.

        The result holds their points, their outputs, and the largest noise variance that they might have.
        """
        return None

    @property
    def unseen_share(self) -> float:
        """The share of the input space that is so far from all runs that nothing is claimed there."""
        return 0.0

    def relevance(self) -> Array:
        """Return how fast what is left to learn varies along each input, from 0 to 1."""
        return np.ones(self.space.dimension)

    @property
    def approximations(self) -> Mapping[str, "Emulator"]:
        """The emulator of each approximation that this one draws on."""
        return {}

    def owed_to_approximations(self, cube: Array) -> dict[str, float]:
        """Return the typical share of the variance at the points that more runs of each approximation would remove."""
        return {}

    def summary(self) -> Summary:
        return Summary(active_inputs=self.space.dimension)

    def state(self) -> State | None:
        """Return plain data from which the emulator can be made again, or None if it cannot be stored."""
        return None


@dataclass(frozen=True, eq=False)
class UsersEmulator(Emulator):
    """An adapter that makes an emulator of a user's object whose `predict(points)` gives a mean and a variance."""

    model: Any
    space: Space
    output: str
    kind: str = "own"
    scale: Scale = Scale()  # noqa: RUF009  It is frozen.

    def __post_init__(self) -> None:
        if not callable(getattr(self.model, "predict", None)):
            raise InputError(
                f"the emulator of {self.output!r} needs a method predict(points) that gives mean and variance"
            )

    def latent(self, cube: Array) -> Array:
        if not len(cube):
            return np.empty((3, 0))
        with blaming(f"predict of {self.output!r}"):
            prediction = self.model.predict(self.space.from_cube(cube))
        try:
            if not isinstance(prediction, tuple | list) and np.ndim(prediction) < 2:
                raise TypeError  # At two points, a bare array would pass for a mean and a variance.
            mean, variance = (np.asarray(part, float).ravel() for part in prediction)
            latent = np.array([mean.reshape(len(cube)), np.broadcast_to(variance, len(cube)), np.zeros(len(cube))])
        except (TypeError, ValueError):
            raise InputError(f"predict of {self.output!r} must give (mean, variance), a value a point each") from None
        if np.isnan(latent.min()) or variance.min() < 0:
            fault = (
                "a negative variance"
                if variance.min() < 0
                else f"a {'mean' if np.isnan(mean).any() else 'variance'} that is NaN"
            )
            raise InputError(
                f"predict of {self.output!r} gave {fault}; it must give a mean that is not NaN, and no negative "
                "variance"
            )
        return latent


def as_emulator(model: Any, space: Space, output: str) -> Emulator:
    """Return `model` as an emulator over `space`. One that was fitted over other ranges is used through `predict`."""
    return model if isinstance(model, Emulator) and model.space == space else UsersEmulator(model, space, output)
