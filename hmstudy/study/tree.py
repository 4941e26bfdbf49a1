"""The branches of one replicate of one problem: which can go on now, without repeating another's work."""

from dataclasses import dataclass

from hmstudy.store.records import pack
from hmstudy.store.tables import Reached, Slot, Tables
from hmstudy.study.events import Stopped
from hmstudy.study.plan import Step


@dataclass(eq=False)
class Branch:
    arm: int
    steps: list[Step]
    """Those planned."""
    stored: int
    stopped: bool = False
    running: bool = False
    attempts: int = 0
    """How often its actor has been lost since it last made progress."""

    @property
    def todo(self) -> list[Step]:
        return [] if self.stopped else self.steps[self.stored :]


class Tree:
    def __init__(
        self, replicate: int, tables: Tables, steps: dict[int, list[Step]], reached: dict[int, Reached]
    ) -> None:
        """`steps` has every arm's, as far as planned or stored."""
        self.replicate, self._tables = replicate, tables
        self.branches = [
            Branch(arm, steps[arm][: tables.arms[arm].waves], reached[arm].waves, stopped=reached[arm].stop == "ended")
            for arm in steps
        ]
        stored = {
            step: Slot(replicate, arm, wave)
            for arm in steps
            for wave, step in enumerate(steps[arm][: reached[arm].waves], 1)
        }
        records = tables.records(stored.values())
        self.waves = {step.wave: pack(records[slot]) for step, slot in stored.items()}
        self.by_design = {step.design: self.waves[step.wave] for step in stored}
        self._stops: dict[str, Stopped] = {}
        for branch in self.branches:
            if branch.stopped and branch.stored < len(branch.steps):
                slot = self._next_slot(branch)
                cause = tables.glance("stops", ["cause"], {slot})[slot]["cause"]
                self._stops[branch.steps[branch.stored].wave] = Stopped(cause, failed=False)
        self._share()

    @property
    def waves_left(self) -> int:
        return sum(len(branch.todo) for branch in self.branches)

    def ready(self) -> Branch | None:
        """A branch whose next wave nobody is working towards. One that shares it waits, and is then given a copy."""
        claimed = {name for b in self.branches if b.running for step in b.todo for name in (step.design, step.wave)}
        claimed -= self.by_design.keys()
        for branch in self.branches:
            if branch.todo and not branch.running:
                step = branch.todo[0]
                if claimed.isdisjoint((step.design, step.wave)) and step.redraws in (None, *self.waves):
                    return branch
        return None

    def store(self, branch: Branch, packed: bytes) -> None:
        step = branch.todo[0]
        self.waves[step.wave] = self.by_design[step.design] = packed
        self._share()

    def stop(self, branch: Branch, stopped: Stopped) -> None:
        self._stops[branch.todo[0].wave] = stopped
        self._share()

    def _share(self) -> None:
        """Write what is known under every branch that it belongs to. Repairs come after their originals."""
        for branch in self.branches:
            while branch.todo and (packed := self.waves.get(branch.todo[0].wave)):
                self._tables.put(self._next_slot(branch), "wave", packed)
                branch.stored += 1
            for step in branch.todo[:1]:
                if stopped := self._stops.get(step.wave) or self._stops.get(step.redraws or ""):
                    self._tables.stop(self._next_slot(branch), stopped.cause, stopped.failed)
                    branch.stopped = True

    def _next_slot(self, branch: Branch) -> Slot:
        return Slot(self.replicate, branch.arm, branch.stored + 1)
