"""The `screen`, `size` and `pick` commands, which judge or choose points by one stored match."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from hmstudy.cli.console import say
from hmstudy.cli.options import Address, Cpus, ResultsFolder
from hmstudy.errors import InputError

if TYPE_CHECKING:
    from hmstudy.matching.history import History

ProblemName = Annotated[str | None, Option(metavar="NAME", help="[default: the study's first]")]
BranchName = Annotated[str | None, Option(metavar="NAME", help="[default: adaptive, or else the study's first]")]
Condition = Annotated[str | None, Option(metavar="TEXT", help="Of a sweep, as `status` shows it. [default: the first]")]
Replicate = Annotated[int, Option(min=1, metavar="N")]
WaveNumber = Annotated[int | None, Option(min=1, metavar="N", help="NROY space after this wave. [default: the last]")]


def screen(
    folder: ResultsFolder,
    points: Annotated[Path, Argument(metavar="POINTS", help="A table with a column for each input, of any length.")],
    output: Annotated[Path | None, Option(metavar="FILE", help="CSV or .parquet. [default: standard output]")] = None,
    cpus: Cpus = None,
    address: Address = None,
    problem: ProblemName = None,
    branch: BranchName = None,
    condition: Condition = None,
    replicate: Replicate = 1,
    wave: WaveNumber = None,
) -> None:
    """Give each row of a table its `implausibility`, and say under `nroy` whether it is not ruled out yet."""
    from hmstudy.cluster.compute import Compute
    from hmstudy.cluster.screening import screen_file

    history = _chosen_match(folder, problem, branch, condition, replicate, wave)
    with Compute(cpus, address) as compute:
        kept, rows = screen_file(history, points, output or sys.stdout.buffer, compute)
    say(f"{kept:,} of {rows:,} points are not ruled out.")


def size(
    folder: ResultsFolder,
    points: Annotated[float, Option(min=1, max=1e15, metavar="N", help="How many to screen, such as 1e9.")] = 1e7,
    seed: Annotated[int | None, Option(min=0, metavar="N", help="[default: the match's own]")] = None,
    cpus: Cpus = None,
    address: Address = None,
    problem: ProblemName = None,
    branch: BranchName = None,
    condition: Condition = None,
    replicate: Replicate = 1,
    wave: WaveNumber = None,
) -> None:
    """Estimate the size of NROY space from a fixed number of uniform points."""
    from hmstudy.cluster.compute import Compute

    history = _chosen_match(folder, problem, branch, condition, replicate, wave)
    with Compute(cpus, address) as compute:
        volume = history.nroy.volume(points=int(points), seed=seed, workers=compute.at_need)
    value, low, high = (f"{100 * share:.6g}%" for share in (volume.value, volume.low, volume.high))
    typer.echo(f"{value} (95% interval {low} to {high}), from {volume.points:,} points")


def pick(
    folder: ResultsFolder,
    count: Annotated[int, Option(min=1, metavar="N", help="How many input sets.")] = 10,
    problem: ProblemName = None,
    branch: BranchName = None,
    condition: Condition = None,
    replicate: Replicate = 1,
    wave: WaveNumber = None,
) -> None:
    """Print, as CSV, a few plausible input sets that span NROY space and its forecasts."""
    from hmstudy.analysis.projection_ensemble import projection_ensemble
    from hmstudy.files.writing import write_csv

    history = _chosen_match(folder, problem, branch, condition, replicate, wave)
    write_csv(projection_ensemble(history, count), sys.stdout.buffer)


def _chosen_match(
    folder: str, problem: str | None, branch: str | None, condition: str | None, replicate: int, wave: int | None
) -> "History":
    from hmstudy.api.results import load

    results = load(folder)
    arm, history = results.arm(problem, branch, condition), results.history(problem, branch, replicate, condition)
    if (last := history.next_wave - 1) < (wave or 1):
        raise InputError(f"{arm}, replicate {replicate}, has no wave {wave or 1} yet; it has {last}")
    history = history.until(wave or last)
    if len(results.arms) > 1 or results.replicates > 1:
        say(
            f"Using {arm}, replicate {replicate}, wave {wave or last}. "
            "Choose with --problem, --branch, --condition, --replicate and --wave."
        )
    return history
