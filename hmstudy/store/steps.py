"""The names of a study's pieces of work. Each is named by what it depends on, so equal work has one name."""

from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from hmstudy.store.manifest import Arm
from hmstudy.strategies.names import stored_settings


@dataclass(frozen=True)
class Step:
    """One wave of an arm. Arms with the same `design` share its runs; with the same `wave`, they share all of it."""

    design: str
    wave: str
    redraws: str | None = None
    """The wave that this one draws again, and so must wait for."""
    draws: int = 0

    def ensemble(self, replicate: int, draw: int = 0) -> str:
        """Return the name under which the record of runs files this wave's."""
        return f"{replicate}.{self.design}.{draw}"

    def ensembles(self, replicate: int) -> list[str]:
        return [self.ensemble(replicate, draw) for draw in range(self.draws + 1)]


def steps_of(arm: Arm, waves: int) -> list[Step]:
    """Name an arm's first waves. Their size is in the name only where it is swept, since it may otherwise change."""
    settings, steps = stored_settings(arm.settings), []
    before, size = name_of(arm.problem, arm.noise), arm.swept.get("runs_per_wave")
    for wave in range(1, waves + 1):
        design = name_of(before, size, settings.design, settings.repeats, *settings.strategy.design_key(settings, wave))
        fit = settings.strategy.fit_key(settings, wave)
        step = Step(design, name_of(design, *fit, settings.cutoff, settings.nth, settings.survivors))
        if arm.repairs and arm.repairs["wave"] == wave:
            # The branch is part of the name, for its rows say which branch they repair.
            redrawn = name_of(step.wave, str(sorted(arm.repairs.items())))
            step = Step(redrawn, name_of(redrawn), redraws=step.wave, draws=arm.repairs["draws"])
        steps.append(step)
        before = step.wave
    return steps


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else f"{value:.12g}"


def name_of(*parts: Any) -> str:
    text = "\0".join("" if part is None else as_text(part) for part in parts)
    return blake2b(text.encode(), digest_size=8).hexdigest()
