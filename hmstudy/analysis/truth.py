"""The scoring of a match against the noise-free simulator, which nothing else may see."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc, chdtri, ndtr, softmax

from hmstudy.emulators.field.errors import Errors
from hmstudy.errors import InputError
from hmstudy.examples.builtin import BuiltIn
from hmstudy.matching.history import History
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Array, Problem, Target, numeric_columns
from hmstudy.problem.cells import stacked_cells
from hmstudy.problem.tempering import tempered
from hmstudy.seeds import Seed
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.protocol import Batch, Simulator
from hmstudy.simulators.running import all_runs_of, as_simulator

PERFECT_POINTS = 4000
FEWEST_PERFECT, PARTICLES, MOVES = 200, 2000, 10
MOST_DRAWS, MOST_ONE_BY_ONE = 30_000_000, 60_000
BLOCK = 20_000
# A target further off than this leaves a weight under 4e-5.
NEGLIGIBLE = 4.5


@dataclass(frozen=True)
class Score:
    truth_kept: float | None = None
    perfect: float | None = None


@dataclass(frozen=True, eq=False)
class Reference:
    """Weighted points that say where the true input may be, and the size of an exact emulator's NROY space."""

    cube: Array
    weights: Array
    perfect: float | None


def _exact_implausibilities(
    targets: Mapping[str, Target], outputs: pd.DataFrame, noise_sd: Mapping[str, float]
) -> Array:
    columns = numeric_columns(outputs, list(targets))
    pairs = zip(targets.items(), columns, strict=True)
    return np.array([target.implausibility(values, noise_sd.get(name, 0) ** 2) for (name, target), values in pairs])


@dataclass(frozen=True)
class Truth:
    """A noise-free simulator. Two are equal if their keys are, so that what is worked out from one can be kept."""

    key: str
    outputs: Callable[[pd.DataFrame], Mapping[str, Any]] = field(compare=False)
    noise_sd: tuple[tuple[str, float], ...] | None = None
    """The sd of the simulator's noise in each output, or None if the runs must show it."""
    most_draws: int = MOST_DRAWS
    stream: str = "own"
    """What its random points are keyed by. A digest of code would move the scores with every harmless edit."""

    @classmethod
    def of(cls, problem: Problem, known: BuiltIn | None = None) -> "Truth | None":
        """Return the truth that a problem gives, or else that of the built-in problem which it is."""
        if problem.truth is not None:
            model = as_simulator(problem.truth)
            most = MOST_ONE_BY_ONE if model.takes_one_run(list(problem.inputs)) else MOST_DRAWS // 10
            return cls(
                Fingerprint(model.fingerprint()).digest, partial(_call, model, problem.without_simulator), None, most
            )
        return None if known is None else cls.built_in(known)

    @classmethod
    def built_in(cls, known: BuiltIn) -> "Truth | None":
        return (
            None
            if known.truth is None
            else cls(known.name, known.truth, tuple(known.noise_sd.items()), stream=known.name)
        )

    def noise_in(self, history: History) -> tuple[tuple[str, float], ...]:
        """Return the noise's sds: as they are known or declared, or else from the first runs, to two digits."""
        if self.noise_sd is not None:
            return self.noise_sd
        runs, sds = history.with_waves(1).runs, {}
        exact = self.outputs(runs[list(history.problem.inputs)])
        for name in history.problem.numbers:
            errors = (runs[name] - exact[name]).dropna()
            _require_noise_alone(history, name, runs, errors)
            found = float(f"{np.sqrt(np.mean(errors**2)):.2g}") if len(errors) else 0.0
            sds[name] = found if (declared := history.problem.known_of(name).noise_sd) is None else declared
        return tuple(sds.items())


def _require_noise_alone(history: History, name: str, runs: pd.DataFrame, errors: pd.Series) -> None:
    """Refuse a truth whose gaps from the runs matter and follow a plane, as noise does not."""
    problem, squares = history.problem, np.sum(errors**2)
    if runs[name].notna().any() and errors.empty:
        raise InputError(f"the problem's truth gives no value of {name!r} at any run's inputs")
    runs = runs.loc[errors.index]
    if not squares > len(errors) * max(problem.numbers[name].variance, 1e-4 * runs[name].var()) / 100:
        return
    terms = np.column_stack([np.ones(len(runs)), problem.space.to_cube(runs), runs[name] - errors])
    weights, _, rank, _ = np.linalg.lstsq(terms, errors)
    left = np.sum((errors - terms @ weights) ** 2) / squares
    if problem.deterministic or (left < 0.5 and betainc((len(runs) - rank) / 2, rank / 2, left) < 1e-6):
        raise InputError(
            f"the problem's truth differs from the runs of {name!r} by more than noise, typically by "
            f"{np.sqrt(squares / len(errors)):.2g}. It must be the same simulator, with the same parameters"
        )


def _call(model: Simulator, problem: Problem, points: pd.DataFrame) -> dict[str, Array]:
    numbers = np.arange(len(points))
    inputs = {name: points[name].to_numpy() for name in problem.inputs}
    parts = list(model.run(Batch(numbers, numbers, inputs, list(problem.targets), problem.layouts)))
    if not any(problem.targets.keys() <= part.columns.keys() and not part.error for part in parts):
        fault = parts[0].error or f"it gave {', '.join(parts[0].columns)}"
        raise InputError(f"the problem's truth must give {', '.join(problem.targets)}, but {fault}")
    blank = [np.full(len(part.batch), np.nan) for part in parts]
    return {
        name: np.concatenate(
            [np.asarray(part.columns.get(name, none)) for part, none in zip(parts, blank, strict=True)]
        )
        for name in problem.targets
    }


@dataclass(frozen=True)
class _Case:
    """All that a reference depends on."""

    truth: Truth
    space_text: str
    targets: tuple[tuple[str, Any], ...]
    noise_sd: tuple[tuple[str, float], ...]
    rule: Rule
    problem: Problem = field(compare=False)


@lru_cache(maxsize=32)
def _reference(case: _Case) -> Reference:
    """Weight uniform points by their likelihood or, where too few of those come near the targets, sample it."""
    problem, rule, rng = case.problem, case.rule, Seed(0).child("truth", case.truth.stream).rng()
    cubes, weights, perfect, drawn = [], [], 0, 0
    while perfect < PERFECT_POINTS and drawn < case.truth.most_draws and not problem.fields:
        cube = problem.space.uniform(BLOCK, rng)
        outputs = pd.DataFrame(case.truth.outputs(problem.space.from_cube(cube)), copy=False)
        scores = np.nan_to_num(_exact_implausibilities(problem.numbers, outputs, dict(case.noise_sd)), nan=np.inf)
        matches = rule.combine(scores) < rule.cutoff
        near = matches if rule.nth > 1 else scores.max(axis=0) < NEGLIGIBLE
        cubes.append(cube[near])
        weights.append(np.ones(near.sum()) if rule.nth > 1 else np.exp(-0.5 * (scores[:, near] ** 2).sum(axis=0)))
        perfect, drawn = perfect + int(matches.sum()), drawn + BLOCK
    if perfect >= FEWEST_PERFECT or (drawn and rule.nth > 1):
        return Reference(np.vstack(cubes), np.concatenate(weights), perfect / drawn)
    return _sampled(case, rng, perfect / drawn if perfect else None)


def _sampled(case: _Case, rng: np.random.Generator, perfect: float | None) -> Reference:
    problem, space = case.problem, case.problem.space
    errors = {name: Errors(target) for name, target in problem.fields.items()}

    def misfits(cube: Array) -> Array:
        outputs = dict(case.truth.outputs(space.from_cube(space.snap(cube))))
        numbers = pd.DataFrame({name: outputs[name] for name in problem.numbers})
        total = np.sum(
            np.minimum(_exact_implausibilities(problem.numbers, numbers, dict(case.noise_sd)), 1e100) ** 2, axis=0
        )
        total = total + sum(_field_misfits(problem, name, each, outputs[name]) for name, each in errors.items())
        return np.nan_to_num(total, nan=1e300)

    starts, allows = space.uniform(PARTICLES, rng), lambda cube: space.allows(space.snap(cube))
    cube, logs, _ = tempered(lambda cube: -misfits(cube) / 2, starts, PARTICLES, MOVES, rng, allows)
    # If nothing comes near the observations, there is no truth to keep.
    values = len(problem.numbers) + sum(len(target.seen) for target in problem.fields.values())
    return Reference(space.snap(cube), np.full(len(cube), float(-2 * logs.max() < chdtri(values, 1e-6))), perfect)


def _field_misfits(problem: Problem, name: str, errors: Errors, column: Any) -> Array:
    misfits, target = np.full(len(column), 1e300), errors.field
    if (usable := problem.has_value(name, column)).any():
        gaps = target.sampled(stacked_cells(column[usable]).reshape(usable.sum(), -1)) - target.values
        misfits[usable] = np.sum(errors.whiten(gaps.T) ** 2, axis=0)
    return misfits


def true_outputs(known: BuiltIn, points: pd.DataFrame) -> pd.DataFrame:
    """Return a built-in problem's noise-free outputs at the points, or no columns if they are unknown."""
    return pd.DataFrame(known.truth(points) if known.truth else {}, index=points.index, copy=False)


def perfect_rows(problem: Problem, rows: pd.DataFrame, rule: Rule) -> Array:
    """Return a mask of the runs of a database that an exact emulator would keep. Failed runs are not kept."""
    scores = _exact_implausibilities(problem.numbers, rows, {}).reshape(-1, len(rows))
    if problem.fields:
        scores = np.vstack([scores, np.where(_in_best_region(problem, rows, rule.cutoff), 0, np.inf)])
    return rule.combine(np.nan_to_num(scores, nan=np.inf)) < rule.cutoff


def _in_best_region(problem: Problem, rows: pd.DataFrame, cutoff: float) -> Array:
    """Return a mask of the fewest runs that hold as much of the fields' posterior as `cutoff` sds would."""
    misfits = np.sum(
        [_field_misfits(problem, name, Errors(each), rows[name]) for name, each in problem.fields.items()], axis=0
    )
    most = np.quantile(misfits, 1 - 2 * ndtr(-cutoff), weights=softmax(-misfits / 2), method="inverted_cdf")
    return misfits <= min(most, 1e299)


def score(history: History, truth: Truth | None) -> Score:
    """Return the share of the truth kept after the last wave, and the perfect size under all the problem's targets."""
    problem = history.problem
    rule = history.settings.rule(problem.tests)
    if (rows := all_runs_of(problem)) is not None:
        perfect = perfect_rows(problem, rows, rule)
        cube = problem.space.to_cube(rows[perfect])
        reference = Reference(cube, np.ones(len(cube)), float(perfect.mean()))
    elif truth is not None:
        key = str(problem.space.plain()), tuple(problem.targets.items()), truth.noise_in(history)
        reference = _reference(_Case(truth, *key, rule, problem.without_simulator))
    else:
        return Score()
    if not reference.weights.sum():
        return Score(None, reference.perfect)
    return Score(float(np.average(history.nroy.keeps(reference.cube), weights=reference.weights)), reference.perfect)
