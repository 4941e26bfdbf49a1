"""The matches of one replicate of one problem: which can go on now, without repeating another's work."""

from dataclasses import dataclass

from hmstudy.store.steps import Step
from hmstudy.store.tables import WaveId
from hmstudy.store.wave_tables import pack
from hmstudy.store.writer import Writer
from hmstudy.study.backlog import Backlog
from hmstudy.study.events import Made, Stopped


@dataclass(eq=False)
class Match:
    """How far one arm of the replicate has come."""

    arm: int
    steps: list[Step]
    stored: int
    stopped: bool = False
    running: bool = False
    attempts: int = 0
    """How often its actor has been lost since it last made progress."""

    @property
    def todo(self) -> list[Step]:
        return [] if self.stopped else self.steps[self.stored :]


class Replicate:
    def __init__(self, number: int, problem: str, backlog: Backlog, writer: Writer) -> None:
        self.number, self._writer = number, writer
        reached = {arm: backlog.reached(number, arm) for arm in backlog.arms[problem]}
        all_steps = {arm: backlog.steps(number, arm) for arm in reached}
        self.matches = [Match(arm, backlog.owed(number, arm), reached[arm].waves) for arm in reached]
        arms = backlog.manifest.arms
        scores = {each for arm in reached if arms[arm].waves for each in arms[arm].scores.items()}
        stored = {
            step: WaveId(number, match.arm, wave)
            for match in self.matches
            # A branch that is out of the study for now may have outdated scores, which must not be shared.
            if match.todo or scores <= arms[match.arm].scores.items()
            for wave, step in enumerate(all_steps[match.arm][: match.stored], 1)
        }
        tables = writer.tables.whole(stored.values())
        self.waves = {step.wave: pack(tables[wave]) for step, wave in stored.items()}
        """The waves that are known, packed, by their names."""
        self._stops: dict[str, Stopped] = {}
        for arm, steps in all_steps.items():
            if reached[arm].stop == "ended" and len(steps) > reached[arm].waves:
                wave = WaveId(number, arm, reached[arm].waves + 1)
                cause = writer.tables.glance("stops", ["cause"], {wave})[wave]["cause"]
                self._stops[steps[reached[arm].waves].wave] = Stopped(cause, failed=False)
        self._share()

    @property
    def waves_left(self) -> int:
        return sum(len(match.todo) for match in self.matches)

    def ready(self) -> Match | None:
        """Return a match whose next wave nobody is working towards. One that shares it waits, and is given a copy."""
        under_way = [step for match in self.matches if match.running for step in match.todo]
        claimed, complete = {step.wave for step in under_way}, self._writer.record.complete
        claimed |= {step.design for step in under_way if step.ensemble(self.number) not in complete}
        claimed |= {step.truth for step in under_way if step.truth and step.true_ensemble(self.number) not in complete}
        for match in self.matches:
            if match.todo and not match.running:
                step = match.todo[0]
                if claimed.isdisjoint((step.design, step.wave, step.truth)) and step.redraws in (None, *self.waves):
                    return match
        return None

    def store(self, match: Match, made: Made) -> None:
        step = match.todo[0]
        if (ensemble := step.ensemble(self.number)) not in self._writer.record.complete:
            self._writer.record.note("complete", ensemble=ensemble, notes=made.notes, seconds=made.seconds)
        if (truth := step.true_ensemble(self.number)) and truth not in self._writer.record.complete:
            self._writer.record.note("complete", ensemble=truth, notes=[], seconds={})
        self.waves[step.wave] = made.packed
        self._share()

    def stop(self, match: Match, stopped: Stopped) -> None:
        self._stops[match.todo[0].wave] = stopped
        self._share()

    def _share(self) -> None:
        """Write what is known under every match that it belongs to. Repairs come after their originals."""
        for match in self.matches:
            while match.todo and (packed := self.waves.get(match.todo[0].wave)):
                self._writer.put_wave(self._next_wave(match), match.todo[0].ensemble(self.number), packed)
                match.stored += 1
            for step in match.todo[:1]:
                if stopped := self._stops.get(step.wave) or self._stops.get(step.redraws or ""):
                    self._writer.put_stop(self._next_wave(match), stopped.cause, stopped.failed)
                    match.stopped = True

    def _next_wave(self, match: Match) -> WaveId:
        return WaveId(self.number, match.arm, match.stored + 1)
