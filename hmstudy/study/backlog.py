"""What a folder holds, set against its plan and its record: the work that is left."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from hmstudy.store.manifest import Arm, Manifest
from hmstudy.store.steps import Step, steps_of
from hmstudy.store.tables import Reached, WaveId


@dataclass
class Work:
    waves: int = 0
    simulator_runs: int = 0

    def add(self, steps: list[tuple[int, Step, Arm]], stored: set[Step]) -> None:
        """Count waves, each given with its number, doing what they share with each other or with `stored` once."""
        waves, designs = {step.wave for step in stored}, {step.design for step in stored}
        for number, step, arm in steps:
            fits = runs = 1
            if step.redraws and arm.repairs:
                fits = arm.repairs["draws"] * len(arm.repairs["what"]) + 1
                runs = arm.repairs["draws"] * ("design" in arm.repairs["what"])
            self.waves += fits * (step.wave not in waves)
            self.simulator_runs += runs * arm.size(number) * (step.design not in designs)
            waves.add(step.wave)
            designs.add(step.design)


class Backlog:
    """A match is owed the waves that are planned, if its replicate is chosen, and any that the record says it had."""

    def __init__(
        self,
        manifest: Manifest,
        reached: Mapping[tuple[int, int], Reached],
        recorded: Iterable[WaveId],
        chosen: Collection[int],
    ) -> None:
        self.manifest, self.chosen, self._reached = manifest, chosen, reached
        self._lost: dict[tuple[int, int], int] = {}
        for replicate, arm, wave in recorded:
            if wave > self.reached(replicate, arm).waves:
                self._lost[replicate, arm] = max(wave, self._lost.get((replicate, arm), 0))
        most = max([0, *self._lost.values(), *(each.waves for each in reached.values())])
        self.steps: dict[str, dict[int, list[Step]]] = defaultdict(dict)
        """By problem and arm, as far as any replicate is owed or has stored."""
        for position, each in enumerate(manifest.arms):
            self.steps[each.problem][position] = steps_of(each, max(each.waves, most))

    def reached(self, replicate: int, arm: int) -> Reached:
        return self._reached.get((replicate, arm), Reached())

    def owed(self, replicate: int, arm: int) -> list[Step]:
        """Return the waves that a match is to have in the end."""
        planned, reached = self.manifest.arms[arm], self.reached(replicate, arm)
        waves = planned.waves if replicate in self.chosen else 0
        waves = min(waves, reached.waves) if reached.stop == "ended" else waves
        return self.steps[planned.problem][arm][: max(waves, self._lost.get((replicate, arm), 0))]

    def waves_left(self, replicate: int, problem: str) -> int:
        return sum(len(self.owed(replicate, arm)[self.reached(replicate, arm).waves :]) for arm in self.steps[problem])

    def replicates(self) -> Iterator[tuple[int, str]]:
        """Yield each replicate of each problem that may have work left."""
        others = sorted({replicate for replicate, _ in self._lost if replicate not in self.chosen})
        return ((replicate, problem) for replicate in (*others, *self.chosen) for problem in self.steps)

    def work(self) -> dict[str, Work]:
        """Count the most work there can be. A match may end early, and finished runs are not made again."""
        unshared, whole, left = Work(), Work(), Work()
        for replicate, problem in self.replicates():
            planned, todo, stored = [], [], set()
            for position, steps in self.steps[problem].items():
                arm, done = self.manifest.arms[position], self.reached(replicate, position).waves
                planned += [(number, step, arm) for number, step in enumerate(steps[: arm.waves], 1)]
                todo += [(number, step, arm) for number, step in enumerate(self.owed(replicate, position), 1)][done:]
                stored.update(steps[:done])
            for each in planned:
                unshared.add([each], set())
            whole.add(planned, set())
            left.add(todo, stored)
        return {"without sharing": unshared, "in all": whole, "left to do": left}
