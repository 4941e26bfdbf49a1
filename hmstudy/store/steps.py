"""The names of a study's pieces of work. Each is named by what it depends on, so equal work has one name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import blake2b
from typing import Any

from hmstudy.store.manifest import LATER_DESIGN, Arm, Manifest, Revised
from hmstudy.store.tables import WaveId
from hmstudy.strategies.names import stored_settings

NEVER = Revised()
TARGETS, SIMULATOR = "targets.", "simulator."
"""How the keys of a sweep begin that change those."""


@dataclass(frozen=True)
class Step:
    """One wave of an arm. Arms with the same `design` share its runs; with the same `wave`, they share all of it."""

    design: str
    wave: str
    redraws: str | None = None
    """The wave that this one draws again, and so must wait for."""
    draws: int = 0
    size: int = field(default=0, compare=False)
    """How many design points it is planned to have. A revision has none."""
    truth: str | None = None
    """In a perfect-model experiment, the name of the run at the true input, which all branches share."""

    def ensemble(self, replicate: int, draw: int = 0) -> str:
        """Return the name under which the record of runs files this wave's."""
        return f"{replicate}.{self.design}.{draw}"

    def true_ensemble(self, replicate: int) -> str | None:
        return self.truth and f"{replicate}.{self.truth}.0"

    def ensembles(self, replicate: int) -> list[str]:
        return [self.ensemble(replicate, draw) for draw in range(self.draws + 1)]


def steps_of(arm: Arm, waves: int, revised: Revised = NEVER) -> list[Step]:
    """Name an arm's first waves. Their size is in the name only where it is swept, since it may otherwise change."""
    settings, steps, size = stored_settings(arm.settings), [], arm.swept.get("runs_per_wave")
    before = name_of(
        arm.problem, arm.noise, *[revised.first] * bool(revised.first), *_words(under(SIMULATOR, arm.swept))
    )
    truth = name_of(before, "true input") if arm.perfect_model else None
    own_design, later_design, own_fit = (
        _words({key: arm.plugins[key]} if key in arm.plugins else {}) for key in ("design", LATER_DESIGN, "emulator")
    )
    for wave in range(1, waves + 1):
        key = (*settings.strategy.design_key(settings, wave), *["approximated"] * arm.approximated, *own_design)
        design = name_of(before, size, settings.design, settings.repeats, *key, *later_design * (wave > 1))
        fit = (*settings.strategy.fit_key(settings, wave), settings.cutoff, settings.nth, settings.survivors)
        step = Step(design, name_of(design, *fit, *own_fit, *_words(under(TARGETS, arm.swept))), truth=truth)
        if wave in revised.waves:  # It keeps the design's name, and so any runs that the wave had begun.
            step = Step(design, name_of(step.wave, "revision", revised.first + revised.waves.index(wave)))
        elif arm.repairs and arm.repairs["wave"] == wave:
            # The branch is part of the name, for its rows say which branch they repair.
            redrawn = name_of(step.wave, str(sorted(arm.repairs.items())))
            step = Step(redrawn, name_of(redrawn), redraws=step.wave, draws=arm.repairs["draws"], truth=truth)
        steps.append(step if wave in revised.waves else replace(step, size=arm.size(revised.of_runs(wave))))
        before = step.wave
    return steps


def under(start: str, swept: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries whose keys have this start, without it."""
    return {key.removeprefix(start): value for key, value in swept.items() if key.startswith(start)}


def _words(entries: Mapping[str, Any]) -> list[str]:
    return [f"{key}={as_text(value)}" for key, value in sorted(entries.items())]


def ensemble_of(manifest: Manifest, wave: WaveId) -> str:
    """Return the name under which the record files a wave's runs."""
    steps = steps_of(manifest.arms[wave.arm], wave.wave, manifest.revised(wave.replicate, wave.arm))
    return steps[-1].ensemble(wave.replicate)


def as_text(value: Any) -> str:
    return str(value) if isinstance(value, str | bool) else f"{value:.12g}"


def name_of(*parts: Any) -> str:
    text = "\0".join("" if part is None else as_text(part) for part in parts)
    return blake2b(text.encode(), digest_size=8).hexdigest()
