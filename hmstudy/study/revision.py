"""Revising every match in a results folder to the problem that its study file now states."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hmstudy.errors import InputError
from hmstudy.matching.revising import changes_between, revised, today
from hmstudy.problem import Problem
from hmstudy.progress import Progress
from hmstudy.simulators.earlier_runs import require_same_earlier
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.store.databases import stored_problems
from hmstudy.store.folder import Folder
from hmstudy.store.layout import holds_results
from hmstudy.store.manifest import Manifest
from hmstudy.store.problems import restore
from hmstudy.store.results import Results
from hmstudy.store.writer import Writer, writing
from hmstudy.study.definition import Study
from hmstudy.study.plan import manifest_of
from hmstudy.study.schedule import Schedule


def revise_folder(
    study: Study, folder: Folder, work_through: Callable[[Schedule], None], progress: Progress
) -> list[str]:
    """Judge each match's runs again under the study's problem, and return what changed. No simulator is called."""
    if not holds_results(folder):
        raise InputError(f"{folder} holds no results, so there is nothing to revise; just run the study")
    with writing(folder) as writer:

        def catch_up() -> None:
            problems = stored_problems(folder, writer.manifest, in_use=False)
            for name in problems.keys() & study.problems.keys():
                problems[name] = replace(problems[name], truth=study.problems[name].truth)
            schedule = Schedule(writer, problems, (), progress, study=study)
            if schedule.waves_left:
                work_through(schedule)
            writer.tables.compact()

        catch_up()  # An earlier revision may have been cut short.
        wanted = manifest_of(study, study.replicates)
        changes = _plan_revisions(study, writer, wanted) if writer.record.has_worked() else []
        kept = replace(writer.manifest, study_text=study.text, problems=wanted.problems)
        writer.adopt(kept if writer.record.has_worked() else wanted)
        catch_up()
    return changes


def _plan_revisions(study: Study, writer: Writer, plan: Manifest) -> list[str]:
    """Put a revision of each problem that differs into the plan, once every match is known to be able to take it."""
    stored, results, changes, revisions = writer.manifest, Results(writer.folder), list[str](), {}
    wanted = plan.problems
    replace(
        stored, problems=stored.problems | {n: each for n, each in wanted.items() if n in stored.problems}
    ).require_no_conflict(plan, writer.folder)
    for name in (name for name in wanted if name in stored.problems):
        before, old = stored.problems[name], results.problems[name]
        given = {key: value for each in stored.revisions.get(name, ()) for key, value in each["earlier"].items()}
        require_same_earlier(study.earlier, old, given)
        if not stored.conflicts(replace(stored, problems={name: wanted[name]})):
            continue
        if before["database"] != wanted[name]["database"] or any(
            arm.repairs or arm.has_own_problem for arm in stored.arms
        ):
            raise InputError(
                "a revision cannot change a study's database, and a study cannot be revised if it has [redraw], "
                "perfect_model or a sweep of targets"
            )
        new = restore(wanted[name], old.simulator)
        earlier = {key: value for key, value in study.earlier.items() if key not in old.inputs}
        entry = {"before": before, "earlier": earlier, "date": today()}
        revisions[name] = [*stored.revisions.get(name, ()), entry | {"waves": _waves(results, name, new, earlier)}]
        changes += changes_between(old, new, earlier)
    if revisions:
        writer.revise({name: wanted[name] for name in revisions}, revisions)
    for name in (name for name in revisions if revisions[name][-1]["earlier"]):
        writer.record.set_fingerprint(name, Fingerprint())  # A new input needs an edited simulator.
    return changes


def _waves(results: Results, name: str, new: Problem, earlier: dict[str, Any]) -> dict[str, list[int]]:
    """Return the wave at which each match of a problem is revised, by arm and replicate, or 0 if it has no runs."""
    waves: dict[str, list[int]] = {}
    replicates = max(results.replicates, results.waves["replicate"].max() if len(results.waves) else 0)
    for position, arm in enumerate(results.arms):
        for replicate in range(1, replicates + 1) if arm.problem == name else ():
            history = results.started(position, replicate)
            if history:
                revised(history, new, earlier, "")
            waves.setdefault(str(position), []).append(history.next_wave if history else 0)
    return waves
