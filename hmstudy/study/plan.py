"""The plan that a study file asks for: an arm for each problem, condition and branch."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from hmstudy.store.manifest import Arm, Manifest
from hmstudy.store.problems import describe
from hmstudy.store.steps import as_text
from hmstudy.study.file import Study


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
        arms=tuple(arm for name in study.problems for swept in _conditions(study) for arm in _arms(study, name, swept)),
    )


def _conditions(study: Study) -> Iterator[dict[str, Any]]:
    keys = sorted(study.sweep)
    return (dict(zip(keys, values, strict=True)) for values in product(*(study.sweep[key] for key in keys)))


def _arms(study: Study, problem: str, swept: dict[str, Any]) -> Iterator[Arm]:
    options = {key: value for key, value in swept.items() if key not in ("waves", "runs_per_wave", "noise")}
    sizes = [swept["runs_per_wave"]] if "runs_per_wave" in swept else study.sizes_for(problem)
    arms = {
        branch: Arm(
            problem=problem,
            condition=", ".join(f"{key}={as_text(value)}" for key, value in swept.items()),
            branch=branch,
            waves=swept.get("waves", study.waves),
            runs_per_wave=sizes[-1],
            earlier_sizes=sizes[:-1],
            budget=study.budget.plain(),
            approximated=bool(study.problems[problem].approximations)
            and study.settings(branch).strategy.uses_approximations,
            settings=study.settings(branch, **options).plain(),
            noise=swept.get("noise", 1.0),
            swept=swept,
        )
        for branch in study.branches
    }
    yield from arms.values()
    if redraw := study.redraw:
        for branch in redraw.branches or study.branches:
            for wave in redraw.waves or range(1, arms[branch].waves + 1):
                if wave <= arms[branch].waves:
                    repairs = {"branch": branch, "wave": wave, "draws": redraw.draws, "what": sorted(redraw.what)}
                    yield replace(arms[branch], branch=f"{branch}-redrawn{wave}", repairs=repairs)
