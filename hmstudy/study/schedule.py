"""Handing out a study's jobs, and storing what they finish. Only the replicates under way are held in memory."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from hmstudy.examples.builtin import builtin
from hmstudy.problem import Problem
from hmstudy.progress import Progress
from hmstudy.store.course import Course
from hmstudy.store.manifest import Arm
from hmstudy.store.writer import Writer
from hmstudy.study.backlog import Backlog
from hmstudy.study.definition import Study
from hmstudy.study.events import Event, Made, Ran, Stopped
from hmstudy.study.job import Job
from hmstudy.study.replicate import Match, Replicate
from hmstudy.study.sweeps import varied
from hmstudy.study.warming import warm_up
from hmstudy.workers import IN_PROCESS, MOST_TRIES


class Schedule:
    """Makes the waves that the `chosen` replicates are planned to have, and any that the tables have lost.

    `after_first_runs` is called with a problem's name once its simulator has made some. Only the `study` has a
    user's own strategies and scores.
    """

    def __init__(
        self,
        writer: Writer,
        problems: Mapping[str, Problem],
        chosen: Collection[int],
        progress: Progress = lambda what, done, total: None,
        after_first_runs: Callable[[str], None] = lambda problem: None,
        study: Study | None = None,
    ) -> None:
        self._study = study
        self._writer, self._problems, self._progress = writer, problems, progress
        self._after_first_runs, self._have_run, self._runs = after_first_runs, set[str](), 0
        self._backlog = backlog = Backlog(writer.manifest, writer.tables.reached(), writer.record.waves, chosen)
        self._unopened = (each for each in backlog.replicates() if backlog.waves_left(*each))
        self.compares = len(writer.manifest.arms) > 1
        """Whether the seconds of different arms will be set side by side."""
        self._open: list[Replicate] = []
        self._running: dict[Job, tuple[Replicate, Match]] = {}
        self.waves_left = sum(backlog.waves_left(*each) for each in backlog.replicates())
        self._waves = max(len(chosen) * sum(arm.waves for arm in writer.manifest.arms), self.waves_left)
        self._count(0)

    def next_job(self) -> Job | None:
        """Return a job that can start, or None if none can until a running one has come further."""
        for replicate in self._open:
            if match := replicate.ready():
                return self._start(replicate, match)
        for number, problem in self._unopened:
            replicate = Replicate(number, problem, self._backlog, self._writer)
            self._count(self._backlog.waves_left(number, problem) - replicate.waves_left)
            if match := replicate.ready():
                self._open.append(replicate)
                return self._start(replicate, match)
        return None

    def handle(self, job: Job, event: Event) -> None:
        replicate, match = self._running[job]
        left = replicate.waves_left
        match event:
            case Ran(ensemble, runs):
                self._writer.record.add_runs(ensemble, job.arm.problem, runs)
                if job.arm.problem not in self._have_run:
                    self._have_run.add(job.arm.problem)
                    self._after_first_runs(job.arm.problem)
                self._runs += len(runs)
                self._progress("simulator runs", self._runs, None)
            case Made():
                replicate.store(match, event)
                self._writer.tables.compact_if_due()
            case Stopped():
                replicate.stop(match, event)
        match.attempts = 0
        self._count(left - replicate.waves_left)

    def release(self, job: Job, lost: str | None = None) -> None:
        """Note that a job is over. If its actor was `lost`, the match starts again from what is stored."""
        replicate, match = self._running[job]
        if lost and match.todo:
            match.attempts += 1
            if match.attempts >= MOST_TRIES:
                self.handle(job, Stopped(f"its actor was lost {MOST_TRIES} times running: {lost}", failed=True))
        match.running = False
        del self._running[job]
        if not replicate.waves_left and not any(other.running for other in replicate.matches):
            self._open.remove(replicate)

    def run_in_process(self) -> None:
        while job := self.next_job():
            if self.compares:
                warm_up()
            job.run(partial(self.handle, job), IN_PROCESS)
            self.release(job)

    def _start(self, replicate: Replicate, match: Match) -> Job:
        manifest, record, step = self._writer.manifest, self._writer.record, match.todo[0]
        arm, names = (
            manifest.arms[match.arm],
            [name for each in match.todo for name in each.ensembles(replicate.number)],
        )
        names += filter(None, [step.true_ensemble(replicate.number)])
        settings = self._study.settings_for(arm) if self._study and self._study.has_code_for(arm) else None
        course = Course.of(manifest, replicate.number, match.arm, self._problem_of(arm), settings)
        job = Job(
            arm=arm,
            replicate=replicate.number,
            course=course.made_by(record.fingerprints[arm.problem]),
            builtin=manifest.builtins.get(arm.problem),
            scores=self._study.scores if self._study else {},
            steps=match.steps,
            done=[replicate.waves[done.wave] for done in match.steps[: match.stored]],
            original=replicate.waves[step.redraws] if step.redraws else None,
            complete={name: ensemble for name in names if (ensemble := record.ensemble(name))},
            begun={name: record.runs(name) for name in names if name in record.batches and name not in record.complete},
        )
        match.running = True
        self._running[job] = replicate, match
        return job

    def _problem_of(self, arm: Arm) -> Problem:
        problem = self._problems[arm.problem]
        if arm.noise != 1:
            noisy = builtin(self._writer.manifest.builtins[arm.problem], arm.noise).problem
            problem = replace(problem, simulator=noisy.simulator)
        return varied(problem, arm.swept)

    def _count(self, waves: int) -> None:
        self.waves_left -= waves
        self._progress("waves", self._waves - self.waves_left, self._waves)
