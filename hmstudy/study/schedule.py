"""The driver's part: hand out jobs and store what they finish. Only replicates under way are held in memory."""

import pandas as pd

from hmstudy.store.journal import JOURNAL, Journal
from hmstudy.store.tables import Reached
from hmstudy.study.events import Event, Progress, Ran, Stopped, Stored
from hmstudy.study.file import Study
from hmstudy.study.job import Job
from hmstudy.study.plan import Step
from hmstudy.study.stock import Stock
from hmstudy.study.tree import Branch, Tree
from hmstudy.workers import IN_PROCESS

MOST_ATTEMPTS = 4


class Schedule:
    def __init__(self, study: Study, stock: Stock, progress: Progress) -> None:
        self._study, self._stock, self._progress = study, stock, progress
        self._tables, self._journal = stock.tables, Journal(stock.tables.folder.subfolder(JOURNAL))
        self._unopened = (tree for tree in stock.trees() if stock.waves_left(*tree))
        self._open: list[Tree] = []
        self._running: dict[Job, tuple[Tree, Branch]] = {}
        self._waves = len(stock.replicates) * sum(arm.waves for arm in stock.manifest.arms)
        self._runs = 0
        self.waves_left = sum(stock.waves_left(*tree) for tree in stock.trees())
        self._discard_stale_journal()
        self._progress("waves", self._waves - self.waves_left, self._waves)

    def next_job(self) -> Job | None:
        """None when nothing can start until a running job has come further."""
        for tree in self._open:
            if branch := tree.ready():
                return self._start(tree, branch)
        for replicate, problem in self._unopened:
            steps = self._stock.steps[problem]
            tree = Tree(replicate, self._tables, steps, {arm: self._stock.reached(replicate, arm) for arm in steps})
            self._count(self._stock.waves_left(replicate, problem) - tree.waves_left)
            if branch := tree.ready():
                self._open.append(tree)
                return self._start(tree, branch)
        return None

    def handle(self, job: Job, event: Event) -> None:
        tree, branch = self._running[job]
        left = tree.waves_left
        match event:
            case Ran(name, count, packed):
                self._journal.add(name, packed)
                self._runs += count
                self._progress("simulator runs", self._runs, None)
            case Stored(packed):
                step = branch.todo[0]
                tree.store(branch, packed)
                self._discard_journal(tree.replicate, step)
                self._tables.compact_if_due()
            case Stopped():
                tree.stop(branch, event)
        branch.attempts = 0
        self._count(left - tree.waves_left)

    def release(self, job: Job, lost: str | None = None) -> None:
        """A job is over. If its actor was `lost`, the branch starts again from what is stored."""
        tree, branch = self._running[job]
        if lost and branch.todo:
            branch.attempts += 1
            if branch.attempts >= MOST_ATTEMPTS:
                self.handle(job, Stopped(f"its actor was lost {MOST_ATTEMPTS} times running: {lost}", failed=True))
        branch.running = False
        del self._running[job]
        if not tree.waves_left and not any(other.running for other in tree.branches):
            self._open.remove(tree)

    def run_in_process(self) -> None:
        while job := self.next_job():
            for event in job.run(IN_PROCESS):
                self.handle(job, event)
            self.release(job)

    def finish(self) -> None:
        self._tables.compact()
        self._journal.tidy()

    def _start(self, tree: Tree, branch: Branch) -> Job:
        arm, step = self._stock.manifest.arms[branch.arm], branch.todo[0]
        job = Job(
            arm=arm,
            replicate=tree.replicate,
            seed=self._study.seed,
            problem=self._study.problem(arm.problem, arm.noise),
            builtin=self._study.builtins.get(arm.problem),
            steps=branch.steps,
            done=[tree.waves[done.wave] for done in branch.steps[: branch.stored]],
            sibling=tree.waves[step.redraws] if step.redraws else tree.by_design.get(step.design),
            journal=self._finished_runs(tree, branch),
        )
        branch.running = True
        self._running[job] = tree, branch
        return job

    def _finished_runs(self, tree: Tree, branch: Branch) -> dict[str, pd.DataFrame]:
        """After a failure for good, the user may have mended the simulator, so its failed runs are tried again."""
        again = self._stock.reached(tree.replicate, branch.arm) == Reached(branch.stored, "failed")
        found = {}
        for name in (name for step in branch.todo for name in step.journal_names(tree.replicate)):
            if name in self._journal.designs:
                runs = self._journal.runs(name)
                if len(runs := runs[runs["status"] != "failed"] if again else runs):
                    found[name] = runs
        return found

    def _discard_journal(self, replicate: int, step: Step) -> None:
        for name in step.journal_names(replicate):
            self._journal.discard(name)

    def _discard_stale_journal(self) -> None:
        """Left by a driver that died between storing a wave and discarding its journal."""
        for replicate in {int(name.partition(".")[0]) for name in self._journal.designs}:
            for problem in self._stock.steps:
                for step in self._stock.stored(replicate, problem):
                    self._discard_journal(replicate, step)

    def _count(self, waves: int) -> None:
        self.waves_left -= waves
        self._progress("waves", self._waves - self.waves_left, self._waves)
