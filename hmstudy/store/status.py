"""How far a study has come. It may be running, and the answer is wanted at once, so pandas is not loaded."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from hmstudy.store.folder import Folder
from hmstudy.store.lock import has_writer
from hmstudy.store.manifest import Arm, Manifest
from hmstudy.store.replacement import current
from hmstudy.store.tables import Reached, Tables, WaveId


@dataclass(frozen=True)
class ArmStatus:
    arm: Arm
    matches: list[Reached]
    """The planned replicates that have started. Revisions are not counted among their waves."""
    newest: list[dict[str, Any]]
    """The replicates' rows of the table `waves`, for the latest wave that any of them has."""

    @property
    def wave(self) -> int:
        return max((match.waves for match in self.matches), default=0)

    @property
    def finished(self) -> int:
        return sum(match.finished(self.arm.waves) for match in self.matches)

    def mean(self, column: str) -> float | None:
        known = [row[column] for row in self.newest if row[column] is not None]
        return fmean(known) if known else None


@dataclass(frozen=True, kw_only=True)
class Status:
    name: str
    replicates: int
    running: bool
    arms: list[ArmStatus]
    failed: list[WaveId]
    causes: list[tuple[Arm, WaveId, str]]

    @property
    def planned(self) -> int:
        return self.replicates * len(self.arms)

    @property
    def finished(self) -> int:
        return sum(arm.finished for arm in self.arms)


def status(folder: Folder) -> Status:
    """Read how far a folder's study has come. Raises DamagedError if a table is missing or cut short."""
    manifest, running = Manifest.read(folder := current(folder)), has_writer(folder)
    tables = Tables(folder, manifest)
    tables.require_files()
    planned = {position: arm for position, arm in enumerate(manifest.arms) if arm.waves}
    matches: dict[int, dict[int, Reached]] = defaultdict(dict)
    newest, failed = set(), []
    for (replicate, arm), reached in sorted(tables.reached().items()):
        if replicate <= manifest.replicates and arm in planned:
            matches[arm][replicate] = reached
            if reached.stop == "failed" and reached.waves < manifest.revised(replicate, arm).in_all(planned[arm].waves):
                failed.append(WaveId(replicate, arm, reached.waves + 1))
    for arm, replicates in matches.items():
        wave = max(reached.waves for reached in replicates.values())
        newest |= {WaveId(replicate, arm, wave) for replicate, reached in replicates.items() if reached.waves == wave}
    rows = defaultdict(list)
    for place, row in tables.glance("waves", ["nroy", "truth_kept", "message"], newest).items():
        rows[place.arm].append(row)
    causes = tables.glance("stops", ["cause"], set(failed))
    of_runs = {
        arm: [
            each._replace(waves=manifest.revised(number, arm).of_runs(each.waves))
            for number, each in matches[arm].items()
        ]
        for arm in planned
    }
    return Status(
        name=manifest.name,
        replicates=manifest.replicates,
        running=running,
        arms=[ArmStatus(arm, of_runs[at], rows[at]) for at, arm in planned.items()],
        failed=failed,
        causes=[(planned[place.arm], place, row["cause"]) for place, row in sorted(causes.items())],
    )
