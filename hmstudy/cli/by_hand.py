"""Commands for one's own model: init, and for runs made elsewhere, propose, add and undo."""

import shlex
import sys
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from hmstudy.cli.console import say
from hmstudy.cli.options import Out, StudyFile
from hmstudy.errors import HmstudyError, InputError

if TYPE_CHECKING:
    from hmstudy.api.match import HistoryMatch
    from hmstudy.store.folder import Folder
    from hmstudy.study.definition import Study

SIMULATORS = {
    "function": '\n[simulator]\nfunction = "model.py:simulate"\n',
    "command": '\n[simulator]\ncommand = ["{python}", "model.py", "{contacts}", "{recovery}", "{first_cases}"]\n'
    "timeout = 60   # seconds a run\n",
    "none": "",
}


def init(
    folder: Annotated[Path, Argument(metavar="[DIR]", help="[default: here]", show_default=False)] = Path(),
    simulator: Annotated[
        Literal["function", "command", "none"], Option(help="How the model is run; none is for runs made elsewhere.")
    ] = "function",
) -> None:
    """Write a study file and a small epidemic model to start from."""
    texts = {name: (files(__package__) / "starter" / f"{name}.txt").read_text() for name in ("study.toml", "model.py")}
    texts["study.toml"] += SIMULATORS[simulator]
    if taken := [str(folder / name) for name in texts if (folder / name).exists()]:
        raise InputError(f"{' and '.join(taken)} would be overwritten. Give a new folder: hmstudy init DIR")
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in texts.items():
        (folder / name).write_text(text)
    study = folder / "study.toml"
    say(f"Wrote {study} and {folder / 'model.py'}. Next: hmstudy {'propose' if simulator == 'none' else 'run'} {study}")


def propose(
    study: StudyFile,
    out: Out = None,
    runs: Annotated[int | None, Option(min=1, metavar="N", help="[default: the study's runs_per_wave]")] = None,
) -> None:
    """Print the next wave's design as CSV. Until runs are added, it is always the same."""
    from hmstudy.files.writing import write_csv
    from hmstudy.matching.budget import next_in

    plan, folder, match = _open(study, out)
    if not runs and (cause := plan.budget.why_stop(match.history)):
        raise HmstudyError(f"no further wave is proposed, as {cause}. --runs asks for one all the same")
    planned = plan.budget.next_size(match.history, next_in(plan.sizes_for(*plan.problems), match.history))
    design = match.propose(runs or planned)
    if design.empty:
        raise HmstudyError("no design can be drawn")
    write_csv(design, sys.stdout.buffer)
    wave = match.history.next_wave
    past = f", past the {plan.waves} that the study plans" * (match.history.waves_of_runs >= plan.waves)
    then = shlex.join(["hmstudy", "add", str(study), "RUNS.csv", *(["--out", str(folder)] if out else [])])
    say(f"Wave {wave}{past}: {len(design):,} runs. Put their outputs beside them, then: {then}")


def add(
    study: StudyFile,
    runs: Annotated[Path, Argument(metavar="RUNS.csv", help="Inputs and outputs as a table; - for a pipe.")],
    outputs: Annotated[
        list[Path] | None, Argument(metavar="[OUTPUTS]...", help="Files of outputs, if RUNS.csv has only the inputs.")
    ] = None,
    approximation: Annotated[
        str | None, Option(metavar="NAME", help="The approximation that made the runs. [default: the simulator]")
    ] = None,
    out: Out = None,
    write_report: Annotated[bool, Option("--report/--no-report", help="Write DIR/report.html.")] = True,
) -> None:
    """Make a wave of finished runs. Runs that were added before are not counted again."""
    from hmstudy.store.layout import REPORT
    from hmstudy.store.writer import locked

    _, folder, match = _open(study, out)
    with locked(folder):
        before = match.history
        match.add(runs, outputs or None, approximation=approximation)
        if changed := match.history.waves[-1:] != before.waves[-1:]:
            wave = match.history.waves[-1]
            what = f"{len(wave.every_run):,} runs added" if wave.number == before.next_wave else "fitted again"
            say(f"Wave {wave.number}: {what}. NROY space is {wave.volume}.\n{wave.message}")
        if changed or not folder.exists(REPORT):
            _renew_report(folder, write_report)


def undo(study: StudyFile, out: Out = None) -> None:
    """Take back the last wave. Its runs are kept in the results folder, as CSV or, with fields, as Parquet."""
    from itertools import count

    from hmstudy.files.frames import from_frame
    from hmstudy.files.writing import write_csv
    from hmstudy.problem.cells import has_array
    from hmstudy.store.layout import REPORT
    from hmstudy.store.parquet import parquet_bytes
    from hmstudy.store.writer import locked

    _, folder, match = _open(study, out)
    with locked(folder):
        if (runs := match.runs).empty:
            raise InputError("there is no wave to take back")
        wave = match.history.next_wave - match.history.unfinished.empty
        runs = runs[runs["wave"] == wave]
        suffix = "parquet" if any(has_array(runs[name]).any() for name in match.problem.layouts) else "csv"
        name = next(name for n in count(1) if not folder.exists(name := f"undone-{n}-wave{wave}.{suffix}"))
        if len(runs):
            with folder.writing(name) as file:
                write_csv(runs, file) if suffix == "csv" else file.write(parquet_bytes(from_frame(runs)))
        before, undone = match.history, match.undo()
        say(f"Wave {wave} is taken back." + f" Its {len(undone):,} runs are in {folder.locate(name)}" * bool(len(runs)))
        if len(match.history.stages) < len(before.stages):
            say("It was a revision, so the folder has the earlier problem again. Change the study file back to match.")
        _renew_report(folder, bool(match.history.waves) and folder.exists(REPORT))


def _open(path: Path, out: str | None) -> tuple["Study", "Folder", "HistoryMatch"]:
    """Return a study, its results folder, and its one match as that folder has it."""
    from hmstudy.api.match import HistoryMatch
    from hmstudy.api.results import load
    from hmstudy.matching.history import History
    from hmstudy.store.folder import Folder, default_out
    from hmstudy.store.layout import holds_results
    from hmstudy.store.matches import Naming, stored_match
    from hmstudy.study.file import load_study

    study = load_study(path, simulator=False)
    several = {
        "problems": len(study.problems) > 1,
        "branches": len(study.branches) > 1,
        "replicates": study.replicates > 1,
        "[sweep]": study.sweep,
        "[redraw]": study.redraw,
        "perfect_model": study.perfect_model,
    }
    if keys := [key for key, asked in several.items() if asked]:
        raise InputError(f"{path}: runs made elsewhere make a single match, but {keys[0]} asks for several")
    folder, [(name, problem)] = Folder(out or default_out(study.name)), study.problems.items()
    start = History.start(problem, study.settings(study.branches[0]), study.seed)
    naming = Naming(study.name, name, study.text, dict(study.builtins))
    history = stored_match(load(folder), start, naming) if holds_results(folder) else start
    return study, folder, HistoryMatch.of(history, folder, naming)


def _renew_report(folder: "Folder", wanted: bool) -> None:
    """Write the report again, or delete it: an old one would show waves that the folder no longer has."""
    from hmstudy.api.results import load, write_report
    from hmstudy.store.layout import REPORT

    if wanted:
        typer.echo(write_report(load(folder)))
    else:
        folder.delete(REPORT)
