"""The choice of the models that are averaged, and of their weights."""

from collections.abc import Sequence

import numpy as np

from hmstudy.emulators.adaptive.mixing import Mixture
from hmstudy.emulators.adaptive.model import SCEPTICISM_RUNS, Model, log_scores
from hmstudy.emulators.gp.widening import shortfall
from hmstudy.problem import Array, Target

MOST_MEMBERS, MOST_RIVALS = 3, 8
SHARES = (0.1, 0.25, 0.4)
# A further member must add 1 to the log score, and far more past this many runs, as it then slows screening.
COSTLY_RUNS = 200
# The plainest model's share, before any check, for each unit of the leading model's mean leverage.
SAFE_SHARE = 2.0


def _left_out(model: Model) -> Array:
    """Return the mean and variance for each run that is left out, made as poor as new runs may find them."""
    errors, sds = model.errors[0], model.errors[1] * model.flattery**0.5
    return np.array([model.posterior.training.values - errors * sds, sds**2 * model.calibration[1]])


def _errors(models: Sequence[Model], weights: Array, left_out: dict[Model, Array]) -> tuple[Array, Array]:
    """Return the mixture's standardised errors at runs that are left out, and its sds in the user's units."""
    values, scale = models[0].posterior.training.values, models[0].scale
    mixture = Mixture([model.scale for model in models], weights.tolist(), values)
    mean, variance = mixture.moments([left_out[model] for model in models])
    sds = np.sqrt(variance + 1e-300)
    return (values - mean) / sds, sds * scale.slope(scale.back(values))


def _score(models: Sequence[Model], weights: Array, left_out: dict[Model, Array]) -> float:
    return float(log_scores(*_errors(models, weights, left_out)).sum())


def narrowing(models: Sequence[Model], weights: Array) -> float:
    """Return the factor on a mixture's variance that its errors call for. Measured noise cannot be narrowed."""
    training = models[0].posterior.training
    if len(models) == 1 or training.replicated:
        return 1.0
    errors = _errors(models, weights, {model: _left_out(model) for model in models})[0]
    return min((len(errors) * shortfall(errors) + SCEPTICISM_RUNS) / (len(errors) + SCEPTICISM_RUNS), 1.0)


def weighed(models: Sequence[Model], target: Target | None, checked: bool) -> tuple[list[Model], Array]:
    """Return the few models whose average best predicts runs that are left out, and their weights.

    The first of `models` is the plainest. Until new runs have `checked` an emulator, it keeps a share that grows with
    the freedom that the others had to fit by chance.
    """
    if len(models) == 1:
        return list(models), np.ones(1)
    rivals = sorted(models, key=lambda model: model.loss + len(model.errors[0]) * np.log(model.flattery) / 2)
    left_out = {model: _left_out(model) for model in rivals[:MOST_RIVALS]}
    chosen, weights = rivals[:1], np.ones(1)
    price = 1 + (len(models[0].posterior.training) / COSTLY_RUNS) ** 3
    while len(chosen) < MOST_MEMBERS and not chosen[0].suffices(target):
        others = [model for model in left_out if model not in chosen]
        trials = [([*chosen, model], np.append(weights * (1 - share), share)) for model in others for share in SHARES]
        scores = [_score(*trial, left_out) for trial in trials]
        if max(scores, default=-np.inf) < _score(chosen, weights, left_out) + price:
            break
        chosen, weights = trials[int(np.argmax(scores))]
    if not checked and not chosen[0].suffices(target):
        if models[0] not in chosen:
            chosen, weights = [*chosen, models[0]], np.append(weights, 0)
        share = min(SAFE_SHARE * float(np.mean(chosen[0].leverage)), 0.5)
        weights = weights * (1 - share) + share * np.array([model is models[0] for model in chosen])
    return [model for model, weight in zip(chosen, weights, strict=True) if weight], weights[weights > 0]
