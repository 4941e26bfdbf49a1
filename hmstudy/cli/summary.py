"""The table that `run` closes with and `status` prints."""

import re
from textwrap import shorten
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from hmstudy.store.status import Status

FAILURES_SHOWN, NOTES_SHOWN = 5, 12


def show_notes(waves: list[dict[str, Any]], matches: int, console: Console) -> None:
    """Print every wave's notes. With several matches, those that differ only in their numbers are given once."""
    alike: dict[str, list[tuple[dict[str, Any], str]]] = {}
    for wave in waves:
        for note in wave["notes"].splitlines():
            key = f"{wave['wave']} {note}" if matches <= 1 else re.sub(r"[-+.,%\d]*\d\S*[ ,]*", "", note)
            alike.setdefault(key, []).append((wave, note))
    for (wave, note), *others in list(alike.values())[: NOTES_SHOWN if matches > 1 else None]:
        whose = f"{wave['problem']} {wave['branch']}, replicate {wave['replicate']}, wave" if matches > 1 else "Wave"
        console.print(
            f"{whose} {wave['wave']}: {note}" + f" ({len(others):,} more like this)" * bool(others), soft_wrap=True
        )
    if matches > 1 and len(alike) > NOTES_SHOWN:
        console.print(f"{len(alike) - NOTES_SHOWN:,} other kinds of note are in waves.parquet.")


def show_status(status: Status, console: Console) -> None:
    console.print(f"{status.name}: {_state(status)}", soft_wrap=True)
    if status.arms:
        console.print(_table(status))
    if status.planned == 1 and status.arms[0].newest:
        console.print(status.arms[0].newest[0]["message"], soft_wrap=True)
    if status.failed:
        _show_failures(status, console)


def _state(status: Status) -> str:
    if not status.planned:
        return "no waves yet"
    state = "running" if status.running else "complete" if status.finished == status.planned else "unfinished"
    stored = sum(min(match.waves, arm.arm.waves) for arm in status.arms for match in arm.matches)
    waves = status.replicates * sum(arm.arm.waves for arm in status.arms)
    return f"{state}; {status.finished:,} of {status.planned:,} matches finished, {stored:,} of {waves:,} waves stored"


def _table(status: Status) -> Table:
    arms = status.arms
    labels = {key: [getattr(each.arm, key) for each in arms] for key in ("problem", "condition", "branch")}
    figures = {
        "replicates": [f"{each.finished}/{status.replicates}" for each in arms],
        "wave": [f"{each.wave}/{each.arm.waves}" for each in arms],
        "NROY": [_percent(each.mean("nroy"), ".3g") for each in arms],
        "truth kept": [_percent(each.mean("truth_kept"), ".1f") for each in arms],
    }
    shown = {title: cells for title, cells in (labels | figures).items() if any(cells)}
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for title in shown:
        table.add_column(title, justify="left" if title in labels else "right", overflow="fold")
    for row in zip(*shown.values(), strict=True):
        table.add_row(*row)
    return table


def _percent(fraction: float | None, style: str) -> str:
    return "" if fraction is None else f"{100 * fraction:{style}}%"


def _show_failures(status: Status, console: Console) -> None:
    lines = [f"{len(status.failed):,} of {status.planned:,} matches failed:"]
    for arm, place, cause in status.causes[:FAILURES_SHOWN]:
        gist = shorten(cause.partition("Traceback")[0], 600, placeholder=" ...")
        lines.append(f"  {arm}, replicate {place.replicate}, wave {place.wave}: {gist}")
    lines.append(
        "The report and results.failures give each cause in full. Running the study again retries them all; "
        f"--only {status.failed[0].replicate} retries one replicate."
    )
    console.print("\n".join(lines), soft_wrap=True)
