"""The record of runs: the one part of a results folder that cannot be made again. It is only ever appended to."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd
import pyarrow as pa

from hmstudy.files.arrow import stacked
from hmstudy.files.frames import to_frame
from hmstudy.matching.history import Ensemble
from hmstudy.simulators.fingerprint import Fingerprint, Origin
from hmstudy.simulators.runs import RETRY, await_retry, gathered, unmarked
from hmstudy.store.folder import Folder
from hmstudy.store.log import DAMAGE, Entry, Log
from hmstudy.store.tables import WaveId


class Record:
    """Runs are filed by ensemble, under a name that branches which share them have in common.

    The attributes are what the entries so far amount to.
    """

    def __init__(self, folder: Folder) -> None:
        self.plan: dict[str, Any] | None = None
        """The manifest, as last written."""
        self.fingerprints: dict[str, Fingerprint] = defaultdict(Fingerprint)
        """The fingerprint of each problem's simulator, by the problem's name."""
        self.complete: dict[str, dict[str, Any]] = {}
        """The notes and seconds of each ensemble that has all its runs."""
        self.waves: dict[WaveId, str] = {}
        """The ensemble that each stored wave was made of."""
        self.stops: dict[WaveId, tuple[str, bool]] = {}
        """For each wave that a match stopped short of, the cause and whether that was a failure."""
        self.damage: list[str] = []
        """The files in or before which entries are missing, since the record was last mended."""
        self.batches: dict[str, list[Entry]] = {}
        self._withdrawn: list[Entry] = []
        self._log = Log(folder)
        for entry in self._log.entries():
            self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        match entry.facts:
            case {"kind": "plan", "manifest": manifest}:
                self.plan = manifest
            case {"kind": "simulator", "problem": problem, "parts": parts, "written": written}:
                self.fingerprints[problem] = Fingerprint(parts, tuple(written), Origin(*entry.facts.get("origin", ())))
            case {"kind": "runs", "ensemble": name}:
                self.batches.setdefault(name, []).append(entry)
            case {"kind": "complete", "ensemble": name}:
                self.complete[name] = entry.facts
            case {"kind": "withdraw", "ensemble": name}:
                self._withdrawn += self.batches.pop(name, [])
                if self.complete.pop(name, None):
                    self.waves = {wave: made_of for wave, made_of in self.waves.items() if made_of != name}
            case {"kind": "wave", "wave": [replicate, arm, wave], "ensemble": name}:
                self.waves[WaveId(replicate, arm, wave)] = name
                self.stops.pop(WaveId(replicate, arm, wave), None)
            case {"kind": "stop", "wave": wave, "cause": cause, "failed": failed}:
                self.stops[WaveId(*wave)] = cause, failed
            case {"kind": "forget arm", "arm": arm}:
                self.waves = {wave: made_of for wave, made_of in self.waves.items() if wave.arm != arm}
            case {"kind": "forget stops"}:
                self.stops.clear()
            case {"kind": "mended"}:
                self.damage.clear()
            case {"kind": kind, "file": file} if kind == DAMAGE:
                self.damage.append(file)

    def note(self, kind: str, table: pa.Table | None = None, **facts: Any) -> None:
        """Append an entry of one of the kinds that `_apply` knows."""
        self._apply(self._log.append({"kind": kind} | facts, table))

    def add_runs(self, ensemble: str, problem: str, runs: pa.Table, simulated: bool = True) -> None:
        """Append runs, with the simulator's fingerprint if it made them. Each takes the place of any of its number."""
        worked = "status" not in runs.column_names or set(runs["status"].to_pylist()) != {"failed"}
        made_by = self.fingerprints[problem].digest if simulated else ""
        self.note("runs", runs, ensemble=ensemble, problem=problem, fingerprint=made_by, worked=worked)

    def set_fingerprint(self, problem: str, fingerprint: Fingerprint) -> None:
        if fingerprint != self.fingerprints[problem]:
            self.note("simulator", problem=problem, **asdict(fingerprint))

    def note_writes(self, problem: str, parts: Mapping[str, str]) -> None:
        """Take the data that has changed since a simulator began its runs as written by it."""
        self.set_fingerprint(problem, self.fingerprints[problem].after_runs(parts))

    def runs(self, ensemble: str) -> pd.DataFrame:
        """Return an ensemble's runs so far, those that await a retry among them."""
        return gathered(self.tables(ensemble))

    def tables(self, ensemble: str) -> list[pa.Table]:
        return [self._log.table(entry) for entry in self.batches.get(ensemble, ())]

    def ensemble(self, name: str) -> Ensemble | None:
        """Return an ensemble that has all its runs, or None if it has not."""
        if not (facts := self.complete.get(name)):
            return None
        runs = self.runs(name)
        return Ensemble(gathered([unmarked(runs[~await_retry(runs)])]), tuple(facts["notes"]), facts["seconds"])

    def has_worked(self, simulator_of: str | None = None) -> bool:
        """Return whether any run has succeeded or, given a problem, any that its simulator made."""
        good = (entry.facts for entries in self.batches.values() for entry in entries if entry.facts["worked"])
        return any(
            simulator_of is None or (facts["problem"] == simulator_of and facts["fingerprint"]) for facts in good
        )

    def everything(self) -> pd.DataFrame:
        """Return every run that was ever recorded, with its `problem`, `ensemble`, `fingerprint` and `withdrawn`."""
        tables = []
        for withdrawn, entries in ((True, self._withdrawn), *((False, each) for each in self.batches.values())):
            for entry in entries:
                runs = self._log.table(entry)
                labels = {key: entry.facts[key] for key in ("problem", "ensemble", "fingerprint")} | {
                    "withdrawn": withdrawn
                }
                own = {f"{name} (given)" if name in labels else name: runs[name] for name in runs.column_names}
                if RETRY not in own:
                    tables.append(pa.table({key: pa.repeat(value, len(runs)) for key, value in labels.items()} | own))
        return to_frame(stacked(tables)) if tables else pd.DataFrame()

    def close(self) -> None:
        self._log.close()
