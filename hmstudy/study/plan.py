"""The plan that a study file asks for: an arm for each problem, condition and branch."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from hmstudy.matching.history import History
from hmstudy.simulators.code_digests import code_digest
from hmstudy.store.manifest import LATER_DESIGN, TRUTH_OF, Arm, Manifest
from hmstudy.store.problems import describe
from hmstudy.store.steps import as_text
from hmstudy.strategies.own import Strategy
from hmstudy.study.definition import Study


def manifest_of(study: Study, replicates: int) -> Manifest:
    problems = {name: describe(problem) for name, problem in study.problems.items()}
    if plan := study.database:
        # A database in the results folder is known by its simulator and size; any other by its rows, once it is there.
        problems = {
            name: described | {"database": bool(plan.path) or plan.runs} for name, described in problems.items()
        }
    return Manifest(
        name=study.name,
        seed=study.seed,
        replicates=replicates,
        study_text=study.text,
        problems=problems,
        builtins=dict(study.builtins),
        scores=_digests_of_scores(study, study.problems),
        arms=tuple(arm for name in study.problems for swept in _conditions(study) for arm in _arms(study, name, swept)),
    )


def _digests_of_scores(study: Study, problems: Iterable[str]) -> dict[str, str]:
    truths = {TRUTH_OF + name: truth.shipped for name in problems if (truth := study.problems[name].truth)}
    return {name: code_digest(code.as_given()) for name, code in {**study.scores, **truths}.items()}


def _digests_of_parts(start: History, size: int) -> dict[str, str]:
    """Name a branch's own code. A design that leaves the first wave to the default can share that wave's runs."""
    strategy = start.settings.strategy
    later = isinstance(strategy, Strategy) and strategy.leaves_first_design(start, size)
    return {LATER_DESIGN if later and role == "design" else role: each for role, each in strategy.digests().items()}


def _conditions(study: Study) -> Iterator[dict[str, Any]]:
    keys = sorted(study.sweep)
    return (dict(zip(keys, values, strict=True)) for values in product(*(study.sweep[key] for key in keys)))


def _arms(study: Study, problem: str, swept: dict[str, Any]) -> Iterator[Arm]:
    size = swept.get("runs_per_wave")
    sizes = [int(each) for each in str(size).split("/")] if size else study.sizes_for(problem)
    arms, scores = {}, _digests_of_scores(study, [problem])
    for branch in study.branches:
        settings = study.settings(branch, swept)
        arms[branch] = Arm(
            problem=problem,
            condition=", ".join(f"{key}={as_text(value)}" for key, value in swept.items()),
            branch=branch,
            waves=study.budget.waves_to_spend(sizes, settings.repeats, swept.get("waves", study.waves)),
            runs_per_wave=sizes[-1],
            earlier_sizes=sizes[:-1],
            settings=settings.plain(),
            budget=study.budget.plain(),
            approximated=bool(study.problems[problem].approximations) and settings.strategy.uses_approximations,
            plugins=_digests_of_parts(History.start(study.problems[problem], settings, study.seed), sizes[0]),
            scores=scores,
            perfect_model=study.perfect_model,
            noise=swept.get("noise", 1.0),
            swept=swept,
        )
    yield from arms.values()
    if redraw := study.redraw:
        for branch in redraw.branches or study.branches:
            for wave in redraw.waves or range(1, arms[branch].waves + 1):
                if wave <= arms[branch].waves:
                    repairs = {"branch": branch, "wave": wave, "draws": redraw.draws, "what": sorted(redraw.what)}
                    yield replace(arms[branch], branch=f"{branch}-redrawn{wave}", repairs=repairs)
