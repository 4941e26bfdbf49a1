"""A study, from Python or from a file, checked whole before any work starts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hmstudy.arguments import unknown, with_explanations
from hmstudy.errors import InputError
from hmstudy.examples.builtin import builtin
from hmstudy.matching.budget import USUAL_WAVES, Budget
from hmstudy.matching.driver import default_size
from hmstudy.problem import Problem
from hmstudy.simulators.running import all_runs_of
from hmstudy.simulators.shipping import Shipped, find_function, shipped
from hmstudy.store.manifest import Arm
from hmstudy.store.steps import TARGETS, under
from hmstudy.store.wave_tables import KEYS, WAVES
from hmstudy.strategies.names import BUILT_IN_NAMES, OPTIONS, settings_of, strategy_of
from hmstudy.strategies.own import FITS, Strategy
from hmstudy.strategies.protocol import BaseStrategy, Design, Lengths, Settings
from hmstudy.study.keys import first_mistake, naming
from hmstudy.study.perfect_model import require_drawable
from hmstudy.study.schema import BranchKeys, StudyKeys
from hmstudy.study.stated_problems import problems_of
from hmstudy.study.sweeps import varied

TAKEN_BY_SUMMARIES = (
    "survived",
    "size",
    "reached",
    "empty",
    "ended",
    "replicates",
    "total_seconds",
    "noise",
    "waves",
    "truth",
)


@dataclass(frozen=True)
class DatabasePlan:
    """A database to match on, built from `source`'s simulator when it is absent."""

    path: Path | None
    runs: int
    source: Problem
    columns: Mapping[str, str]


@with_explanations
class Study:
    """A replicated comparison of strategies on problems, for `hm.run_study`.

    The arguments are the keys of a study file, and are all checked at once. None stands for a key that is left out.
    Paths start from the current folder.

    The arguments from `inputs` to `candidates` state one problem as a study file does, in plain dicts and lists. In
    Python it is simpler to give an `hm.Problem` under `problems`.

    Args:
        problems: A dict from names to an `hm.Problem` or a built-in problem's name, or a list of built-in names.
        branches: The strategies to compare. This is a dict from names to an `hm.Strategy` or a built-in strategy's
            name, or a list of built-in names. The default is `["adaptive"]`.
        replicates: The number of independent repeats of each match, 1 by default.
        waves: The most waves in each match. The default is 4, or more with a limit, as in `hm.history_match`.
        runs_per_wave: The number of design points in a wave, or a list by wave. The default is a built-in problem's
            own, or else that of `hm.history_match`.
        seed: The seed from which every random number follows, 1 by default.
        name: The study's name, `"study"` by default. Results go to `reports/<name>` unless another folder is given.
        sweep: A dict from settings to lists of values, such as `{"cutoff": [2.5, 3]}`. Every combination is run, and is
            called a condition.
        scores: A dict from names to functions, each of which gets the match after every wave and returns a number. Each
            adds a column to `Results.waves`.
        perfect_model: Let each replicate draw a true input, and match observations that are simulated there. The
            default is false.
        max_runs: Stop once the whole match has cost so many runs of the simulator, added and failed ones included. The
            last wave is cut to fit.
        max_hours: Stop once the match's waves have taken so many hours in all.
        until_converged: Stop once the status is `"converged"`.
        until_size: Stop once NROY space is at most this share of the input space and is not empty, or the match has
            converged.
        cutoff: The implausibility at which an input is ruled out. The default is 3. Unless `nth` is given, it is raised
            where so many targets would together lose the true input more than 1% of the time.
        nth: Judge an input by the n-th largest of its implausibilities over the targets. The default is the largest.
        design: Where the runs go. `"default"` leaves that to the strategy. `"random"`, `"lhs"`, `"maximin"` and
            `"sobol"` choose the first wave's design, with uniform draws from NROY space after it. `"maximin_nroy"`
            spreads the points out at every wave.
        repeats: The number of runs at each design point, for a stochastic simulator. The default is 1.
        survivors: The number of points of NROY space from which its size is estimated, 1,000 by default.
        degree: The highest degree of the terms in the paper's emulators, 2 by default.
        lengths: How the paper's Gaussian process gets its correlation lengths. `"search"` (the default) is the paper's
            own search, and `"likelihood"` is restricted maximum likelihood.
        redraw: Which waves to draw again, as a dict with any of `branches`, `waves`, `draws` (20 by default) and `what`
            (`"design"`, `"fit"` or both).
        database: Draw the runs from a database, which is first built from the simulator if it is absent. This is a dict
            with any of `path`, `runs` (20,000 by default) and `columns`.
        earlier: For `hm.revise_study`, the value that each new input had until now, by name.
        inputs: Each input's range, such as `{"a": [0, 1]}`.
        targets: Each target's keys, such as `{"y": {"value": 1, "sd": 0.1}}`. Beside one built-in problem, they replace
            its own.
        simulator: The simulator's keys, such as `{"function": "model.py:simulate"}`.
        forecasts: The names of outputs that have no target but are emulated too.
        missing: Values that mean "no output".
        declared: The arguments of an `hm.Output` for any output, such as `{"y": {"low": 0}}`.
        deterministic: Whether running an input again gives the same outputs. The default is false.
        constraints: Conditions that every point must meet, such as `["a + b < 1"]`.
        crashes_rule_out: Whether inputs at which the simulator fails are ruled out. The default is false.
        approximations: Each cheaper model's `cost` and the keys of its simulator, by name.
        truth: The simulator without its noise, named as in `"model.py:exact"`.
        priors: A distribution for any input, such as `{"a": {"distribution": "beta", "a": 5, "b": 2}}`.
        candidates: The sd with which each of some outputs could be observed, by name.
        **respelled: Any of these keys as a study file may spell it, in another case or with hyphens or spaces.

    Raises:
        InputError: If a key is unknown or its value cannot be used. The message names the key.

    Example:
        >>> import hmstudy as hm
        >>> hm.Study(problems=["borehole"], branches=["adaptive", "gp1"], replicates=20, sweep={"cutoff": [2.5, 3]})
        <Study 'study': adaptive, gp1 on borehole, 20 replicate(s)>
    """

    def __init__(
        self,
        *,
        problems: Mapping[str, Any] | Sequence[str] | None = None,
        branches: Mapping[str, Any] | Sequence[str] | None = None,
        replicates: int | None = None,
        waves: int | None = None,
        runs_per_wave: int | Sequence[int] | None = None,
        seed: int | None = None,
        name: str | None = None,
        sweep: Mapping[str, Any] | None = None,
        scores: Mapping[str, Any] | None = None,
        perfect_model: bool | None = None,
        max_runs: int | None = None,
        max_hours: float | None = None,
        until_converged: bool | None = None,
        until_size: float | None = None,
        cutoff: float | None = None,
        nth: int | None = None,
        design: Design | None = None,
        repeats: int | None = None,
        survivors: int | None = None,
        degree: int | None = None,
        lengths: Lengths | None = None,
        redraw: Mapping[str, Any] | None = None,
        database: Mapping[str, Any] | None = None,
        earlier: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Any] | None = None,
        targets: Mapping[str, Any] | None = None,
        simulator: Mapping[str, Any] | None = None,
        forecasts: Sequence[str] | None = None,
        missing: Sequence[float] | None = None,
        declared: Mapping[str, Any] | None = None,
        deterministic: bool | None = None,
        constraints: Sequence[str] | None = None,
        crashes_rule_out: bool | None = None,
        approximations: Mapping[str, Any] | None = None,
        truth: str | None = None,
        priors: Mapping[str, Any] | None = None,
        candidates: Mapping[str, float] | None = None,
        **respelled: Any,
    ) -> None:
        keys = {key: value for key, value in locals().items() if key in StudyKeys.model_fields} | respelled
        self._read({key: value for key, value in keys.items() if value is not None}, "", Path.cwd(), "study", True)

    @classmethod
    def of_keys(cls, typed: dict[str, Any], text: str, folder: Path, default_name: str, open_code: bool) -> "Study":
        """Return the study that the keys of a study file state.

        Args:
            typed: The file's keys and values, as they were parsed.
            text: The file's text, which is stored with the results.
            folder: The folder from which its paths start.
            default_name: The study's name if the file gives none.
            open_code: Whether to open the simulators, which only making runs needs.
        """
        study = cls.__new__(cls)
        study._read(typed, text, folder, default_name, open_code)
        return study

    def _read(self, typed: dict[str, Any], text: str, folder: Path, default_name: str, open_code: bool) -> None:
        try:
            keys = StudyKeys.model_validate(typed)
        except ValidationError as error:
            raise InputError(first_mistake(error)) from None
        self.name, self.text, self.folder = keys.name or default_name, text, folder
        self.seed, self.replicates, self.runs_per_wave = keys.seed, keys.replicates, keys.runs_per_wave
        self.budget = Budget(**keys.model_dump(include={each.name for each in fields(Budget)}))
        self.waves, self.perfect_model = self.budget.waves(keys.waves, USUAL_WAVES), keys.perfect_model
        self.earlier, self.sweep, self.redraw = keys.earlier, keys.sweep.grid(), keys.redraw
        self.options = keys.model_dump(include=set(OPTIONS), exclude_none=True)
        self.problems = problems_of(keys, self.name, folder, open_code)
        self.builtins = {name: given for name, given in keys.problems.items() if isinstance(given, str)}
        self.strategies = {name: _strategy(name, given, folder) for name, given in keys.branches.items()}
        self.scores = {name: _score(name, code, folder) for name, code in keys.scores.items()}
        self.database = _database_plan(keys, self.problems, folder)
        _check_settings(self)
        _check_variations(self)

    @property
    def branches(self) -> tuple[str, ...]:
        """The names of the branches, in the order given."""
        return tuple(self.strategies)

    def sizes_for(self, name: str) -> list[int]:
        """Return the sizes of the first waves of the problem called `name`. The last stands for all later ones."""
        known = builtin(self.builtins[name]).runs_per_wave if name in self.builtins else None
        return list(self.runs_per_wave) or [known or default_size(self.problems[name])]

    def settings(self, branch: str, swept: Mapping[str, Any] = {}) -> Settings:
        """Return the settings of a `branch`, with the values in `swept` for one condition of the sweep."""
        strategy = self.strategies[branch].with_parameters(under(f"branches.{branch}.", swept))
        return settings_of(strategy, **self.options | {key: value for key, value in swept.items() if key in OPTIONS})

    def has_code_for(self, arm: Arm) -> bool:
        """Return whether a stored `arm` has parts of the user's own, and this study has that branch."""
        branch = arm.repairs["branch"] if arm.repairs else arm.branch
        return bool(arm.plugins and arm.waves) and branch in self.strategies

    def settings_for(self, arm: Arm) -> Settings:
        """Return this study's settings for the branch and the condition of a stored `arm`."""
        return self.settings(arm.repairs["branch"] if arm.repairs else arm.branch, arm.swept)

    def __repr__(self) -> str:
        branches, problems = ", ".join(self.branches), ", ".join(self.problems)
        return f"<Study {self.name!r}: {branches} on {problems}, {self.replicates:,} replicate(s)>"


def _strategy(name: str, given: Any, folder: Path) -> BaseStrategy:
    with naming("branches" if given == name else f"branches.{name}"):
        if isinstance(given, BranchKeys):
            code = {role: each for role in ("emulator", "design") if (each := getattr(given, role))}
            loaded: dict[str, Any] = {
                role: each if each in FITS else find_function(each, folder) for role, each in code.items()
            }
            given = Strategy(**given.model_dump() | loaded) if given.model_fields_set else name
        strategy = strategy_of(given)
        if re.fullmatch(BUILT_IN_NAMES, name) and strategy.name != name:
            raise InputError("this is the name of a built-in strategy; choose another for your own")
        return strategy.ready_to_send()


def _score(name: str, code: Any, folder: Path) -> Shipped:
    with naming(f"scores.{name}"):
        if not name.isidentifier() or name in (*KEYS.names, *WAVES.names, *OPTIONS, *TAKEN_BY_SUMMARIES):
            raise InputError("a score's name must be one word, and not that of a column of the table of waves")
        return shipped(code, folder)


def _database_plan(keys: StudyKeys, problems: dict[str, Problem], folder: Path) -> DatabasePlan | None:
    if keys.database is None:
        return None
    [source, *others] = problems.values()
    if others or all_runs_of(source) is not None:
        raise InputError("database: this table is for one problem, whose function or command can build it")
    path = folder / Path(keys.database.path).expanduser() if keys.database.path else None
    return DatabasePlan(path, keys.database.runs, source, keys.database.columns)


def _check_settings(study: Study) -> None:
    fewest_targets = min(problem.tests for problem in study.problems.values())
    study.settings(study.branches[0]).rule(1).require_targets(fewest_targets)
    for key in study.sweep.keys() & OPTIONS:
        for value in study.sweep[key]:
            with naming(f"sweep.{key}"):
                study.settings(study.branches[0], {key: value}).rule(1).require_targets(fewest_targets)
    if redraw := study.redraw:
        if study.budget.plain() or any(problem.approximations for problem in study.problems.values()):
            raise InputError("redraw: this needs waves of fixed sizes, so no budget and no approximations")
        for branch in set(redraw.branches or ()) - set(study.branches):
            raise InputError(f"redraw.branches: {unknown('branch', branch, study.branches)}")
        if max(redraw.waves or [0]) > study.waves:
            raise InputError(f"redraw.waves: must be from 1 to {study.waves}, the study's waves")
    if "noise" in study.sweep and (study.builtins.keys() != study.problems.keys() or study.database):
        raise InputError(
            "sweep.noise: this scales the noise of built-in problems, so it needs problems and no database"
        )


def _check_variations(study: Study) -> None:
    """Check the sweep's keys that have dots in them, and that a perfect-model experiment can be made."""
    for key, values in study.sweep.items():
        with naming(f"sweep.{key}"):
            target = key.removeprefix(TARGETS).rpartition(".")[0] if key.startswith(TARGETS) else ""
            if target and not any(target in problem.targets for problem in study.problems.values()):
                raise InputError(f"no problem has a target {target!r}")
            if key.startswith("branches.") and not any(under(f"branches.{name}.", {key: 0}) for name in study.branches):
                raise InputError(f"write branches.NAME.PARAMETER, where NAME is one of {', '.join(study.branches)}")
            if study.perfect_model and key.startswith(TARGETS) and key.endswith(".value"):
                raise InputError("a perfect-model experiment draws its own observations, so these would not be used")
            for name, strategy in study.strategies.items() if key in ("degree", "lengths") else ():
                if isinstance(strategy, Strategy) and strategy.takes(key):
                    raise InputError(
                        f"this may be the paper's setting or the parameter of {name}. For that, write "
                        f"branches.{name}.{key}; for the paper's, sweep it in a study without {name}"
                    )
            for value in values if "." in key else ():
                for branch in study.branches:
                    study.settings(branch, {key: value})
                for problem in study.problems.values():
                    varied(problem, {key: value})
    for problem in study.problems.values() if study.perfect_model else ():
        with naming("perfect_model"):
            require_drawable(problem)
