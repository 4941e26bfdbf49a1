"""Selection of the adaptive emulator's polynomial terms, which are grown from those already chosen."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from hmstudy.emulators.gp.basis import Basis, Term
from hmstudy.emulators.gp.forward import Forward
from hmstudy.emulators.gp.posterior import Posterior, column_squares
from hmstudy.problem import Array

MAX_DEGREE = 8
MAX_TERMS = 150
RUNS_PER_TERM = 4
SHORTLIST = 250
PAIRED_AXES = 24
ROUNDS = 10
LEAST_SUPPORT = 7.0
EXACT = 1e-22


def entry_price(dimension: int) -> float:
    """Return the likelihood-ratio statistic that a new term needs, which is above the best of many useless terms'."""
    return 2.2 * np.log(20 * dimension + 10)


def _shortlist(posterior: Posterior) -> list[Term]:
    """Return the most promising new terms, made from present ones by dropping up to one factor and adding up to two.

    They are ranked by a rough score that takes three matrix products for all of them, with none of them formed.
    """
    points, terms = posterior.training.points, posterior.basis.terms
    parents = sorted({term[:i] + term[i + 1 :] for term in terms for i in range(len(term) + 1)})
    uses = np.bincount([axis for term in terms for axis in term], minlength=len(points))
    paired = np.sort(np.lexsort((posterior.kernel.lengths, -uses))[:PAIRED_AXES]).tolist()
    growths = [(axis,) for axis in range(len(points))] + list(combinations_with_replacement(paired, 2))
    parent, growth = Basis(tuple(parents))(points), Basis(tuple(growths))(points).T
    weights = parent**2
    sizes, overlaps = weights.sum(axis=1)[:, None] + 1e-300, weights @ growth
    products = (parent * posterior.alpha) @ growth - (parent @ posterior.alpha)[:, None] * overlaps / sizes
    scores = products**2 / np.maximum(weights @ growth**2 - overlaps**2 / sizes, 1e-12 * sizes)
    scores[:, : len(points)] *= 4  # the rough score is hardest on near neighbours, which overlap the terms most
    known = set(terms)
    found = dict.fromkeys(term for term in parents if term not in known)
    for index in np.argsort(-scores, axis=None)[: 4 * SHORTLIST].tolist():
        term = tuple(sorted(parents[index // len(growths)] + growths[index % len(growths)]))
        if term not in known and len(term) <= MAX_DEGREE:
            found[term] = None
        if len(found) >= SHORTLIST:
            break
    return list(found)


def _gain_statistic(gain: float, squares: float, freedom: int) -> float:
    return float(-freedom * np.log1p(-min(gain / squares, 1 - 1e-16)))


def _surcharges(terms: Sequence[Term]) -> Array:
    """Return a factor on each term's price. Terms of many inputs pay more, as chance has far more of them to pick."""
    return np.array([0.8 + 0.06 * len(set(term)) + 0.02 * len(term) for term in terms])


def _grown(posterior: Posterior, price: float) -> list[Term]:
    training, terms = posterior.training, list(posterior.basis.terms)
    room = min(MAX_TERMS, len(training) // RUNS_PER_TERM + 1) - len(terms)
    pool = _shortlist(posterior) if room > 0 else []
    if not pool:
        return terms
    search = Forward(posterior, Basis(tuple(pool))(training.points).T)
    surcharges, limit = _surcharges(pool), len(terms) + min(room, max(8, len(terms)))
    while len(terms) < limit and search.squares > 1e-12 * posterior.squares:
        gains = search.gains()
        best = int(np.argmax(gains / surcharges))
        freedom = posterior.freedom - len(terms) + len(posterior.basis) - 1
        if _gain_statistic(gains[best], search.squares, freedom) < price * surcharges[best]:
            break
        # A product of many inputs is large at a few runs only, and would be taken just to fit an outlier there.
        if len(pool[best]) > 2 and search.support(best) < min(LEAST_SUPPORT, len(training) / 20):
            search.discard(best)
        else:
            search.add(best)
            terms.append(pool[best])
    return terms


def _pruned(posterior: Posterior, price: float) -> list[Term]:
    """Return the terms left after repeatedly dropping the weakest, while it is not worth its price."""
    root: Array = posterior.inverse_r.copy()
    beta, squares, kept = posterior.beta.copy(), posterior.squares, np.ones(len(posterior.basis), bool)
    surcharges = _surcharges(posterior.basis.terms)
    while kept[1:].any():
        variances = column_squares(root)
        losses = np.where(kept, beta**2 / np.where(kept, variances, 1), np.inf)
        weakest = 1 + int(np.argmin((losses / surcharges)[1:]))
        worth = _gain_statistic(losses[weakest], squares + losses[weakest] + 1e-300, posterior.freedom)
        if worth >= price * surcharges[weakest]:
            break
        shares = root[:, weakest] @ root / variances[weakest]
        beta -= beta[weakest] * shares
        root -= np.outer(root[:, weakest], shares)
        squares, kept[weakest] = squares + losses[weakest], False
    return [term for term, keep in zip(posterior.basis.terms, kept, strict=True) if keep]


def is_exact(posterior: Posterior) -> bool:
    """Return whether the fit leaves nothing but rounding error to explain."""
    values = posterior.training.values
    return bool(posterior.squares <= EXACT * (values @ values) * 1e-6 + EXACT * len(values) * values.var())


def select_terms(posterior: Posterior, rounds: int = ROUNDS) -> Posterior:
    """Return the posterior with terms added and dropped by generalised least squares under its kernel."""
    price = entry_price(len(posterior.training.points))
    for _ in range(rounds):
        before = posterior.basis
        if not is_exact(posterior):
            posterior = posterior.with_basis(Basis(tuple(_grown(posterior, price))))
        posterior = posterior.with_basis(Basis(tuple(_pruned(posterior, 0.7 * price))))
        if set(posterior.basis.terms) <= set(before.terms):
            break
    return posterior
