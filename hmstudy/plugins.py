"""Ready-made emulators and designs for `hm.Strategy`. They use only what any user's own could.

The emulators need the extra `surrogates`.
"""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from numpy.polynomial.legendre import legvander
from scipy.special import ndtr

import hmstudy as hm

MOST_TERMS, CANDIDATES_EACH = 2000, 20


def _require_scikit_learn() -> None:
    if not find_spec("sklearn"):
        raise hm.InputError("this emulator needs scikit-learn, from the extra `surrogates`: pip install scikit-learn")


def _scaled(inputs: Mapping[str, hm.Input], points: pd.DataFrame) -> np.ndarray:
    """Return the inputs that vary, each scaled to [-1, 1], with a row for each point."""
    varying = {name: each for name, each in inputs.items() if each.low < each.high}
    numbers = (
        each.numbers_of(points[name], name) if each.choices else points[name].to_numpy(float)
        for name, each in varying.items()
    )
    return np.transpose([each.to_cube(values) for each, values in zip(varying.values(), numbers, strict=True)])


@dataclass(frozen=True, eq=False)
class _Chaos:
    inputs: Mapping[str, hm.Input]
    degrees: np.ndarray
    """The degree in each input of each term, a row a term."""
    weights: np.ndarray

    def terms(self, points: pd.DataFrame) -> np.ndarray:
        table = legvander(_scaled(self.inputs, points).T, self.degrees.max()).transpose(0, 2, 1)
        terms = np.ones((len(self.degrees), len(points)))
        for term, axis in zip(*np.nonzero(self.degrees), strict=True):
            terms[term] *= table[axis, self.degrees[term, axis]]
        return terms.T

    def predict(self, points: pd.DataFrame) -> np.ndarray:
        return self.terms(points) @ self.weights


def polynomial_chaos(
    inputs: Mapping[str, hm.Input], runs: pd.DataFrame, output: str, seed: int, degree: int = 6
) -> Any:
    """Fit a sparse sum of Legendre polynomials, as Blatman and Sudret (2011) do. This is an emulator for `hm.Strategy`.

    Least-angle regression orders the terms, and as many are kept as give the least leave-one-out error.

    Args:
        inputs: The `hm.Input` of each input, by name.
        runs: A DataFrame of the runs that have the output.
        output: The name of the output's column.
        seed: Not used, as the fit draws no random numbers.
        degree: The highest total degree of a term, 6 by default. It is lowered until there are at most 2,000 terms to
            choose from.

    Returns:
        An object whose `predict(points)` gives a mean for each row of a DataFrame, and no variance.

    Raises:
        InputError: If scikit-learn is not installed, or `degree` is below 1.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> strategy = hm.Strategy(emulator=hm.plugins.polynomial_chaos, parameters={"degree": 2})
        >>> hm.history_match(problem, waves=1, runs_per_wave=20, seed=1, strategy=strategy).nroy.volume().value < 0.2
        True
    """
    _require_scikit_learn()
    from sklearn.linear_model import lars_path

    if degree < 1:
        raise hm.InputError(f"the degree of a polynomial chaos must be at least 1, not {degree}")
    dimension, values = _scaled(inputs, runs).shape[1], runs[output].to_numpy(float)
    degree = max(each for each in range(1, degree + 1) if each == 1 or math.comb(dimension + each, each) <= MOST_TERMS)
    choices = combinations_with_replacement(range(dimension + 1), degree)
    degrees = np.array([np.bincount(each, minlength=dimension + 1)[1:] for each in choices])
    terms = _Chaos(inputs, degrees, np.empty(0)).terms(runs)
    centred = terms[:, 1:] - terms[:, 1:].mean(axis=0)
    with warnings.catch_warnings(action="ignore"):
        # A higher degree must earn more to get in.
        sizes = (centred.std(axis=0) + 1e-12) * np.sqrt(degrees[1:].sum(axis=1))
        order = lars_path(centred / sizes, (values - values.mean()) / (values.std() or 1), max_iter=len(runs) // 2)[1]
    order = np.append(0, np.array(order, int) + 1)
    basis = np.linalg.qr(terms[:, order])[0]
    left = values[:, None] - np.cumsum(basis * (values @ basis), axis=1)
    errors = np.mean((left / np.maximum(1 - np.cumsum(basis**2, axis=1), 1e-9)) ** 2, axis=0)
    kept = order[: 1 + np.argmin(errors / (len(runs) - np.arange(1, len(order) + 1)))]
    return _Chaos(inputs, degrees[kept], np.linalg.lstsq(terms[:, kept], values)[0])


@dataclass(frozen=True, eq=False)
class _Network:
    inputs: Mapping[str, hm.Input]
    network: Any
    middle: float
    spread: float

    def predict(self, points: pd.DataFrame) -> np.ndarray:
        return self.middle + self.spread * self.network.predict(_scaled(self.inputs, points))


def neural_network(
    inputs: Mapping[str, hm.Input],
    runs: pd.DataFrame,
    output: str,
    seed: int,
    width: int = 24,
    layers: int = 1,
    penalty: float = 0.003,
) -> Any:
    """Fit a small neural network of tanh units. This is an emulator for `hm.Strategy`.

    Args:
        inputs: The `hm.Input` of each input, by name.
        runs: A DataFrame of the runs that have the output.
        output: The name of the output's column.
        seed: The seed of the starting weights.
        width: The number of units in each hidden layer, 24 by default.
        layers: The number of hidden layers, 1 by default.
        penalty: The weight of the penalty on the squared weights, 0.003 by default.

    Returns:
        An object whose `predict(points)` gives a mean for each row of a DataFrame, and no variance.

    Raises:
        InputError: If scikit-learn is not installed.

    Example:
        >>> import hmstudy as hm
        >>> import pandas as pd
        >>> runs = pd.DataFrame({"a": range(11)}).eval("y = 2 * a")
        >>> network = hm.plugins.neural_network({"a": hm.Input(0, 10)}, runs, "y", seed=1, width=8)
        >>> round(float(network.predict(pd.DataFrame({"a": [4.5]}))[0]))
        9
    """
    _require_scikit_learn()
    from sklearn.neural_network import MLPRegressor

    values = runs[output].to_numpy(float)
    network = MLPRegressor(
        hidden_layer_sizes=(width,) * layers,
        activation="tanh",
        solver="lbfgs",
        alpha=penalty,
        max_iter=500,
        tol=1e-6,
        random_state=seed,
    )
    with warnings.catch_warnings(action="ignore"):
        network.fit(_scaled(inputs, runs), (values - values.mean()) / (values.std() or 1))
    return _Network(inputs, network, values.mean(), values.std() or 1)


def largest_variance(match: Any, count: int, seed: int) -> pd.DataFrame | None:
    """Choose points of NROY space where the emulators are least sure. This is a design for `hm.Strategy`.

    Each emulator's variance is measured against its target's errors. A chosen point makes those near it less likely to
    be chosen.

    Args:
        match: The match so far, as `hm.Strategy` hands it to a design function.
        count: The most points to choose.
        seed: The seed with which candidates are drawn from NROY space.

    Returns:
        A DataFrame of up to `count` points. It is None until a wave has judged a target that is a single number, which
        leaves the design to the default strategy.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> strategy = hm.Strategy(design=hm.plugins.largest_variance)
        >>> len(hm.history_match(problem, waves=2, runs_per_wave=12, seed=1, strategy=strategy).runs)
        24
    """

    def worth(target: hm.Target, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return variance / (target.variance + np.median(variance) + 1e-300)

    return _one_at_a_time(match, count, seed, worth)


def most_doubt(match: Any, count: int, seed: int) -> pd.DataFrame | None:
    """Choose points of NROY space where the verdict is most in doubt. This is a design for `hm.Strategy`.

    At such a point, an exact emulator is as likely to rule it out as to keep it. A chosen point makes those near it
    less likely to be chosen.

    Args:
        match: The match so far, as `hm.Strategy` hands it to a design function.
        count: The most points to choose.
        seed: The seed with which candidates are drawn from NROY space.

    Returns:
        A DataFrame of up to `count` points. It is None until a wave has judged a target that is a single number, which
        leaves the design to the default strategy.

    Example:
        >>> import hmstudy as hm
        >>> inputs = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
        >>> problem = hm.Problem(inputs, {"y": hm.Target(1, sd=0.05)}, lambda a, b: 3 * a + b)
        >>> strategy = hm.Strategy(design=hm.plugins.most_doubt)
        >>> len(hm.history_match(problem, waves=2, runs_per_wave=12, seed=1, strategy=strategy).runs)
        24
    """

    def worth(target: hm.Target, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        reach, sd = match.nroy.rule.cutoff * target.variance**0.5, np.sqrt(variance) + 1e-300
        kept = ndtr((target.high + reach - mean) / sd) - ndtr((target.low - reach - mean) / sd)
        return kept * (1 - kept)

    return _one_at_a_time(match, count, seed, worth)


def _one_at_a_time(match: Any, count: int, seed: int, worth: Any) -> pd.DataFrame | None:
    """Take the candidate that is worth most, again and again. Each makes those near it worth less."""
    if not (match.waves and match.nroy.targets):
        return None
    candidates = match.nroy.sample(CANDIDATES_EACH * count, seed)
    worths = sum(
        worth(target, *match.emulators[name].predict(candidates)) for name, target in match.nroy.targets.items()
    )
    places, chosen = _scaled(match.problem.inputs, candidates), []
    reach = places.var(axis=0).sum() / count ** (2 / places.shape[1]) + 1e-300
    worths = worths + 1e-12
    for _ in range(min(count, len(candidates))):
        chosen.append(int(np.argmax(worths)))
        worths *= -np.expm1(-np.sum((places - places[chosen[-1]]) ** 2, axis=1) / reach / 2)
    return candidates.iloc[chosen]
