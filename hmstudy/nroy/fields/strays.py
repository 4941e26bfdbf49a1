"""The check of whether observations have a shape that no run has. The features cannot see that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from hmstudy.emulators.field.errors import Errors
from hmstudy.emulators.field.features import MOST_PATTERNS, principal_patterns
from hmstudy.emulators.field.model import FieldModel
from hmstudy.problem import Array, Field

FOLDS, BY_CHANCE = 5, 1e-4
# The observations may stray this many times as far as any run does from the others.
ALLOWANCE = 1.5
# Errors that would have to be this many times as large as stated are not merely understated.
GROSS = 2.0
FAR_OFF = 3.0
# A pattern may be this many of its sds among the runs at no more cost than one sd of error.
REACH = 4.0


@dataclass(frozen=True)
class Stray:
    """How far one field's observations lie from every sum of the runs' patterns."""

    widening: float = 1.0
    """The factor on the errors' variance that would make that usual, or 1 if it is usual already."""
    outside: float = 0.0
    """How many times too far it is for any such factor to be believed, or 0 if it is not."""

    @classmethod
    def of(cls, rows: Array, most: int) -> "Stray":
        """Compare the last of some whitened and centred rows with up to `most` patterns of the others."""
        products, runs, cells = rows @ rows.T, np.arange(len(rows) - 1), rows.shape[1]
        most = min(2 * MOST_PATTERNS, len(runs) // 2, most)
        own, patterns = _unexplained(rows, products, runs, np.array([len(runs)]), most)
        folds = [_unexplained(rows, products, runs[runs % FOLDS != k], runs[k::FOLDS], most)[0] for k in range(FOLDS)]
        total, peak = np.maximum(own[0] ** 0.5 - ALLOWANCE * np.vstack(folds).max(axis=0) ** 0.5, 0) ** 2
        widening = total / (cells - patterns) if total > chdtri(cells - patterns, BY_CHANCE) else 1.0
        outside = max(widening, peak / chdtri(1, BY_CHANCE / cells)) ** 0.5 / GROSS
        if peak > chdtri(1, BY_CHANCE / cells):
            widening = max(widening, (cells + peak) / cells)
        return cls(float(widening), float(outside * (outside > 1)))


def strays_of(errors: Mapping[str, Errors], sampled: Callable[[str], Array]) -> dict[str, Stray]:
    """Compare each field's observations with its runs, which `sampled` gives at the observed cells, a row each.

    If each field can be made alone but not all by the same run, every one of them strays.
    """
    strays, scores = {}, []
    for name, each in errors.items():
        rows = each.whiten(np.vstack([sampled(name), each.field.values]).T).T
        rows -= rows[:-1].mean(axis=0)
        strays[name] = Stray.of(rows, rows.shape[1] // 2)
        if len(errors) > 1:
            scores.append(rows @ principal_patterns(rows[:-1], MOST_PATTERNS)[1].T / strays[name].widening ** 0.5)
    if not scores or any(stray.outside for stray in strays.values()):
        return strays
    joint = Stray.of(np.hstack(scores), sum(each.shape[1] for each in scores) - 1)
    return {name: Stray(stray.widening * joint.widening, joint.outside) for name, stray in strays.items()}


def _unexplained(rows: Array, products: Array, known: Array, others: Array, most: int) -> tuple[Array, int]:
    """Fit other rows by the leading patterns of the known ones, and count those patterns.

    For each of the other rows, the result holds the sum of the squares that are left, and the largest of them.
    """
    variances, vectors = np.linalg.eigh(products[np.ix_(known, known)])
    kept = np.flatnonzero(variances > max(1e-3 * len(known), 1e-13 * variances[-1]))[::-1][:most]
    variances, vectors = variances[kept], vectors[:, kept]
    # Ridge regression: a pattern that is faint in the runs cannot explain one that is strong in the observations.
    ridge, mixes = len(known) / REACH**2, np.eye(len(rows))[others]
    shares = products[np.ix_(others, known)] @ vectors / (variances + ridge)
    mixes[:, known] -= shares @ vectors.T
    squares = (mixes @ rows) ** 2
    return np.column_stack([squares.sum(axis=1) + ridge * np.sum(shares**2, axis=1), squares.max(axis=1)]), len(kept)


def residuals(model: FieldModel, name: str, field: Field, point: Array) -> Array:
    """Return how many sds the observations lie above the emulator's prediction at one point of the cube."""
    mean, variance = model.cell_moments(name, point[None])
    return (field.values - field.sampled(mean)[0]) / np.sqrt(field.sampled(variance)[0] + field.variances)


def where_it_strays(name: str, field: Field, errors: Array) -> str:
    """Say where observations lie farthest from the best fit, given their `residuals`."""
    worst, far = int(np.argmax(np.abs(errors))), np.flatnonzero(np.abs(errors) > FAR_OFF)
    text = (
        f"{name} is farthest off at {field.where(field.seen[worst])}, where the observation lies "
        f"{abs(errors[worst]):.2g} sds {'above' if errors[worst] > 0 else 'below'} the best fit"
    )
    if len(far) < 2:
        return text
    points = field.places.points[field.seen[far]]
    low, high = (field.places.describe(end) for end in np.quantile(points, [0.1, 0.9], axis=0, method="nearest"))
    return f"{text}; {len(far):,} of its {len(errors):,} values are over 3 sds off, most of them from {low} to {high}"
