"""A request to run a study into a folder, checked against what the folder holds."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

from hmstudy.errors import InputError
from hmstudy.problem import require_count
from hmstudy.simulators.database import Database
from hmstudy.simulators.running import fingerprint
from hmstudy.store.folder import Folder, Location, default_out
from hmstudy.store.manifest import MANIFEST, Manifest, refusal
from hmstudy.store.problems import keep_database, read_database
from hmstudy.store.tables import Tables
from hmstudy.store.writing import DATABASE, adopt, holds_work, stored_manifest
from hmstudy.study.database import Build
from hmstudy.study.events import Progress
from hmstudy.study.file import Study, load_study
from hmstudy.study.plan import manifest_of
from hmstudy.study.salvage import salvage_runs
from hmstudy.study.stock import Stock
from hmstudy.workers import Workers

MAX_MATCHES = 10_000_000


@dataclass(frozen=True)
class Request:
    study: Study
    folder: Folder
    replicates: int
    only: Collection[int] = ()
    overwrite: bool = False
    same_simulator: bool = False

    @classmethod
    def of(
        cls, path: Location, out: Location | None, replicates: int | None, only: Collection[int], **flags: bool
    ) -> "Request":
        study = load_study(path)
        if not study.database and any(problem.simulator is None for problem in study.problems.values()):
            raise InputError(
                f"{path}: there is no [simulator] to run. Add one, or use `hmstudy propose` and `hmstudy add`"
            )
        require_count("replicates", replicates := study.replicates if replicates is None else replicates)
        if beyond := [replicate for replicate in only if replicate not in range(1, replicates + 1)]:
            raise InputError(f"there is no replicate {beyond[0]}; the study has 1 to {replicates}")
        request = cls(study, Folder(out or default_out(study.name)), replicates, only, **flags)
        if (matches := replicates * len(request._wanted.arms)) > MAX_MATCHES:
            raise InputError(f"{matches:,} matches is past the limit of {MAX_MATCHES:,}")
        return request

    @cached_property
    def _wanted(self) -> Manifest:
        return manifest_of(self.study, self.replicates)

    @cached_property
    def _build(self) -> Build | None:
        """How to make the study's database, if there is any of it to make."""
        if not (plan := self.study.database):
            return None
        if plan.path is None:
            build = Build(plan.source, plan.runs, self.study.seed, self.folder, DATABASE)
            return build if self.overwrite or not self.folder.exists(DATABASE) else None
        build = Build.asked_for(self.study)
        return build if build.runs_left else None

    def describe_work(self) -> str:
        manifest, stored = self._wanted, None
        if self.folder.exists(MANIFEST) and not self.overwrite:
            stored = Manifest.read(self.folder)
            if changes := stored.conflicts(manifest):
                raise refusal(self.folder, changes)
        stock = Stock(self.folder, stored.extended(manifest) if stored else manifest, self.only, fresh=not stored)
        counts = {key: len({getattr(arm, key) for arm in manifest.arms}) for key in ("problem", "condition", "branch")}
        factors = " x ".join(
            f"{key} {count:,}" for key, count in (counts | {"replicate": len(stock.replicates)}).items()
        )
        lines = [f"{manifest.name}: {len(manifest.arms) * len(stock.replicates):,} matches ({factors})"]
        lines += [
            f"  {what:<16}{work.waves:>10,} waves to fit{work.simulator_runs:>14,} simulator runs"
            for what, work in stock.work().items()
        ]
        if self._build:
            lines.append(f"  Those runs are drawn from a database of {self._build.runs:,}, which is built first.")
        return "\n".join(lines)

    def prepare(self, workers: Callable[[], Workers], progress: Progress) -> tuple[Study, Stock]:
        """Take the folder over, and build the database if there is none. The caller holds the folder's lock."""
        stored = stored_manifest(self.folder, self.overwrite)
        if stored and not holds_work(self.folder, stored):
            stored = stored_manifest(self.folder, overwrite=True)
        if stored:
            self._require_same_simulators(stored, self._wanted.simulators)
        manifest = adopt(self.folder, stored, self._wanted)
        if self._build:
            self._build.run(workers, progress)
        study = self._on_its_database()
        for name, problem in study.problems.items():
            if study.database and study.database.path:
                rows = {name: fingerprint(problem)}
                self._require_same_simulators(manifest, rows)
                manifest = adopt(self.folder, manifest, replace(self._wanted, simulators=rows))
            keep_database(self.folder, problem)
        salvage_runs(self.folder, manifest)
        return study, Stock(self.folder, manifest, self.only)

    def _on_its_database(self) -> Study:
        if not (plan := self.study.database):
            return self.study
        if plan.path:
            return self.study.with_database(plan.path)
        [(name, problem)] = self.study.problems.items()
        database = Database(read_database(self.folder)[[*problem.inputs, *problem.outputs]])
        database.rows(problem)
        return replace(self.study, problems={name: replace(problem, simulator=database)})

    def _require_same_simulators(self, stored: Manifest, now: dict[str, str]) -> None:
        """An edit that follows a failure is taken for its mending. Other rows in a database never are."""
        for name in (name for name in now if stored.simulators.get(name, now[name]) != now[name]):
            if stored.problems[name]["database"] is True:
                raise refusal(self.folder, ["the database has other rows"])
            mending = any(reached.stop == "failed" for reached in Tables(self.folder, stored).reached().values())
            if not (self.same_simulator or mending):
                raise InputError(
                    f"the simulator of {name!r} has changed since the results in {self.folder} were made. If its "
                    "outputs are the same, say so with --same-simulator; if not, choose another folder or --overwrite."
                )
