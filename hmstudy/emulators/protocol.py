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

    Emulators come from `hm.fit_emulator` and `HistoryMatch.emulators`. `predict` and `noise` take points in your own
    units. The other methods serve the rest of hmstudy, and their argument `cube` has a row for each point, scaled to
    [-1, 1].

    A subclass supplies `latent`, and may replace the defaults of the rest with quicker or fuller ones. An emulator of
    your own need not be a subclass, as any object with `predict` serves.

    Attributes:
        space: The inputs over which it was fitted.
        output: The output's name.
        kind: The kind of emulator, such as `"adaptive"`, `"regression"` or `"gp"`.
        scale: The scale, linear or log, on which the output is emulated.
        notes: Anything that the user should know about the fit.
        limits: The bounds that predictions stay within.
    """

    space: Space
    output: str
    kind: str
    scale: Scale
    notes: tuple[str, ...] = ()
    limits: Limits = Limits()

    @abstractmethod
    def latent(self, cube: Array) -> Array:
        """Predict on the emulator's own scale, at each row of `cube`.

        Returns:
            An array of shape `(3, len(cube))`. Its rows are the mean, the variance of that mean, and the variance of
            the simulator's noise.
        """

    def predict(self, points: pd.DataFrame) -> tuple[Array, Array]:
        """Predict what a run would give at each point.

        Args:
            points: A DataFrame with a row for each point and a column for each input, in your own units.

        Returns:
            The mean and the variance, each of shape `(len(points),)`, in the output's units. The variance includes the
            simulator's noise.
        """
        columns = self.space.columns(points)
        mean, variance = np.empty((2, len(points)))
        for block in counted("predicting blocks", list(blocks(len(points), BLOCK))):
            mean[block], variance[block] = self.prediction(self.space.columns_to_cube(columns, block)).moments()
        return mean, variance

    @one_thread
    def noise(self, points: pd.DataFrame) -> Array:
        """Return the variance of the simulator's noise, which is the part that more runs would not remove.

        Args:
            points: A DataFrame with a row for each point and a column for each input, in your own units.

        Returns:
            An array of shape `(len(points),)`.
        """
        mean, own, noise = self.latent(self.space.to_cube(points))
        return (
            Prediction(self.scale, mean, own + noise, self.limits).moments()[1]
            * noise
            / np.maximum(own + noise, 1e-300)
        )

    @one_thread
    def prediction(self, cube: Array) -> Prediction:
        """Return the distribution of a run at each row of `cube`."""
        mean, own, noise = self.latent(cube)
        return Prediction(self.scale, mean, own + noise, self.limits)

    def mean(self, cube: Array) -> Array:
        """Return the central prediction at each row of `cube`, in your units. On a log scale it is the median."""
        return self.prediction(cube).at(0)

    def draws(self, cube: Array, rng: np.random.Generator) -> Array:
        """Draw from `rng` what a run might give at each row of `cube`, with the emulator's error and the noise."""
        return self.prediction(cube).at(rng.standard_normal(len(cube)))

    @property
    def modes(self) -> Sequence["Emulator"]:
        """An emulator for each of the ways that a run can go. Most outputs have one."""
        return [self]

    def chances(self, cube: Array, target: Target | None = None) -> Array:
        """Return each mode's chance at each row of `cube`, a row a mode. It is 0 if that cannot give `target`."""
        return np.ones((1, len(cube)))

    def nearest_mode(self, target: Target) -> "Emulator":
        """Return the one of the `modes` whose runs come nearest to `target`."""
        return self

    def log_likelihood(self, target: Target, cube: Array) -> Array:
        """Return the log likelihood of `target` at each row of `cube`, over all the `modes`."""
        logs = [target.log_likelihood(mode.prediction(cube)) for mode in self.modes]
        return logs[0] if len(logs) == 1 else np.logaddexp.reduce(logs + np.log(self.chances(cube, target) + 1e-300))

    def covariance(self, cube: Array) -> Array:
        """Return a matrix whose correlations are those of the emulator's errors at the rows of `cube`."""
        return np.eye(len(cube))

    def realisations(self, count: int, seed: Seed) -> Callable[[Array], Array]:
        """Return a function from points to `count` joint draws of the noise-free simulator, made from `seed`.

        The function gives a column for each draw. For an emulator that cannot make joint draws, it gives no columns.
        """
        return lambda cube: np.empty((len(cube), 0))

    def by_patch(self, cube: Array, answer: Callable[[Any, Array], Array]) -> Array:
        """Call `answer` with each part of this emulator and its rows of `cube`. Join the results' last axes."""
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
        """Return the typical share of the variance over `cube` that each approximation's runs could remove."""
        return {}

    def summary(self) -> Summary:
        """Return the emulator's fitted form, as the table of diagnostics shows it."""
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
