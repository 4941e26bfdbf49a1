"""Stored results, as DataFrames and as matches."""

from functools import cached_property
from typing import Any

import pandas as pd

from hmstudy.errors import InputError
from hmstudy.matching.history import History, match_seed
from hmstudy.matching.settings import Settings
from hmstudy.problem import Problem
from hmstudy.store.folder import Folder, Location
from hmstudy.store.manifest import FORMAT_VERSION, Arm, Manifest
from hmstudy.store.problems import restore
from hmstudy.store.records import KEYS, TABLES
from hmstudy.store.tables import LABEL, Reached, Slot, Tables
from hmstudy.store.waves import wave_from


def load(folder: Location | Folder) -> "Results":
    """Open a results folder, which may be any PyArrow file system URI. Tables are read when first asked for."""
    return Results(Folder.of(folder))


class Results:
    """Every table has the columns `problem`, `condition`, `branch`, `replicate` and `wave`.

    A wave that branches share appears under each of them.
    """

    def __init__(self, folder: Folder) -> None:
        manifest = Manifest.read(folder)
        self.folder, self._manifest, self._tables = folder, manifest, Tables(folder, manifest)
        self.name, self.study_text, self.builtins = manifest.name, manifest.study_text, manifest.builtins
        self.arms, self.replicates = list(manifest.arms), manifest.replicates
        self.provenance = {"seed": manifest.seed, "versions": manifest.versions, "format_version": FORMAT_VERSION}
        self.swept = list(dict.fromkeys(key for arm in self.arms for key in arm.swept))
        self.planned = manifest.replicates * sum(arm.waves > 0 for arm in self.arms)

    def __repr__(self) -> str:
        return f"<Results {self.name!r} in {self.folder}: {self.finished} of {self.planned} matches finished>"

    def _repr_html_(self) -> str:
        from hmstudy.report.page import results_html

        return results_html(self)

    @cached_property
    def problems(self) -> dict[str, Problem]:
        return {name: restore(described, self.folder) for name, described in self._manifest.problems.items()}

    @cached_property
    def _reached(self) -> dict[tuple[int, int], Reached]:
        return self._tables.reached()

    @property
    def finished(self) -> int:
        """How many of the planned matches have all their waves, or have come to a natural end."""
        return sum(
            replicate <= self.replicates and self.arms[arm].waves > 0 and reached.finished(self.arms[arm].waves)
            for (replicate, arm), reached in self._reached.items()
        )

    @property
    def complete(self) -> bool:
        return self.finished == self.planned

    def table(self, name: str, columns: list[str] | None = None, **equal_to: Any) -> pd.DataFrame:
        """Part of a table, read without the rest: `table("samples", problem="f1", wave=[1, 4])`."""
        if name not in TABLES:
            raise InputError(f"no table {name!r}; there are {', '.join(TABLES)}")
        wanted = {key: list(v) if pd.api.types.is_list_like(v) else [v] for key, v in equal_to.items()}
        table = self._tables.read(name, columns, **wanted)
        if name in ("runs", "samples") and "problem" in wanted:
            table = table.drop_columns([c for c in self._foreign_columns(wanted["problem"]) if c in table.column_names])
        return table.to_pandas()

    def _foreign_columns(self, problems: list[str]) -> set[str]:
        names = {
            problem: {*described["inputs"], *described["targets"], *described["forecasts"]}
            for problem, described in self._manifest.problems.items()
        }
        return set().union(*names.values()).difference(*(names.get(problem, ()) for problem in problems))

    @cached_property
    def waves(self) -> pd.DataFrame:
        return self.table("waves")

    @cached_property
    def runs(self) -> pd.DataFrame:
        return self.table("runs")

    @cached_property
    def samples(self) -> pd.DataFrame:
        return self.table("samples")

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        return self.table("diagnostics")

    @cached_property
    def validation(self) -> pd.DataFrame:
        return self.table("validation")

    @cached_property
    def timings(self) -> pd.DataFrame:
        return self.table("timings")

    @cached_property
    def redraws(self) -> pd.DataFrame:
        return self.table("redraws")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Planned matches that failed for good: the wave that they could not finish, and the `cause`."""
        stops, waves = self.table("stops"), {arm.label: arm.waves for arm in self.arms}
        last = [waves.get(label, 0) for label in zip(*(stops[key] for key in LABEL), strict=True)]
        planned = (stops["wave"] <= last) & (stops["replicate"] <= self.replicates)
        return stops.loc[stops["failed"] & planned, [*KEYS.names, "cause"]].reset_index(drop=True)

    def arm(self, problem: str | None = None, branch: str | None = None, condition: str | None = None) -> Arm:
        """What is left out is the first of its kind in the study, except that `adaptive` is preferred."""
        arms = sorted(self.arms, key=lambda arm: (arm.waves == 0, arm.branch != "adaptive"))
        for key, wanted in (("problem", problem), ("branch", branch), ("condition", condition)):
            choices = dict.fromkeys(getattr(arm, key) for arm in arms)
            if wanted is not None and wanted not in choices:
                raise InputError(f"{self.folder} has no {key} {wanted!r}; it has {', '.join(map(repr, choices))}")
            arms = [arm for arm in arms if wanted in (None, getattr(arm, key))]
        return arms[0]

    def history(
        self, problem: str | None = None, branch: str | None = None, replicate: int = 1, condition: str | None = None
    ) -> History:
        """One match, with its emulators and its `nroy`."""
        arm = self.arm(problem, branch, condition)
        position = self.arms.index(arm)
        if (replicate, position) not in self._reached and not 1 <= replicate <= self.replicates:
            raise InputError(f"{self.folder} has no replicate {replicate}; it has 1 to {self.replicates}")
        stored = self._reached.get((replicate, position), Reached()).waves
        records = self._tables.records(Slot(int(replicate), position, wave) for wave in range(1, stored + 1))
        matched = self.problems[arm.problem]
        return History(
            matched,
            Settings(**arm.settings),
            match_seed(self._manifest.seed, matched, replicate),
            tuple(wave_from(slot.wave, records[slot]) for slot in sorted(records)),
        )
