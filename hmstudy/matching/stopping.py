"""Why NROY space is the size that it is, and whether another wave would shrink it."""

import numpy as np

from hmstudy.emulators.emulator import Emulator
from hmstudy.matching.history import History, Status
from hmstudy.nroy.region import NROY, Survey
from hmstudy.nroy.rule import implausibility
from hmstudy.problem import Array, Target

# Converged: exact emulators would keep at least this share. Stalled: the last wave kept at least this share.
CONVERGED, STALLED = 0.75, 0.85
MOST_POINTS = 1000


def _noise_is_the_simulators(emulator: Emulator) -> bool:
    """The paper's nuggets also hold whatever the mean and kernel failed to fit, unless replicates have measured them."""
    return emulator.kind == "adaptive" or emulator.training.replicates >= len(emulator.training)


def _share_an_exact_emulator_keeps(
    history: History, nroy: NROY, emulators: dict[str, Emulator], cube: Array
) -> tuple[float, bool]:
    """Draw what the simulator might really give at points of NROY space, and judge that by the error budget alone.

    Also says whether noise that no replicate has confirmed is most of that budget for some target.
    """
    rng, scores, unconfirmed = history.seed.child("stopping").rng(), [], False
    for output, target in nroy.targets.items():
        emulator = emulators[output]
        mean, own, noise = emulator.latent(cube)
        if not _noise_is_the_simulators(emulator):
            own, noise = own + noise, np.zeros_like(noise)
        outputs = emulator.scale.back(mean + np.sqrt(own) * rng.standard_normal(len(mean)))
        noise = noise * emulator.scale.slope(outputs) ** 2
        scores.append(implausibility(target, outputs, noise))
        unconfirmed |= not emulator.training.replicates and bool(np.median(noise) > target.variance)
    return float(np.mean(nroy.rule.combine(np.array(scores)) < nroy.rule.cutoff)), unconfirmed


def _describe(target: Target) -> str:
    return f"{target.value:.4g}" if target.upper is None else f"{target.low:.4g} to {target.high:.4g}"


def _why_empty(nroy: NROY, emulators: dict[str, Emulator], best: Array) -> str:
    scores = {output: float(values[0]) for output, values in nroy.screen.score_by_target(best).items()}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    culprits = [output for output in ranked if scores[output] >= nroy.rule.cutoff] or ranked[:1]
    place = nroy.space.from_cube(best).iloc[0]
    where = ", ".join(f"{name} = {value:.4g}" for name, value in place.head(8).items()) + ", ..." * (len(place) > 8)
    sentences = [
        f"NROY space is empty. The nearest point found ({where}) has implausibility {nroy.score(best)[0]:.3g}."
    ]
    for output in culprits[:5]:
        target = nroy.targets[output]
        mean, variance = (float(value[0]) for value in emulators[output].moments(best))
        # Through the score itself, so that it holds on any scale and for the wave that rules the point out.
        gap = max(float(target.distance(emulators[output].mean(best))[0]), scores[output] * target.variance**0.5)
        spread = (gap / scores[output]) ** 2 if scores[output] else variance
        needed = np.sqrt(max((gap / nroy.rule.cutoff) ** 2 - spread, 0) + target.discrepancy_sd**2)
        sentences.append(
            f"Target {output} ({_describe(target)}) rules it out: {mean:.4g} is predicted there, "
            f"which a discrepancy sd of {1.005 * needed:.3g} would admit."
        )
    return " ".join(sentences)


def explain(history: History, nroy: NROY, survey: Survey) -> tuple[Status, str]:
    """`history` is the match before this wave, and `nroy` the space after it."""
    if not survey.volume.value:
        return "empty", _why_empty(nroy, nroy.emulators, survey.cube)
    if not nroy.targets:
        return "shrinking", "No target applies yet, so nothing is ruled out."
    kept, unconfirmed = _share_an_exact_emulator_keeps(history, nroy, nroy.emulators, survey.cube[:MOST_POINTS])
    exact = f"exact emulators would keep about {kept:.0%} of it"
    if kept >= CONVERGED and len(nroy.targets) == len(history.problem.targets):
        message = f"Converged: the error budget (observation, discrepancy and noise) sets the size, as {exact}."
        if unconfirmed:
            message += " Most of that budget is scatter read as noise; if the simulator has none, more runs may help."
        return "converged", message
    if history.waves and survey.volume.value >= STALLED * history.waves[-1].volume.value and kept < CONVERGED:
        return "emulator-limited", (
            f"Shrinking has stopped early: the emulators set the size, not the error budget, as {exact}. "
            + ("Try more runs a wave." if history.settings.strategy == "adaptive" else "Try the adaptive strategy.")
        )
    return "shrinking", f"NROY space is still shrinking: {exact}. Another wave should help."
