"""The fitting of a user's own emulator: a function that makes one, or a regressor in the style of scikit-learn."""

import pickle
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.emulators.checking import folds_of
from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.gp.widening import shortfall
from hmstudy.emulators.protocol import UsersEmulator
from hmstudy.errors import InputError, blaming
from hmstudy.problem import Array, Prediction, Scale, Space
from hmstudy.simulators.function import takes, with_keywords
from hmstudy.simulators.shipping import pickled_whole


def is_regressor(code: Any) -> bool:
    return callable(getattr(code, "fit", None)) and callable(getattr(code, "predict", None))


def has_parameter(code: Any, name: str) -> bool:
    return (
        name in code.get_params() if hasattr(code, "get_params") and not isinstance(code, type) else takes(code, name)
    )


@dataclass(frozen=True, eq=False)
class _Regression:
    """A fitted regressor, which sees each input scaled to [-1, 1]."""

    regressor: Any
    space: Space

    @cached_property
    def _gives_sd(self) -> bool:
        last = getattr(self.regressor, "steps", [(None, self.regressor)])[-1][1]
        return "return_std" in signature(last.predict).parameters

    def predict(self, points: pd.DataFrame) -> Any:
        if not self._gives_sd:
            return self.regressor.predict(self.space.to_cube(points))
        mean, sd = self.regressor.predict(self.space.to_cube(points), return_std=True)
        return mean, sd * np.abs(sd)  # A negative sd must not pass for a variance.


@dataclass(frozen=True, eq=False)
class _WithVariance:
    model: Any
    variance: float

    def predict(self, points: pd.DataFrame) -> tuple[Any, float]:
        return self.model.predict(points), self.variance


@dataclass(frozen=True, eq=False)
class OwnEmulator(UsersEmulator):
    """A user's emulator that travels to workers with its code."""

    checks: tuple[Array, Prediction] | None = field(default=None, repr=False)

    def latent(self, cube: Array) -> Array:
        if not np.isfinite((latent := super().latent(cube))[1]).all():
            raise InputError(f"predict of {self.output!r} gave an infinite variance, from which no design can be made")
        return latent

    def left_out(self) -> tuple[Array, Prediction] | None:
        return self.checks

    @cached_property
    def _pickled(self) -> bytes:
        return pickled_whole(self.model, f"the emulator of {self.output!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._pickled, self.space, self.output, self.checks)


def _received(pickled: bytes, space: Space, output: str, checks: Any) -> OwnEmulator:
    emulator = OwnEmulator(pickle.loads(pickled), space, output, checks=checks)
    vars(emulator)["_pickled"] = pickled
    return emulator


def fit_own(code: Any, parameters: Mapping[str, Any], request: FitRequest) -> OwnEmulator:
    """Fit a user's emulator. If it predicts only a mean, its variance comes from cross-validation."""
    space, output = request.space, request.output
    fit: Callable[[FitRequest], Any] = partial(_fit_regressor if is_regressor(code) else _call, code, parameters)
    with blaming(f"the emulator of {output!r}"):
        emulator = OwnEmulator(model := fit(request), space, output)
        trial = model.predict(space.from_cube(request.cube[:3]))
        if (isinstance(trial, tuple | list) and len(trial) != 3) or np.size(trial) != 3:
            return emulator
        means, masks = np.empty(len(request.outputs)), []
        for held, rest in folds_of(request):
            means[held] = OwnEmulator(_WithVariance(fit(rest), 0.0), space, output).latent(request.cube[held])[0]
            masks.append(held)
    # Each fold is checked against the variance that the other folds give.
    errors, variances = request.outputs - means, np.empty(len(means))
    for held in masks:
        variances[held] = shortfall(errors[~held])
    checks = request.outputs, Prediction(Scale(), means, variances)
    return OwnEmulator(_WithVariance(model, shortfall(errors)), space, output, checks=checks)


def _call(function: Any, parameters: Mapping[str, Any], request: FitRequest) -> Any:
    assert request.table is not None
    runs = request.table.iloc[request.rows].reset_index(drop=True)
    return with_keywords(function, parameters)(dict(request.space.inputs), runs, request.output, request.seed.number())


def _fit_regressor(regressor: Any, parameters: Mapping[str, Any], request: FitRequest) -> _Regression:
    if isinstance(regressor, type):
        regressor, parameters = regressor(**parameters), {}
    regressor = deepcopy(regressor)
    if hasattr(regressor, "get_params"):
        unseeded = [
            key for key, value in regressor.get_params().items() if key.endswith("random_state") and value is None
        ]
        regressor.set_params(**dict.fromkeys(unseeded, request.seed.number()) | dict(parameters))
    elif parameters:
        raise InputError(f"the regressor has no set_params, so {min(parameters)!r} cannot be set")
    regressor.fit(request.cube, request.outputs)
    return _Regression(regressor, request.space)
