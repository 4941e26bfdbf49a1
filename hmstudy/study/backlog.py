"""What a folder holds, set against its plan and its record: the work that is left."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from hmstudy.store.manifest import Arm, Manifest, Revised
from hmstudy.store.steps import Step, steps_of
from hmstudy.store.tables import Reached, WaveId


@dataclass
class Work:
    waves: int = 0
    simulator_runs: int = 0

    def add(self, steps: list[tuple[Step, Arm]], stored: set[Step]) -> None:
        """Count waves, doing what they share with each other or with `stored` once."""
        waves, designs = {step.wave for step in stored}, {step.design for step in stored}
        for step, arm in steps:
            fits = runs = 1
            if step.redraws and arm.repairs:
                fits = arm.repairs["draws"] * len(arm.repairs["what"]) + 1
                runs = arm.repairs["draws"] * ("design" in arm.repairs["what"])
            self.waves += fits * (step.wave not in waves)
            self.simulator_runs += runs * step.size * (step.design not in designs)
            waves.add(step.wave)
            designs.add(step.design)


class Backlog:
    """A match is owed its revisions, any waves that the record says it had, and the planned ones if it is chosen."""

    def __init__(
        self,
        manifest: Manifest,
        reached: Mapping[tuple[int, int], Reached],
        recorded: Iterable[WaveId],
        chosen: Collection[int],
    ) -> None:
        self.manifest, self.chosen, self._reached = manifest, chosen, reached
        self._lost: dict[tuple[int, int], int] = {}
        revisions = (
            WaveId(replicate, int(arm), wave)
            for each in chain(*manifest.revisions.values())
            for arm, waves in each["waves"].items()
            for replicate, wave in enumerate(waves, 1)
        )
        for replicate, arm, wave in chain(recorded, revisions):
            if wave > self.reached(replicate, arm).waves:
                self._lost[replicate, arm] = max(wave, self._lost.get((replicate, arm), 0))
        self._most = max([0, *self._lost.values(), *(each.waves for each in reached.values())])
        self._steps: dict[tuple[int, Revised], list[Step]] = {}
        self.arms: dict[str, list[int]] = defaultdict(list)
        """The positions of each problem's arms."""
        for position, each in enumerate(manifest.arms):
            self.arms[each.problem].append(position)

    def steps(self, replicate: int, arm: int) -> list[Step]:
        """Return a match's waves, as far as it can be owed them or have stored them."""
        revised, planned = self.manifest.revised(replicate, arm), self.manifest.arms[arm]
        if (arm, revised) not in self._steps:
            self._steps[arm, revised] = steps_of(planned, max(revised.in_all(planned.waves), self._most), revised)
        return self._steps[arm, revised]

    def reached(self, replicate: int, arm: int) -> Reached:
        return self._reached.get((replicate, arm), Reached())

    def owed(self, replicate: int, arm: int) -> list[Step]:
        """Return the waves that a match is to have in the end."""
        planned, reached = self.manifest.arms[arm], self.reached(replicate, arm)
        waves = self.manifest.revised(replicate, arm).in_all(planned.waves) if replicate in self.chosen else 0
        waves = min(waves, reached.waves) if reached.stop == "ended" else waves
        return self.steps(replicate, arm)[: max(waves, self._lost.get((replicate, arm), 0))]

    def waves_left(self, replicate: int, problem: str) -> int:
        return sum(len(self.owed(replicate, arm)[self.reached(replicate, arm).waves :]) for arm in self.arms[problem])

    def replicates(self) -> Iterator[tuple[int, str]]:
        """Yield each replicate of each problem that may have work left."""
        others = sorted({replicate for replicate, _ in self._lost if replicate not in self.chosen})
        return ((replicate, problem) for replicate in (*others, *self.chosen) for problem in self.arms)

    def work(self) -> dict[str, Work]:
        """Count the most work there can be. A match may end early, and finished runs are not made again."""
        unshared, whole, left = Work(), Work(), Work()
        for replicate, problem in self.replicates():
            planned, todo, stored = [], [], set()
            for position in self.arms[problem]:
                arm, done = self.manifest.arms[position], self.reached(replicate, position).waves
                steps, waves = (
                    self.steps(replicate, position),
                    self.manifest.revised(replicate, position).in_all(arm.waves),
                )
                planned += [(step, arm) for step in steps[:waves]]
                todo += [(step, arm) for step in self.owed(replicate, position)[done:]]
                stored.update(steps[:done])
            for each in planned:
                unshared.add([each], set())
            whole.add(planned, set())
            left.add(todo, stored)
        return {"without sharing": unshared, "in all": whole, "left to do": left}
