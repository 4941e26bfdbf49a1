"""The tree of work that a study file asks for. Work is named by what it depends on, so equal work has one name."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from hashlib import blake2b
from itertools import product
from typing import Any

from hmstudy.matching.settings import Settings
from hmstudy.simulators.running import fingerprint
from hmstudy.store.manifest import Arm, Manifest
from hmstudy.store.problems import describe
from hmstudy.study.file import Study


@dataclass(frozen=True)
class Step:
    """One wave of an arm. Arms with the same `design` share its runs; with the same `wave`, everything."""

    design: str
    wave: str
    redraws: str | None = None
    """The wave that this one draws again, and so must wait for."""
    draws: int = 0

    def journal_name(self, replicate: int, draw: int = 0) -> str:
        return f"{replicate}.{self.design}.{draw}"

    def journal_names(self, replicate: int) -> list[str]:
        return [self.journal_name(replicate, draw) for draw in range(self.draws + 1)]


def manifest_of(study: Study, replicates: int) -> Manifest:
    problems = {name: describe(problem) for name, problem in study.problems.items()}
    simulators = {name: fingerprint(problem) for name, problem in study.problems.items()}
    if plan := study.database:
        # A database in the results folder is known by its simulator and size; any other by its rows, once it is there.
        problems = {
            name: described | {"database": bool(plan.path) or plan.runs} for name, described in problems.items()
        }
        simulators = {} if plan.path else simulators
    return Manifest(
        name=study.name,
        seed=study.seed,
        replicates=replicates,
        study_text=study.text,
        problems=problems,
        builtins=dict(study.builtins),
        simulators=simulators,
        arms=tuple(arm for name in study.problems for swept in _conditions(study) for arm in _arms(study, name, swept)),
    )


def _conditions(study: Study) -> Iterator[dict[str, Any]]:
    keys = sorted(study.sweep)
    return (dict(zip(keys, values, strict=True)) for values in product(*(study.sweep[key] for key in keys)))


def _arms(study: Study, problem: str, swept: dict[str, Any]) -> Iterator[Arm]:
    options = {key: value for key, value in swept.items() if key not in ("waves", "runs_per_wave", "noise")}
    arms = {
        branch: Arm(
            problem=problem,
            condition=", ".join(f"{key}={_text(value)}" for key, value in swept.items()),
            branch=branch,
            waves=swept.get("waves", study.waves),
            runs_per_wave=swept.get("runs_per_wave") or study.runs_for(problem),
            settings=asdict(study.settings(branch, **options)),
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


def _text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def steps_of(arm: Arm, waves: int) -> list[Step]:
    settings, steps = Settings(**arm.settings), []
    before = name_of(arm.problem, arm.noise)
    for wave in range(1, waves + 1):
        design = name_of(before, arm.runs_per_wave, *settings.design_key(wave))
        step = Step(design, name_of(design, *settings.analysis_key(wave)))
        if arm.repairs and arm.repairs["wave"] == wave:
            # The branch is part of the name, for its records say which branch they repair.
            redrawn = name_of(step.wave, str(sorted(arm.repairs.items())))
            step = Step(redrawn, name_of(redrawn), redraws=step.wave, draws=arm.repairs["draws"])
        steps.append(step)
        before = step.wave
    return steps


def name_of(*parts: Any) -> str:
    text = "\0".join("" if part is None else _text(part) for part in parts)
    return blake2b(text.encode(), digest_size=8).hexdigest()
