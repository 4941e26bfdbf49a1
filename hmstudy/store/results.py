"""Stored results, as DataFrames and as matches."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

import pandas as pd
import pyarrow as pa

from hmstudy.arguments import with_explanations
from hmstudy.errors import DamagedError, InputError
from hmstudy.files.frames import to_frame
from hmstudy.matching.history import History
from hmstudy.matching.revising import judged_again
from hmstudy.problem import Problem
from hmstudy.simulators.runs import gathered, runs_as_arrow, unmarked
from hmstudy.store import format1
from hmstudy.store.course import Course
from hmstudy.store.databases import stored_problems
from hmstudy.store.folder import Folder
from hmstudy.store.layout import RECORD, TABLES, file_of
from hmstudy.store.lock import has_writer
from hmstudy.store.manifest import TRUTH_OF, Arm, Manifest
from hmstudy.store.record import Record
from hmstudy.store.replacement import current
from hmstudy.store.steps import ensemble_of
from hmstudy.store.tables import LABEL, Reached, Tables, WaveId
from hmstudy.store.wave_tables import KEYS
from hmstudy.store.waves import wave_from
from hmstudy.strategies import roles

Arguments = ParamSpec("Arguments")
Found = TypeVar("Found")


def _repairing(
    read: Callable[Concatenate["Results", Arguments], Found],
) -> Callable[Concatenate["Results", Arguments], Found]:
    """If a method meets a missing or damaged file, have the folder repaired, and try once more."""

    @wraps(read)
    def guarded(self: "Results", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Found:
        try:
            return read(self, *args, **kwargs)
        except DamagedError as damage:
            if self._repaired:
                raise
            self._repaired = True
            self._repair(damage)
            self._open()
            found, self._repaired = read(self, *args, **kwargs), False
            return found

    return guarded


@with_explanations
class Results:
    """The tables and matches in a results folder, read when they are first asked for.

    Every table has the columns `problem`, `condition`, `branch`, `replicate` and `wave`. A wave that branches share
    appears under each of them.
    """

    def __init__(self, folder: Folder) -> None:
        self.folder, self._repaired = folder, False
        self._open()

    def _repair(self, damage: DamagedError) -> None:
        """Make what the folder lacks again. That needs more than this package has, so a subclass does it."""
        raise damage

    @_repairing
    def _open(self) -> None:
        for cached in ("_record", "_reached", "_unfinished"):
            vars(self).pop(cached, None)
        self._source = current(self.folder)
        self.manifest = manifest = format1.with_size(self._source, Manifest.read(self._source))
        self._tables = Tables(self._source, manifest)
        self.name, self.study_text, self.builtins = manifest.name, manifest.study_text, manifest.builtins
        self.arms, self.replicates = list(manifest.arms), manifest.replicates
        self.provenance = {
            "seed": manifest.seed,
            "versions": manifest.versions,
            "format_version": manifest.format_version,
        }
        self.swept = list(dict.fromkeys(key for arm in self.arms for key in arm.swept))
        self.planned = manifest.replicates * sum(arm.waves > 0 for arm in self.arms)
        if not self._source.exists(file_of("waves")):
            self._require_recorded_waves()

    def _require_recorded_waves(self) -> None:
        stored = {wave for wave, outcome in self._tables.outcomes().items() if outcome == "wave"}
        # A writer may have stored more since the pending files were listed.
        if not has_writer(self.folder) and not self._record.waves.keys() <= stored:
            raise DamagedError(f"{self.folder} lacks the tables of some waves")

    def __repr__(self) -> str:
        return f"<Results {self.name!r} in {self.folder}: {self.finished} of {self.planned} matches finished>"

    @cached_property
    @_repairing
    def problems(self) -> dict[str, Problem]:
        """The `hm.Problem` of each of the study's problems, by name. Code is never stored, so none is in them."""
        return stored_problems(self._source, self.manifest, in_use=any(each.waves for each in self._reached.values()))

    @cached_property
    def _record(self) -> Record:
        return Record(self._source.subfolder(RECORD))

    @property
    def record(self) -> pd.DataFrame:
        """A DataFrame of every run that the folder was ever given, including those that were taken back.

        Beside each run's own columns are `problem`, `ensemble`, `withdrawn`, and the `fingerprint` of the simulator
        that made it.
        """
        return self._record.everything()

    @cached_property
    @_repairing
    def _reached(self) -> dict[tuple[int, int], Reached]:
        return self._tables.reached()

    @cached_property
    def _unfinished(self) -> dict[WaveId, pd.DataFrame]:
        """The runs of waves that are not stored yet."""
        waiting: dict[str, list[pa.Table]] = {}
        if self.manifest.format_version == 1:
            waiting = {name: runs for (_, name), runs in format1.unfinished_runs(self._source, self.manifest).items()}
        begun = waiting.keys() or self._record.batches.keys() - self._record.waves.values()
        found = {}
        for replicate in {int(number) for name in begun if (number := name.partition(".")[0]).isdigit()}:
            for position in range(len(self.arms)):
                wave = self._reached.get((replicate, position), Reached()).waves + 1
                if (name := ensemble_of(self.manifest, WaveId(replicate, position, wave))) in begun:
                    found[WaveId(replicate, position, wave)] = gathered(waiting.get(name) or self._record.tables(name))
        return found

    @property
    def finished(self) -> int:
        """How many of the planned matches have all their waves, or have come to a natural end."""
        return sum(
            replicate <= self.replicates
            and self.arms[arm].waves > 0
            and reached.finished(self._planned(replicate, arm))
            for (replicate, arm), reached in self._reached.items()
        )

    def _planned(self, replicate: int, arm: int) -> int:
        return self.manifest.revised(replicate, arm).in_all(self.arms[arm].waves)

    @property
    def complete(self) -> bool:
        """Whether every planned match has finished."""
        return self.finished == self.planned

    @_repairing
    def table(self, name: str, columns: list[str] | None = None, **equal_to: Any) -> pd.DataFrame:
        """Read part of a table without the rest, as in `table("samples", problem="f1", wave=[1, 4])`.

        Args:
            name: One of `"waves"`, `"runs"`, `"samples"`, `"diagnostics"`, `"validation"`, `"timings"`, `"emulators"`,
                `"redraws"` and `"stops"`.
            columns: The columns to read beside `problem`, `condition`, `branch`, `replicate` and `wave`. The default is
                all.
            **equal_to: For any column, the value or the list of values that a row must have.

        Returns:
            A DataFrame of those rows and columns.
        """
        if name not in TABLES:
            raise InputError(f"no table {name!r}; there are {', '.join(TABLES)}")
        wanted = {key: list(v) if pd.api.types.is_list_like(v) else [v] for key, v in equal_to.items()}
        unfinished = self._unfinished if name == "runs" else {}
        more = {wave: runs_as_arrow(unmarked(runs).assign(held_back=False)) for wave, runs in unfinished.items()}
        table = self._tables.read(name, columns, more, **wanted)
        if name in ("runs", "samples") and "problem" in wanted:
            table = table.drop_columns([c for c in self._foreign_columns(wanted["problem"]) if c in table.column_names])
        return to_frame(table)

    def _foreign_columns(self, problems: list[str]) -> set[str]:
        names = {
            problem: {
                name
                for described in (newest, *(each["before"] for each in self.manifest.revisions.get(problem, ())))
                for name in (*described["inputs"], *described["targets"], *described["forecasts"])
            }
            for problem, newest in self.manifest.problems.items()
        }
        return set().union(*names.values()).difference(*(names.get(problem, ()) for problem in problems))

    @cached_property
    def waves(self) -> pd.DataFrame:
        """A DataFrame with a row for each wave of each match.

        `nroy` is the share of the input space that is left, with its 95% interval from `nroy_low` to `nroy_high`, found
        by `method` from so many `points`. `truth_kept` and `perfect` (the size under an exact emulator) are null where
        the truth is unknown. The other columns are `kind`, `runs`, `failed`, `total_runs`, `cheap_runs`, `total_cost`,
        `rule`, `cutoff`, `nth`, `status`, `message`, `parts`, `notes`, `seconds`, each swept setting and each score. A
        perfect-model experiment adds `survived` and the true inputs.
        """
        waves = self.table("waves")
        if scores := [name for name in ("survived", *self.manifest.scores) if name in waves]:
            waves.attrs["scores"] = scores  # Summaries and comparisons take these up.
        for arm in self.manifest.arms:
            # A branch that is out of the study for now has not been scored by code that was edited since.
            for name in (name for name, digest in arm.scores.items() if digest != self.manifest.scores[name]):
                columns = [name] if name in waves else ["truth_kept", "perfect"] * name.startswith(TRUTH_OF)
                waves.loc[(waves[["problem", "condition", "branch"]] == list(arm.label)).all(axis=1), columns] = None
        return waves

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A DataFrame with a row for each run, including those of unfinished waves.

        It has `run`, the inputs, `run_seed`, the outputs, `status`, `failure`, any further columns and `held_back`.
        """
        return self.table("runs")

    @cached_property
    def samples(self) -> pd.DataFrame:
        """A DataFrame of uniform points of each wave's NROY space, with the inputs and their `implausibility`."""
        return self.table("samples")

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """A DataFrame with a row for each emulator of each wave, and the checks of `HistoryMatch.diagnostics`."""
        return self.table("diagnostics")

    @cached_property
    def validation(self) -> pd.DataFrame:
        """A DataFrame with a row for each prediction of a run that its emulator was not given.

        It has `output`, `check` (`"leave-one-out"` or `"out-of-sample"`), `observed`, the predicted `mean` and
        `variance`, and the standardised `error`.
        """
        return self.table("validation")

    @cached_property
    def timings(self) -> pd.DataFrame:
        """A DataFrame with the `seconds` that each `step` of each wave took."""
        return self.table("timings")

    @cached_property
    def redraws(self) -> pd.DataFrame:
        """A DataFrame with a row for each attempt at a wave that was drawn again.

        It has the `original` branch, `what` was drawn again, the number of the `draw`, `nroy` with `nroy_low` and
        `nroy_high`, `truth_kept`, `terms`, `active_inputs`, `valid`, `chosen`, `previous_nroy` and `levelled_off`.
        """
        return self.table("redraws")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A DataFrame of the matches that failed for good, with the `wave` each could not finish and the `cause`."""
        stops, positions = self.table("stops"), {arm.label: position for position, arm in enumerate(self.arms)}
        matches = zip(stops["replicate"], *(stops[key] for key in LABEL), strict=True)
        last = [self._planned(replicate, positions[tuple(label)]) for replicate, *label in matches]
        planned = (stops["wave"] <= last) & (stops["replicate"] <= self.replicates)
        return stops.loc[stops["failed"] & planned, [*KEYS.names, "cause"]].reset_index(drop=True)

    def arm(self, problem: str | None = None, branch: str | None = None, condition: str | None = None) -> Arm:
        """Return the plan of one arm of the study, which is one `problem` under one `branch` and one `condition`.

        What is left out is the study's first, except that the default strategy is preferred.
        """
        arms = sorted(self.arms, key=lambda arm: (arm.waves == 0, not roles.is_default(arm.branch)))
        for key, wanted in (("problem", problem), ("branch", branch), ("condition", condition)):
            choices = dict.fromkeys(getattr(arm, key) for arm in arms)
            if wanted is not None and wanted not in choices:
                raise InputError(f"{self.folder} has no {key} {wanted!r}; it has {', '.join(map(repr, choices))}")
            arms = [arm for arm in arms if wanted in (None, getattr(arm, key))]
        return arms[0]

    def started(self, arm: int, replicate: int) -> History | None:
        """Return one `replicate` of the arm at position `arm`, or None if it has no wave and no run that worked."""
        begun = self._unfinished.get(WaveId(replicate, arm, 1))
        if not self._reached.get((replicate, arm), Reached()).waves and (
            begun is None or (begun["status"] == "failed").all()
        ):
            return None
        problem, condition, branch = self.arms[arm].label
        return self.history(problem, branch, replicate, condition)

    @_repairing
    def history(
        self, problem: str | None = None, branch: str | None = None, replicate: int = 1, condition: str | None = None
    ) -> History:
        """Return one match of the study.

        Args:
            problem: The problem's name. The default is the first.
            branch: The branch's name. The default is the default strategy's if the study has it, and otherwise the
                first.
            replicate: The replicate's number, counted from 1 (the default).
            condition: The condition of a sweep, such as `"cutoff=2.5"`. The default is the first.

        Returns:
            A `History`, with its `runs`, `waves`, `emulators` and `nroy`. Every analysis of a match accepts it, and
            `HistoryMatch.of` carries on from it.

        Raises:
            InputError: If the study has no such problem, branch, replicate or condition.
        """
        arm = self.arm(problem, branch, condition)
        position = self.arms.index(arm)
        if (replicate, position) not in self._reached and not 1 <= replicate <= self.replicates:
            raise InputError(f"{self.folder} has no replicate {replicate}; it has 1 to {self.replicates}")
        stored = self._reached.get((replicate, position), Reached()).waves
        if WaveId(replicate, position, stored + 1) in self._record.waves:
            self._require_recorded_waves()
        waves = self._tables.whole(WaveId(int(replicate), position, wave) for wave in range(1, stored + 1))
        matched = self.problems[arm.problem]
        made = [wave_from(place.wave, waves[place], matched) for place in sorted(waves)]
        if made and arm.has_own_problem:
            matched = replace(matched, targets=made[0].problem.targets)
        history = (course := Course.of(self.manifest, replicate, position, matched)).through(made)
        history = replace(
            history, unfinished=self._unfinished.get(WaveId(replicate, position, stored + 1), history.unfinished)
        )
        while history.next_wave in course.revisions:  # Its writer was cut short, or is still at work.
            history = (ready := course.ready(history)).then(judged_again(ready))
        return replace(
            history,
            size=arm.size(history.waves_of_runs + 1) or None,
            fingerprint=self._record.fingerprints[arm.problem],
        )
