"""Notes on values that may be a code for "no output". They are data all the same, until they are declared missing."""

import numpy as np

from hmstudy.emulators.fitting import FitRequest
from hmstudy.emulators.gp.training import Training
from hmstudy.problem import Array

FEWEST_RUNS, FEWEST_REPEATS, TOO_NOISY = 8, 3, 4.0
# The rest come this close to a plateau, as a share of their range. A far value is this many of their ranges off.
PLATEAU, FAR, FAR_IN_LOGS, FAR_SHARE = 0.1, 30.0, 2.0, 0.05
ADVICE = (
    "That is taken as data. If it means that there is no output, add the runs to a match that lists it as `missing`."
)


def notes_on_values(request: FitRequest) -> list[str]:
    """Name a value that many runs have exactly, any that are far from the rest, and any that belie a declaration."""
    name, outputs, known = request.output, request.outputs, request.known
    notes = []
    if len(beyond := outputs[(outputs < known.low) | (outputs > known.high)]):
        notes.append(f"{name} is {beyond[0]:.10g} in a run, which is outside its declared bounds.")
    if known.noise_sd is not None and (runs := Training.of(request.cube, outputs)).replicates:
        spread = (runs.replicate_scatter / runs.replicates) ** 0.5
        if spread > TOO_NOISY * known.noise_sd + 1e-9 * np.abs(outputs).max():
            notes.append(f"{name} has an sd of {spread:.3g} in repeated runs, but {known.noise_sd:.3g} was declared.")
    if len(outputs) < FEWEST_RUNS:
        return notes
    # Repeats of a run are no coincidence.
    distinct = np.unique(np.column_stack([outputs, request.cube @ np.cos(np.arange(request.cube.shape[1]))]), axis=0)
    if (repeated := _repeated(distinct[:, 0])) is not None:
        notes.append(f"{name} is exactly {repeated:.10g} in many runs. {ADVICE}")
    elif len(far := outputs[far_from_the_rest(outputs)]):
        notes.append(f"{name} is {far[0]:.10g} in a run, which is far from nearly all others. {ADVICE}")
    return notes


def _repeated(outputs: Array) -> float | None:
    """Return a value that repeats far more than any other, unless it is a plateau that the rest run into."""
    values, counts = np.unique(outputs, return_counts=True)
    top = int(np.argmax(counts))
    rest = np.delete(values, top)
    if counts[top] < FEWEST_REPEATS or len(rest) < FEWEST_RUNS / 2:
        return None
    if top in (0, len(rest)):
        odd = np.abs(rest - values[top]).min() > max(PLATEAU * np.ptp(rest), 2 * np.median(np.diff(rest)))
    else:
        odd = counts[top] > FEWEST_RUNS * np.delete(counts, top).max()
    return float(values[top]) if odd else None


def far_from_the_rest(outputs: Array) -> Array:
    """Return a mask of the few values that a wide gap parts from all the others, on a log scale too if there is one."""
    far = _beyond_a_gap(outputs, FAR) & (len(outputs) >= FEWEST_RUNS)
    if far.any() and (np.all(outputs > 0) or np.all(outputs < 0)):
        far &= _beyond_a_gap(np.log(np.abs(outputs)), FAR_IN_LOGS)
    return far


def _beyond_a_gap(values: Array, factor: float) -> Array:
    """Return a mask of the few values that are `factor` times as far from the median as the rest."""
    offsets = np.abs(values - np.median(values))
    ordered = np.sort(offsets)[::-1][: int(FAR_SHARE * len(offsets)) + 2]
    gaps = np.flatnonzero((ordered[:-1] > factor * ordered[1:]) & (ordered[1:] > 0))
    return offsets >= (ordered[gaps[-1]] if len(gaps) else np.inf)
