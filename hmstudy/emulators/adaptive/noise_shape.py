"""What replicates show of an output's noise beyond its size: its skew, its bounds, and whether it has two modes."""

from dataclasses import replace

import numpy as np
from scipy.special import bdtrc, ndtr

from hmstudy.problem import Array, Output, Scale

# Skew is acted on from so many of its standard errors.
SKEW_EVIDENCE, WIDTHS = 2.5, 12
# A bound is believed if normal noise would have crossed it so often, or if so many runs lie exactly on it.
CROSSINGS, LEAST_PILE, LARGE_PILE = 6.0, 3, 0.05
# Replicates are parted if one gap is this many times the range of the rest, which normal noise seldom gives.
GAP, FEWEST_TO_PART, FEWEST_PARTED, BY_CHANCE, DRAWS = 2.0, 4, 3, 1e-4, 2000
HANDFUL, MOST_HANDFULS = 10, 5
# A few steps of a small count are no gap.
FEWEST_STEPS = 5
# The value between the modes slopes only if it then lies in this many times as many gaps.
SLOPE_GAIN = 1.3


def replicate_groups(cube: Array, outputs: Array, fewest: int) -> tuple[Array, list[Array]]:
    """Return the points that have at least `fewest` runs which differ, and the sorted outputs at each."""
    points, place, counts = np.unique(cube.round(12), axis=0, return_inverse=True, return_counts=True)
    if counts.max() < fewest:
        return points[:0], []
    groups = np.split(outputs[np.lexsort([outputs, place])], counts.cumsum()[:-1])
    kept = [at for at, group in enumerate(groups) if len(group) >= fewest and group[0] < group[-1]]
    return points[kept], [groups[at] for at in kept]


def are_counts(outputs: Array) -> bool:
    return bool(np.all((outputs % 1 == 0) & (outputs >= 0)))


def with_bounds(known: Output, outputs: Array, groups: list[Array]) -> Output:
    """Return what is known of a noisy output, with the bounds that its runs keep to, where none is declared."""
    means, sds, sizes = np.transpose([(group.mean(), group.std(ddof=1), len(group)) for group in groups])
    bounds = []
    for sign, rounds in ((1, [0.0]), (-1, [0.0, 1.0, 100.0])):
        end = sign * np.min(sign * outputs)
        beyond = [each for each in rounds if 0 <= sign * (end - each) < np.ptp(outputs) / 10]
        pile, bound = np.sum(outputs == end), beyond[0] if beyond else end
        if pile >= max(LARGE_PILE * len(outputs), LEAST_PILE) and not (sign > 0 and are_counts(outputs) and end > 1):
            bounds.append(end)
        elif sign > 0 and are_counts(outputs):
            bounds.append(0.0)
        else:
            crossings = sizes @ ndtr(sign * (bound - means) / sds)
            bounds.append(bound if crossings > CROSSINGS or (pile >= LEAST_PILE and crossings > 2) else -sign * np.inf)
    low, high = np.where(np.isfinite([known.low, known.high]), [known.low, known.high], bounds).tolist()
    return replace(known, low=low, high=high) if low < high else known


def _skew(groups: list[Array], scale: Scale) -> float:
    """Return the skew of the replicates about their own means, in standard errors."""
    total = variance = 0.0
    for group in groups:
        centred, count = scale.forward(group) - scale.forward(group).mean(), len(group)
        total += count * np.mean(centred**3) / (np.mean(centred**2) ** 1.5 + 1e-300)
        variance += count**2 * 6 * (count - 2) / ((count + 1) * (count + 3))
    return float(total / np.sqrt(variance + 1e-300))


def evening_scale(known: Output, outputs: Array, groups: list[Array]) -> Scale | None:
    """Return a scale on which the noise is not skewed, or None if it is not on the output's own."""
    if known.scale or known.noise_sd is not None or abs(skew := _skew(groups, Scale())) < SKEW_EVIDENCE:
        return None
    centre = known.high if skew < 0 else known.low if np.isfinite(known.low) or outputs.min() < 0 else 0.0
    if not np.isfinite(centre) or not (sizes := np.abs(outputs - centre)[outputs != centre]).size:
        return None
    scales = [Scale(centre, width) for width in np.geomspace(np.quantile(sizes, 0.05), sizes.max(), WIDTHS).tolist()]
    return min(scales, key=lambda scale: abs(_skew(groups, scale)))


def _widest_gaps(groups: list[Array]) -> tuple[Array, Array]:
    """Return the ends of each group's widest gap, and whether that gap parts the group in two."""
    at = [int(np.argmax(np.diff(group))) for group in groups]
    ends = np.array([group[place : place + 2] for group, place in zip(groups, at, strict=True)])
    gaps = ends[:, 1] - ends[:, 0]
    return ends, gaps > GAP * (np.array([np.ptp(group) for group in groups]) - gaps)


def _in_handfuls(points: Array, groups: list[Array]) -> tuple[Array, list[Array]]:
    """Deal large groups into several of about ten. Among many replicates, a few strays would fill any gap."""
    rng = np.random.default_rng(0)
    dealt = [np.array_split(rng.permutation(each), max(len(each) // HANDFUL, 1))[:MOST_HANDFULS] for each in groups]
    return points.repeat([*map(len, dealt)], axis=0), [np.sort(part) for parts in dealt for part in parts]


def _common_gap(groups: list[Array], levels: Array, step: float) -> float | None:
    """Return the middle of the widest gap among all the outputs, if it parts the replicates of several points."""
    at = int(np.argmax(np.diff(levels)))
    middle, width = float(levels[at : at + 2].mean()), levels[at + 1] - levels[at]
    sides = [side for group in groups for side in (group[group < middle], group[group > middle]) if len(side) > 1]
    variance = sum(len(side) * side.var() for side in sides) / max(sum(len(side) - 1 for side in sides), 1)
    straddling = sum(group[0] < middle < group[-1] for group in groups)
    return middle if straddling > FEWEST_PARTED and width > max(GAP * variance**0.5, FEWEST_STEPS * step) else None


def parting(cube: Array, outputs: Array) -> Array | None:
    """Return the intercept and slopes of an output's value between its two modes, or None if it has only one."""
    if not (everywhere := replicate_groups(cube, outputs, 2)[1]):
        return None
    step = np.diff(np.unique(outputs)).min()
    if (value := _common_gap(everywhere, np.unique(outputs), step)) is not None:
        return np.append(value, np.zeros(cube.shape[1]))
    points, groups = _in_handfuls(*replicate_groups(cube, outputs, FEWEST_TO_PART))
    if not groups:
        return None
    ends, parted = _widest_gaps(groups)
    if are_counts(outputs):  # A mode near 0 stands out on the log scale, however broad the other is.
        logs, apart = _widest_gaps([np.log1p(group) for group in groups])
        ends, parted = np.where(parted[:, None], ends, np.expm1(logs)), parted | apart
    parted &= np.diff(ends)[:, 0] > FEWEST_STEPS * step
    sizes, counts = np.unique([len(group) for group in groups], return_counts=True)
    # Against a long tail, which parts its largest value from the rest far more often than normal noise does.
    draws = (np.sort(np.random.default_rng(0).exponential(size=(DRAWS, size))) for size in sizes)
    usual = np.average([_widest_gaps(list(each))[1].mean() + 1 / DRAWS for each in draws], weights=counts)
    if parted.sum() < FEWEST_PARTED or bdtrc(parted.sum() - 1, len(groups), usual) > BY_CHANCE:
        return None
    ends, levels = ends[parted], np.unique(outputs)
    middles = (levels[1:] + levels[:-1]) / 2
    held = np.searchsorted(np.sort(ends[:, 0]), middles) - np.searchsorted(np.sort(ends[:, 1]), middles)
    design = np.column_stack([np.ones(len(ends)), points[parted]])
    ridge = np.diag(np.append(0, np.full(cube.shape[1], 0.1)))
    line = np.linalg.solve(design.T @ design + ridge, design.T @ ends.mean(axis=1))
    if np.sum((ends[:, 0] < design @ line) & (design @ line < ends[:, 1])) > SLOPE_GAIN * held.max():
        return line
    best = np.flatnonzero(held == held.max())
    return np.append(middles[best[len(best) // 2]], np.zeros(cube.shape[1]))
