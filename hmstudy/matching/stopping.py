"""Why NROY space is the size that it is, and whether another wave would shrink it."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from hmstudy.emulators.protocol import Emulator
from hmstudy.matching.findings import CHANCE, Findings
from hmstudy.matching.history import History, Status
from hmstudy.nroy.domains import Survey
from hmstudy.nroy.region import NROY
from hmstudy.problem import Array, Target
from hmstudy.problem.inputs import shown

# Converged: exact emulators would keep at least this share. Stalled: the last wave kept at least this share.
CONVERGED, STALLED = 0.8, 0.85
LITTLE_RULED_OUT = 0.3
MOST_POINTS, NAMES_SHOWN = 1000, 12


class Verdict(NamedTuple):
    status: Status
    message: str
    wants_repeats: bool = False
    wants_search: bool = False


def _shares_exact_emulators_keep(history: History, nroy: NROY, cube: Array, *cases: Mapping[str, float]) -> list[float]:
    """Draw what the simulator might really give at points of NROY space, and judge that by the error budget alone.

    An emulator's nugget holds whatever it failed to fit, so it counts as noise only up to a variance. Each of `cases`
    gives those variances by target.
    """
    rng, scores = history.seed.child("stopping").rng(), []

    def drawn(emulator: Emulator, points: Array, name: str, deviations: Array) -> tuple[Array, Array]:
        mean, own, nugget = emulator.latent(points)
        noise = np.minimum(nugget, [[np.inf if emulator.noise_is_measured else case[name]] for case in cases])
        outputs = emulator.scale.back(mean + deviations * np.sqrt(own + nugget - noise))
        return outputs, noise * emulator.scale.slope(outputs) ** 2

    for name, target in nroy.targets.items():
        emulator = nroy.emulators[name].nearest_mode(target)
        scores.append(target.implausibility(*drawn(emulator, cube, name, rng.standard_normal(len(cube)))))
    if nroy.fields:
        test, name = nroy.fields.newest.if_exact(), next(iter(nroy.fields.targets))
        pairs = zip(test.model.features[: test.model.judged], test.model.deviations(len(cube), rng), strict=False)
        features = np.transpose([drawn(each, test.model.local(cube), name, row) for each, row in pairs], (2, 1, 3, 0))
        scores.append(np.array([test.implausibility(test.fit(test.observed - f, v**0.5).misfit) for f, v in features]))
    return [float(np.mean(nroy.rule.combine(case) < nroy.rule.cutoff)) for case in np.swapaxes(scores, 0, 1)]


def _listed(phrases: list[str]) -> str:
    return ", ".join(phrases[:NAMES_SHOWN]) + f" and {len(phrases) - NAMES_SHOWN} more" * (len(phrases) > NAMES_SHOWN)


def _place(nroy: NROY, point: Array) -> str:
    """Describe a point of the cube by the inputs that are farthest from the middle of their ranges."""
    values = nroy.space.from_cube(point[None]).iloc[0]
    names = [nroy.space.names[axis] for axis in np.sort(np.argsort(-np.abs(point))[:8])]
    return ", ".join(f"{name} = {shown(values[name])}" for name in names) + ", ..." * (len(point) > len(names))


def _describe(target: Target) -> str:
    return f"{shown(target.value)}" if target.upper is None else f"{shown(target.low)} to {shown(target.high)}"


def _why_empty(nroy: NROY, best: Array) -> str:
    scores = {output: float(values[0]) for output, values in nroy.screen.score_by_target(best).items()}
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    culprits = [output for output in ranked if scores[output] >= nroy.rule.cutoff] or ranked[:1]
    sentences = [
        f"NROY space is empty. The nearest point found ({_place(nroy, best[0])}) has implausibility "
        f"{nroy.score(best)[0]:.3g}."
    ]
    if fields := [output for output in culprits if output not in nroy.targets]:
        sentences.append(_complaint(nroy).strip() or f"{_listed(fields)} rules it out.")
    for output in [output for output in culprits if output in nroy.targets][:5]:
        target = nroy.targets[output]
        mean, variance = (float(value[0]) for value in nroy.emulators[output].prediction(best).moments())
        # Through the score itself, so that it holds on any scale and for the wave that rules the point out.
        gap = max(float(target.distance(nroy.emulators[output].mean(best))[0]), scores[output] * target.variance**0.5)
        spread = (gap / scores[output]) ** 2 if scores[output] else variance
        needed = np.sqrt(max((gap / nroy.rule.cutoff) ** 2 - spread, 0) + target.discrepancy_sd**2)
        sentences.append(
            f"Target {output} ({_describe(target)}) rules it out: {shown(mean)} is predicted there, "
            f"which a discrepancy sd of {1.005 * needed:.3g} would admit."
        )
    return " ".join(sentences)


def _complaint(nroy: NROY) -> str:
    return f"{nroy.fields.newest.complaint} " if nroy.fields and nroy.fields.newest.complaint else ""


def _not_seen(findings: Mapping[str, Findings]) -> str:
    """Name the targets that no run reaches, in sentences that each end with a space."""
    constant = [f"{name} (always {shown(each.least)})" for name, each in findings.items() if not each.varied]
    short = [
        f"{name} ({_describe(each.target)}; runs give {shown(each.least)} to {shown(each.most)})"
        for name, each in findings.items()
        if each.varied and not each.reached
    ]
    return f"The output has never varied: {_listed(constant)}. " * bool(constant) + (
        f"No run reaches the target for {_listed(short)}. " * bool(short)
    )


def _when_empty(history: History, nroy: NROY, best: Array, findings: Mapping[str, Findings]) -> Verdict:
    """Say whether the runs support an empty space: after a wave that went to look, or by a plain and wide miss."""
    scores, not_seen = nroy.screen.score_by_target(best), _not_seen(findings)
    if nroy.fields:  # Together they may rule out what none does alone.
        scores |= dict.fromkeys(nroy.fields.targets, nroy.fields.score(best))
    culprits = [findings[name] for name, values in scores.items() if values[0] >= nroy.rule.cutoff]
    looked = bool(history.waves) and not history.waves[-1].volume.value
    confirmed = looked and sum(each.confirmed for each in culprits) >= nroy.rule.nth
    plain = sum(each.plainly_missed for each in culprits) >= nroy.rule.nth
    if confirmed or plain or not history.settings.strategy.cumulative:
        missed = -math.log(CHANCE) / max(1, *(each.checked for each in findings.values()))
        unless = f"So few runs could miss a separate regime of up to {missed:.0%} of the space." * (0.01 < missed < 1)
        return Verdict("empty", f"{_why_empty(nroy, best)} {not_seen}{unless}".strip())
    if not looked and sum(each.far_off for each in culprits) >= nroy.rule.nth:
        check = "One more wave would check the corners and the gaps between the runs."
        return Verdict("empty", f"{_why_empty(nroy, best)} {not_seen}{check}", wants_search=True)
    return Verdict(
        "searching",
        f"No input has been found that fits, but the runs do not show that there is none. {not_seen}"
        f"{_complaint(nroy)}The next runs should go into the gaps, and where the emulators come nearest: "
        f"around {_place(nroy, best[0])}.",
    )


def explain(history: History, nroy: NROY, survey: Survey, findings: Mapping[str, Findings], all_run: bool) -> Verdict:
    """Return a wave's status and its reason. `history` is the match before the wave, and `nroy` the space after it.

    `all_run` says that every point which is left has been run.
    """
    if not survey.volume.value:
        return _when_empty(history, nroy, survey.cube, findings)
    if not findings:
        return Verdict("shrinking", "No target applies yet, so nothing is ruled out.")
    not_seen, every_target = _not_seen(findings), len(findings) == len(history.problem.targets)
    if all_run and every_target and not any(each.most_noise for each in findings.values()):
        return Verdict("converged", "Converged: every point that is left has been run.")
    if any(not (each.varied or each.reached) for each in findings.values()):
        return Verdict("searching", f"{not_seen}The next design goes far from all runs so far, to look for a change.")
    emulators = [*nroy.emulators.values(), *(nroy.fields.newest.model.features if nroy.fields else ())]
    if any(emulator.unseen_share for emulator in emulators):
        return Verdict("shrinking", f"{not_seen}The runs leave much of the space unseen, and more are needed there.")

    shown = {name: each.most_noise or 0.0 for name, each in findings.items()}
    # Identical repeats settle that there is no noise. Others leave it open until there are enough of them.
    if_noisy = {name: np.inf if each.most_noise is None or each.most_noise else 0.0 for name, each in findings.items()}
    kept, kept_if_noisy = _shares_exact_emulators_keep(history, nroy, survey.cube[:MOST_POINTS], shown, if_noisy)
    if nroy.fields and not shown[next(iter(nroy.fields.targets))]:
        kept /= max(float(nroy.fields.newest.model.unused), 1) ** 0.5  # What the features leave out would tell more.
    if kept >= CONVERGED and every_target:
        verdict = _when_tight(findings, kept)
    else:
        verdict = _when_loose(history, nroy, survey, findings, kept, kept_if_noisy)
    return verdict._replace(message=f"{verdict.message} {_complaint(nroy)}".strip())


def _exact(kept: float) -> str:
    return f"exact emulators would keep about {kept:.0%} of what is left"


def _when_tight(findings: Mapping[str, Findings], kept: float) -> Verdict:
    """Judge a space that, by the emulators' own account, only the error budget keeps so large."""
    if all(each.confirmed and each.reached for each in findings.values()):
        budget = "the error budget (observation, discrepancy, noise) sets the size"
        return Verdict("converged", f"Converged: {budget}, as {_exact(kept)}.")
    return Verdict(
        "shrinking",
        f"{_not_seen(findings)}It seems that {_exact(kept)}, but no new runs have yet borne the emulators out. "
        "Another wave would test them.",
    )


def _when_loose(
    history: History, nroy: NROY, survey: Survey, findings: Mapping[str, Findings], kept: float, kept_if_noisy: float
) -> Verdict:
    """Judge a space of which exact emulators would keep the share `kept`, or `kept_if_noisy` if scatter is noise."""
    not_seen, exact = _not_seen(findings), _exact(kept)
    stalled = bool(history.waves) and survey.volume.value >= STALLED * history.waves[-1].volume.value > 0
    untested = any(each.most_noise is None for each in findings.values())
    noise_decides = kept < CONVERGED <= kept_if_noisy or (stalled and untested and kept_if_noisy > 2 * kept)
    if_noise = noise_decides * (
        " The scatter may be the simulator's own noise; only repeated runs, or a declared noise_sd, can show that."
    )
    if all(each.unskilled for each in findings.values()) and survey.volume.value > LITTLE_RULED_OUT:
        return Verdict(
            "emulator-limited",
            f"{not_seen}The emulators have no skill: they predict left-out runs little better than the mean does. "
            "Check that each row's outputs belong to its inputs. If they do, the outputs are too rough or too noisy "
            f"for so few runs.{if_noise}",
            noise_decides,
        )
    if stalled and kept < CONVERGED and not noise_decides:
        limit = f"Shrinking has stopped early: the emulators set the size, not the error budget, as {exact}."
        return Verdict("emulator-limited", f"{not_seen}{limit} {history.settings.strategy.advice}")
    middle = _place(nroy, np.median(survey.cube[:MOST_POINTS], axis=0))
    where = f"The next runs should go into what is left, around {middle}. " * bool(not_seen)
    message = f"{not_seen}{where}NROY space may shrink further: {exact}. Another wave should help.{if_noise}"
    return Verdict("shrinking", message, noise_decides)
