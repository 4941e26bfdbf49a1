"""Running a study into a folder, checked against what the folder holds."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hmstudy.errors import HmstudyError, InputError, warn
from hmstudy.matching.driver import check_sizes
from hmstudy.matching.history import History
from hmstudy.problem import Problem, require_count
from hmstudy.progress import Progress
from hmstudy.simulators.database import Database
from hmstudy.simulators.running import fingerprint_of
from hmstudy.store import format1
from hmstudy.store.databases import GIVEN_ROWS, stored_problems, write_database
from hmstudy.store.folder import Folder, Location, default_out
from hmstudy.store.layout import DATABASE, RECORD, holds_results
from hmstudy.store.manifest import Manifest
from hmstudy.store.record import Record
from hmstudy.store.replacement import current, replace_by, replacements
from hmstudy.store.tables import Tables
from hmstudy.store.writer import Writer, locked, merged_plan, writing
from hmstudy.study.backlog import Backlog
from hmstudy.study.database import DatabaseFile, UniformRuns
from hmstudy.study.definition import Study
from hmstudy.study.file import load_study
from hmstudy.study.plan import manifest_of
from hmstudy.study.schedule import Schedule
from hmstudy.workers import Workers

MAX_MATCHES = 10_000_000


@dataclass(frozen=True)
class Launch:
    """A study with the options of one call of `hmstudy run`."""

    study: Study
    folder: Folder
    replicates: int
    only: Collection[int] = ()
    overwrite: bool = False
    same_simulator: bool = False

    @classmethod
    def of(
        cls, given: Study | Location, out: Location | None, replicates: int | None, only: Collection[int], **flags: bool
    ) -> "Launch":
        study, where = (given, "") if isinstance(given, Study) else (load_study(given), f"{given}: ")
        if not study.database and any(problem.simulator is None for problem in study.problems.values()):
            raise InputError(
                f"{where}there is no [simulator] to run. Add one, or use `hmstudy propose` and `hmstudy add`"
            )
        require_count("replicates", replicates := study.replicates if replicates is None else replicates)
        if beyond := [replicate for replicate in only if replicate not in range(1, replicates + 1)]:
            raise InputError(f"there is no replicate {beyond[0]}; the study has 1 to {replicates}")
        launch = cls(study, Folder(out or default_out(study.name)), replicates, only, **flags)
        if (matches := replicates * len(launch._wanted.arms)) > MAX_MATCHES:
            raise InputError(f"{matches:,} matches is past the limit of {MAX_MATCHES:,}")
        return launch

    @cached_property
    def _wanted(self) -> Manifest:
        return manifest_of(self.study, self.replicates)

    @property
    def _chosen(self) -> Collection[int]:
        return sorted(set(self.only)) or range(1, self.replicates + 1)

    def _check_limits(self, plan: Manifest) -> None:
        most = self.study.database.runs if self.study.database and not self.study.database.path else None
        for arm in (arm for arm in plan.arms if arm.waves):
            start = History.start(self.study.problems[arm.problem], self.study.settings_for(arm), plan.seed)
            sizes = [min(arm.size(wave), most or arm.size(wave)) for wave in range(1, arm.waves + 1)]
            check_sizes(start, self.study.budget.sure_sizes(sizes))

    def describe_work(self) -> str:
        """Say how much work there is, without writing anything."""
        folder = current(self.folder)
        stored = Manifest.read(folder) if holds_results(folder) and not self.overwrite else None
        plan = merged_plan(folder, stored, self._wanted, Record(folder.subfolder(RECORD)))
        self._check_limits(plan)
        reached, edited = (Tables(folder, plan).reached(), stored.edited_in(plan)) if stored else ({}, set())
        backlog = Backlog(plan, {key: each for key, each in reached.items() if key[1] not in edited}, (), self._chosen)
        arms = self._wanted.arms
        counts = {key: len({getattr(arm, key) for arm in arms}) for key in ("problem", "condition", "branch")}
        factors = " x ".join(f"{key} {count:,}" for key, count in (counts | {"replicate": len(self._chosen)}).items())
        lines = [f"{plan.name}: {len(arms) * len(self._chosen):,} matches ({factors})"]
        lines += [
            f"  {what:<16}{work.waves:>10,} waves to fit{work.simulator_runs:>14,} simulator runs"
            for what, work in backlog.work().items()
        ]
        if (database := self.study.database) and (
            DatabaseFile.asked_for(self.study).runs_left if database.path else not (stored and folder.exists(DATABASE))
        ):
            lines.append(f"  Those runs are drawn from a database of {database.runs:,}, which is built first.")
        return "\n".join(lines)

    def carry_out(
        self, workers: Callable[[], Workers], work_through: Callable[[Schedule], None], progress: Progress
    ) -> Folder:
        """Do the work, and return where its results are. `workers` and `work_through` are called only at need.

        That is a subfolder if the study was to overwrite other results, but has not finished a single match.
        """
        with locked(self.folder):
            name = self._replacement() if self.overwrite and holds_results(self.folder) else None
            with writing(self.folder.subfolder(name) if name else self.folder) as writer:
                self._take_over(writer)
                with self._noting_writes(writer) as note_writes:
                    schedule = Schedule(
                        writer,
                        self._problems(writer, workers, progress),
                        self._chosen,
                        progress,
                        note_writes,
                        self.study,
                    )
                    if schedule.waves_left:
                        work_through(schedule)
                writer.tables.compact()
                arms, reached = writer.manifest.arms, writer.tables.reached() if name else {}
            if name and any(match.finished(arms[arm].waves) for (_, arm), match in reached.items()):
                replace_by(self.folder, name)
            elif name:
                warn(
                    [
                        f"No match has finished, so the results in {self.folder} are not overwritten. "
                        f"The new ones are in {writer.folder}."
                    ]
                )
                return writer.folder
        return self.folder

    def _replacement(self) -> str:
        """Name the subfolder for new results: that of the last attempt, if this one can carry on from it."""
        *begun, free = replacements(self.folder)
        with suppress(HmstudyError, IndexError), writing(self.folder.subfolder(begun[-1])) as writer:
            self._check_against(writer)
            return begun[-1]
        return free

    def _fingerprints(self) -> dict[str, dict[str, str]]:
        """Return the parts of each problem's simulator. That which built a database file has its own check."""
        if self.study.database and self.study.database.path:
            return {}
        return {name: fingerprint_of(problem) for name, problem in self.study.problems.items()}

    def _check_against(self, writer: Writer) -> dict[str, dict[str, str]]:
        self._check_limits(writer.plan_for(self._wanted))
        fingerprints = self._fingerprints()
        for name, parts in fingerprints.items():
            old_style = format1.fingerprint(self.study.problems[name].simulator)
            if not self.same_simulator and writer.record.has_worked(simulator_of=name):
                writer.record.fingerprints[name].require_same(
                    parts | old_style,
                    f"the simulator of {name!r}",
                    f"If its outputs are the same as those in {self.folder}, say so with --same-simulator; if not, "
                    "choose another folder or --overwrite.",
                )
        return fingerprints

    def _take_over(self, writer: Writer) -> None:
        fingerprints, before = self._check_against(writer), () if writer.is_new else writer.manifest.arms
        writer.adopt(self._wanted)
        for name, parts in fingerprints.items():
            writer.record.set_fingerprint(
                name, writer.record.fingerprints[name].before_runs(parts, self.same_simulator)
            )
        if changed := [
            arm
            for arm, old in zip(writer.manifest.arms, before, strict=False)
            if arm.earlier_sizes and arm.runs_per_wave != old.runs_per_wave and len(self.study.runs_per_wave) < 2
        ]:
            made = changed[0].earlier_sizes
            warn(
                [
                    f"The first {len(made)} wave(s) keep their sizes ({', '.join(map(str, made))}). "
                    f"runs_per_wave = {changed[0].runs_per_wave} is for later ones."
                ]
            )

    @contextmanager
    def _noting_writes(self, writer: Writer) -> Iterator[Callable[[str], None]]:
        """Give a function that notes which files a problem's simulator has written, and call it again at the end."""
        started: set[str] = set()

        def note_writes(name: str) -> None:
            started.add(name)
            writer.record.note_writes(name, fingerprint_of(self.study.problems[name]))

        try:
            yield note_writes
        finally:
            with suppress(HmstudyError, OSError):
                for name in list(started):
                    note_writes(name)

    def _problems(self, writer: Writer, workers: Callable[[], Workers], progress: Progress) -> dict[str, Problem]:
        """Return every problem of the folder with the simulator that its matches call, building its database first."""
        problems = dict(self.study.problems)
        if plan := self.study.database:
            [name] = problems
            if plan.path:
                if (file := DatabaseFile.asked_for(self.study, same_simulator=self.same_simulator)).runs_left:
                    file.build(workers, progress)
                problems[name] = replace(problems[name], simulator=Database(plan.path, plan.columns))
            else:
                self._build_database(
                    writer, UniformRuns(name, plan.source, plan.runs, self.study.seed, GIVEN_ROWS), workers, progress
                )
                return stored_problems(writer.folder, writer.manifest, in_use=True)
        for name, problem in problems.items():
            writer.keep_database(name, problem)
        if problems.keys() < writer.manifest.problems.keys():
            return stored_problems(writer.folder, writer.manifest, in_use=False) | problems
        return problems

    @staticmethod
    def _build_database(writer: Writer, runs: UniformRuns, workers: Callable[[], Workers], progress: Progress) -> None:
        if writer.folder.exists(DATABASE):
            return
        if GIVEN_ROWS not in writer.record.complete:
            runs.make(writer.record, workers, progress)
            for ensemble in runs.ensembles().values():
                writer.record.note("complete", ensemble=ensemble, notes=[], seconds={})
        write_database(writer.folder, writer.record)
