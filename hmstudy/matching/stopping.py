"""Why NROY space is the size that it is, and whether another wave would shrink it."""

import numpy as np

from hmstudy.emulators.protocol import Emulator
from hmstudy.matching.history import History, Status
from hmstudy.nroy.domains import Survey
from hmstudy.nroy.region import NROY
from hmstudy.problem import Array, Target

# Converged: exact emulators would keep at least this share. Stalled: the last wave kept at least this share.
CONVERGED, STALLED = 0.75, 0.85
STEADY_NOISE = 0.75
MOST_POINTS = 1000


def _noise_is_established(history: History, emulator: Emulator) -> bool:
    """Return whether an emulator's nugget, which also holds whatever it failed to fit, is the simulator's noise.

    It counts as that when replicates have measured it, or when it has not moved with more runs.
    """
    if emulator.noise_is_measured:
        return True
    before = (
        history.waves[-1].diagnostics.to_dict("records")
        if history.waves and history.settings.strategy.cumulative
        else []
    )
    now = emulator.summary().noise_sd
    sds = [row["noise_sd"] for row in before if row["output"] == emulator.output]
    return any(STEADY_NOISE * sd < now < sd / STEADY_NOISE for sd in sds)


def _share_an_exact_emulator_keeps(history: History, nroy: NROY, cube: Array) -> float:
    """Draw what the simulator might really give at points of NROY space, and judge that by the error budget alone."""
    rng, scores = history.seed.child("stopping").rng(), []
    for output, emulator in nroy.emulators.items():
        mean, own, noise = emulator.latent(cube)
        if not _noise_is_established(history, emulator):
            own, noise = own + noise, np.zeros_like(noise)
        outputs = emulator.scale.back(rng.normal(mean, np.sqrt(own)))
        scores.append(nroy.targets[output].implausibility(outputs, noise * emulator.scale.slope(outputs) ** 2))
    return float(np.mean(nroy.rule.combine(np.array(scores)) < nroy.rule.cutoff))


def _describe(target: Target) -> str:
    return f"{target.value:.4g}" if target.upper is None else f"{target.low:.4g} to {target.high:.4g}"


def _why_empty(nroy: NROY, best: Array) -> str:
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
        mean, variance = (float(value[0]) for value in nroy.emulators[output].prediction(best).moments())
        # Through the score itself, so that it holds on any scale and for the wave that rules the point out.
        gap = max(float(target.distance(nroy.emulators[output].mean(best))[0]), scores[output] * target.variance**0.5)
        spread = (gap / scores[output]) ** 2 if scores[output] else variance
        needed = np.sqrt(max((gap / nroy.rule.cutoff) ** 2 - spread, 0) + target.discrepancy_sd**2)
        sentences.append(
            f"Target {output} ({_describe(target)}) rules it out: {mean:.4g} is predicted there, "
            f"which a discrepancy sd of {1.005 * needed:.3g} would admit."
        )
    return " ".join(sentences)


def explain(history: History, nroy: NROY, survey: Survey) -> tuple[Status, str]:
    """Return a wave's status and its reason. `history` is the match before the wave, and `nroy` the space after it."""
    if not survey.volume.value:
        return "empty", _why_empty(nroy, survey.cube)
    if not nroy.targets:
        return "shrinking", "No target applies yet, so nothing is ruled out."
    kept = _share_an_exact_emulator_keeps(history, nroy, survey.cube[:MOST_POINTS])
    exact = f"exact emulators would keep about {kept:.0%} of it"
    if kept >= CONVERGED and len(nroy.targets) == len(history.problem.targets):
        return "converged", f"Converged: the error budget (observation, discrepancy, noise) sets the size, as {exact}."
    if history.waves and survey.volume.value >= STALLED * history.waves[-1].volume.value and kept < CONVERGED:
        return "emulator-limited", (
            f"Shrinking has stopped early: the emulators set the size, not the error budget, as {exact}. "
            + history.settings.strategy.advice
        )
    return "shrinking", f"NROY space may shrink further: {exact}. Another wave should help."
