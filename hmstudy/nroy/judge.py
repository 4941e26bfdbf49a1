"""One emulator against one target."""

from functools import partial
from typing import Any

import numpy as np

from hmstudy.emulators.bounds import Bracket
from hmstudy.emulators.emulator import Emulator
from hmstudy.errors import InputError
from hmstudy.problem import Array, Space, Target

# A bound settles a verdict only with this much to spare; nearer the cut-off, the plain formula decides.
MARGIN = 1e-6
FEW_POINTS = 64


class ForeignJudge:
    """For any object with `predict(points) -> mean, variance`."""

    def __init__(self, space: Space, output: str, target: Target, emulator: Any) -> None:
        if not callable(getattr(emulator, "predict", None)):
            raise InputError(f"the emulator of {output!r} needs a method predict(points) that gives mean and variance")
        self.space, self.output, self.target, self.emulator = space, output, target, emulator

    def score(self, cube: Array) -> Array:
        prediction = self.emulator.predict(self.space.from_cube(cube))
        try:
            mean, variance = (np.broadcast_to(np.asarray(part, float).ravel(), len(cube)) for part in prediction)
        except (TypeError, ValueError):
            raise InputError(f"predict of {self.output!r} must give (mean, variance), a value a point each") from None
        if np.isnan(mean).any() or not np.all(variance >= 0):
            raise InputError(f"predict of {self.output!r} gave a NaN or a negative variance")
        return self.target.implausibility(mean, variance)

    def passes(self, cube: Array, cutoff: float) -> Array:
        return self.score(cube) < cutoff


class Judge:
    """For our own emulators, whose bounds settle most verdicts early.

    With `own_scale`, a log-scale emulator is judged on that scale; otherwise by the moments that `predict` gives.
    """

    def __init__(self, target: Target, emulator: Emulator, own_scale: bool) -> None:
        self.target, self.emulator = target, emulator
        self.by_moments = not (own_scale or emulator.scale.linear)
        self.latent_ends = emulator.scale.ends(target)

    def of_latent(self, mean: Array, variance: Array | float) -> Array:
        scale = self.emulator.scale
        if self.by_moments:
            return self.target.implausibility(*scale.moments(mean, variance))
        return scale.implausibility(self.target, mean, variance)

    def score(self, cube: Array) -> Array:
        mean, own, noise = self.emulator.latent(cube)
        return self.of_latent(mean, own + noise)

    def _settle(self, emulator: Emulator, known: Bracket, cutoff: float) -> tuple[Array, Array]:
        """Which points surely pass, and which may."""
        least, most = (
            emulator.noise_limits[0],
            known.variance * (emulator.widening.limits[1] * emulator.widening.doubt) + emulator.noise_limits[1],
        )
        low, high = known.mean - known.error, known.mean + known.error
        if self.by_moments:
            corners = [emulator.scale.moments(mean, variance) for mean in (low, high) for variance in (least, most)]
            means, variances = np.array(corners).swapaxes(0, 1)
            nearest = np.clip(self.target.nearest(means[0]), means.min(axis=0), means.max(axis=0))
            possible = self.target.implausibility(nearest, variances.max(axis=0)) < cutoff * (1 + MARGIN)
            return np.zeros(len(low), bool), possible
        nearest = np.clip(np.clip(known.mean, *self.latent_ends), low, high)
        possible = self.of_latent(nearest, most) < cutoff * (1 + MARGIN)
        sure = np.zeros(len(low), bool)
        rows = np.flatnonzero(possible)
        sure[rows] = np.maximum(self.of_latent(low[rows], least), self.of_latent(high[rows], least)) < cutoff * (
            1 - MARGIN
        )
        return sure, possible

    def passes(self, cube: Array, cutoff: float) -> Array:
        if len(cube) <= FEW_POINTS:
            return self.score(cube) < cutoff
        return self.emulator.by_patch(cube, partial(self._passes, cutoff))

    def _passes(self, cutoff: float, emulator: Emulator, cube: Array) -> Array:
        points = emulator.features(cube)
        known = emulator.ladder.first(points)
        verdicts, rows = np.zeros(len(cube), bool), np.arange(len(cube))
        for rung in (None, *emulator.ladder.rungs):
            if rung is not None:
                rung(points, known)
            sure, possible = self._settle(emulator, known, cutoff)
            verdicts[rows[sure]] = True
            open_ = np.flatnonzero(possible & ~sure)
            if len(open_) < len(rows):
                rows, points, known = rows[open_], points.take(open_, axis=1), known[open_]
            if len(rows) <= FEW_POINTS:
                break
        verdicts[rows] = self.score(points[: cube.shape[1]].T) < cutoff
        return verdicts
