"""The versions of its problem that one stored match goes through."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from hmstudy.matching.history import History, Wave
from hmstudy.matching.revising import revised
from hmstudy.problem import Problem
from hmstudy.simulators.fingerprint import Fingerprint
from hmstudy.simulators.running import all_runs_of
from hmstudy.store.manifest import Manifest
from hmstudy.store.problems import describe, restore
from hmstudy.strategies.names import stored_settings
from hmstudy.strategies.protocol import Settings


@dataclass(frozen=True, eq=False)
class Course:
    start: History
    """The match before its first wave."""
    revisions: dict[int, tuple[Problem, dict[str, Any], str]]
    """The arguments of `revised`, by the wave at which each revision is judged."""

    @classmethod
    def of(
        cls, manifest: Manifest, replicate: int, arm: int, newest: Problem, settings: Settings | None = None
    ) -> "Course":
        """Return one match's course. `newest` is the last version of its problem, with any simulator."""
        first, waves = manifest.revised(replicate, arm)
        entries = manifest.revisions.get(manifest.arms[arm].problem, [])[first:]
        table = newest.simulator if entries and all_runs_of(newest) is not None else None
        problems = [
            *(restore(each["before"], table if each["before"]["database"] else None) for each in entries),
            newest,
        ]
        settings = settings or stored_settings(manifest.arms[arm].settings)
        start = History.start(problems[0], settings, manifest.seed, replicate + manifest.first_replicate - 1)
        steps = zip(waves, problems[1:], entries, strict=True)
        return cls(start, {wave: (problem, each["earlier"], each["date"]) for wave, problem, each in steps})

    def with_problem(self, problem: Problem) -> "Course":
        return replace(self, start=self.start.with_code_of(problem))

    def made_by(self, fingerprint: Fingerprint) -> "Course":
        return replace(self, start=replace(self.start, fingerprint=fingerprint))

    def ready(self, history: History) -> History:
        """Return the match under the problem that its next wave is judged by."""
        due = self.revisions.get(history.next_wave)
        return revised(history, *due) if due else history

    def after(self, history: History, wave: Wave) -> History:
        """Return the match with one more wave, which was made before."""
        if wave.number in self.revisions:
            history = self.ready(replace(history, unfinished=wave.ensemble.runs))
        return history.then(wave)

    def through(self, waves: Iterable[Wave]) -> History:
        history = self.start
        for wave in waves:
            history = self.after(history, wave)
        return history


def revisions_of(history: History) -> list[dict[str, Any]]:
    """Return a match's revisions as the manifest of a folder that holds it alone lists them."""
    return [
        {"before": describe(each.before.problem), "earlier": dict(each.earlier), "date": each.date}
        | {"waves": {"0": [each.before.next_wave]}}
        for each in filter(None, (stage.revision for stage in history.stages))
    ]
