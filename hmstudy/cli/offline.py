"""Commands for one's own model: init, and for runs made elsewhere, propose, add and undo."""

import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from hmstudy.cli.console import say
from hmstudy.cli.options import Out, StudyFile
from hmstudy.errors import HmstudyError, InputError

if TYPE_CHECKING:
    from hmstudy.match import HistoryMatch
    from hmstudy.store.folder import Folder
    from hmstudy.study.file import Study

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
    from hmstudy.tables import write_csv

    plan, folder = _open(study, out)
    match = _stored_match(plan, folder)
    with _notes_as_messages():
        design = match.propose(runs or plan.runs_for(*plan.problems))
    if design.empty:
        raise HmstudyError("no design can be drawn")
    write_csv(design, sys.stdout.buffer)
    wave = match.history.next_wave
    past = f", past the {plan.waves} that the study plans" * (wave > plan.waves)
    then = shlex.join(["hmstudy", "add", str(study), "RUNS.csv", *(["--out", str(folder)] if out else [])])
    say(f"Wave {wave}{past}: {len(design):,} runs. Put their outputs beside them, then: {then}")


def add(
    study: StudyFile,
    runs: Annotated[Path, Argument(metavar="RUNS.csv", help="Inputs and outputs as a table; - for a pipe.")],
    out: Out = None,
    write_report: Annotated[bool, Option("--report/--no-report", help="Write DIR/report.html.")] = True,
) -> None:
    """Make a wave of finished runs. Runs that were added before are not counted again."""
    from hmstudy.store import lock
    from hmstudy.store.matches import save_history

    plan, folder = _open(study, out)
    with lock.writing(folder):
        match = _stored_match(plan, folder)
        before = match.history
        with _notes_as_messages():
            match.add(runs)
        if match.history is before:
            return
        save_history(folder, match.history, plan.name, plan.text)
        wave = match.history.waves[-1]
        say(f"Wave {wave.number}: {len(wave.runs):,} runs added. NROY space is {wave.volume}.\n{wave.message}")
        _renew_report(folder, write_report)


def undo(study: StudyFile, out: Out = None) -> None:
    """Take back the last wave. Its runs are kept in a CSV file in the results folder."""
    from itertools import count

    from hmstudy.store import lock
    from hmstudy.store.matches import save_history
    from hmstudy.store.writing import REPORT
    from hmstudy.tables import write_csv

    plan, folder = _open(study, out)
    with lock.writing(folder):
        match = _stored_match(plan, folder)
        runs, wave = match.undo(), match.history.next_wave
        name = next(name for n in count(1) if not folder.exists(name := f"undone-{n}-wave{wave}.csv"))
        with folder.writing(name) as file:
            write_csv(runs, file)
        save_history(folder, match.history, plan.name, plan.text, shorter=True)
        say(f"Wave {wave} is taken back. Its {len(runs):,} runs are in {folder.locate(name)}")
        _renew_report(folder, bool(match.history.waves) and folder.exists(REPORT))


def _open(path: Path, out: str | None) -> tuple["Study", "Folder"]:
    from hmstudy.store.folder import Folder, default_out
    from hmstudy.study.file import load_study

    study = load_study(path, simulator=False)
    several = {
        "problems": len(study.problems) > 1,
        "branches": len(study.branches) > 1,
        "replicates": study.replicates > 1,
        "[sweep]": study.sweep,
        "[redraw]": study.redraw,
    }
    if keys := [key for key, asked in several.items() if asked]:
        raise InputError(f"{path}: runs made elsewhere make a single match, but {keys[0]} asks for several")
    return study, Folder(out or default_out(study.name))


def _stored_match(study: "Study", folder: "Folder") -> "HistoryMatch":
    from hmstudy.match import HistoryMatch
    from hmstudy.store.matches import load_history

    [problem] = study.problems.values()
    return HistoryMatch.of(load_history(folder, problem, study.settings(*study.branches), study.seed))


def _renew_report(folder: "Folder", wanted: bool) -> None:
    """An old report would show waves that the folder no longer has."""
    from hmstudy.store.results import load
    from hmstudy.store.writing import REPORT

    if wanted:
        from hmstudy.report.page import write_report

        typer.echo(write_report(load(folder)))
    else:
        folder.delete(REPORT)


@contextmanager
def _notes_as_messages() -> Iterator[None]:
    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = lambda message, *_, **__: say(str(message))
        yield
