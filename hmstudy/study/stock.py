"""What a folder holds, set against a plan: the work that is left."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hmstudy.store.folder import Folder
from hmstudy.store.manifest import Arm, Manifest
from hmstudy.store.tables import Reached, Tables
from hmstudy.study.plan import Step, steps_of


@dataclass
class Work:
    waves: int = 0
    simulator_runs: int = 0

    def add(self, steps: list[tuple[Step, Arm]], stored: set[Step]) -> None:
        waves, designs = {step.wave for step in stored}, {step.design for step in stored}
        for step, arm in steps:
            fits = runs = 1
            if step.redraws and arm.repairs:
                fits = arm.repairs["draws"] * len(arm.repairs["what"]) + 1
                runs = arm.repairs["draws"] * ("design" in arm.repairs["what"])
            self.waves += fits * (step.wave not in waves)
            self.simulator_runs += runs * (arm.runs_per_wave or 0) * (step.design not in designs)
            waves.add(step.wave)
            designs.add(step.design)


class Stock:
    """What a folder holds, set against a plan."""

    def __init__(self, folder: Folder, manifest: Manifest, only: Collection[int] = (), fresh: bool = False) -> None:
        """`only` picks replicates. `fresh` disregards what is stored."""
        self.manifest, self.tables = manifest, Tables(folder, manifest)
        self.replicates = sorted(set(only)) or range(1, manifest.replicates + 1)
        self._reached = {} if fresh else self.tables.reached()
        most = max((reached.waves for reached in self._reached.values()), default=0)
        self.steps: dict[str, dict[int, list[Step]]] = defaultdict(dict)
        for position, arm in enumerate(manifest.arms):
            self.steps[arm.problem][position] = steps_of(arm, max(arm.waves, most))

    def reached(self, replicate: int, arm: int) -> Reached:
        return self._reached.get((replicate, arm), Reached())

    def todo(self, replicate: int, arm: int) -> list[Step]:
        reached, planned = self.reached(replicate, arm), self.manifest.arms[arm]
        return [] if reached.stop == "ended" else self.steps[planned.problem][arm][reached.waves : planned.waves]

    def waves_left(self, replicate: int, problem: str) -> int:
        return sum(len(self.todo(replicate, arm)) for arm in self.steps[problem])

    def stored(self, replicate: int, problem: str) -> set[Step]:
        steps = self.steps[problem]
        return {step for arm in steps for step in steps[arm][: self.reached(replicate, arm).waves]}

    def trees(self) -> Iterator[tuple[int, str]]:
        return ((replicate, problem) for replicate in self.replicates for problem in self.steps)

    def work(self) -> dict[str, Work]:
        """At most: a match whose NROY space empties ends early, and runs in the journal are not made again."""
        unshared, whole, left = Work(), Work(), Work()
        for replicate, problem in self.trees():
            planned, todo = [], []
            for position, steps in self.steps[problem].items():
                arm = self.manifest.arms[position]
                planned += [(step, arm) for step in steps[: arm.waves]]
                todo += [(step, arm) for step in self.todo(replicate, position)]
            for step, arm in planned:
                unshared.add([(step, arm)], set())
            whole.add(planned, set())
            left.add(todo, self.stored(replicate, problem))
        return {"without sharing": unshared, "in all": whole, "left to do": left}
