"""Many outputs that rise and fall together, such as a series given as single numbers, share the search for a form."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.gp.form import Form
from hmstudy.emulators.gp.posterior import Posterior
from hmstudy.emulators.protocol import Emulator

# So many outputs always have a search of their own, as has any whose rank correlation with all of those is lower.
ALWAYS_SEARCHED, LEAST_CORRELATION = 20, 0.95


def unexplained(posterior: Posterior) -> float:
    """Return the share of the runs' variance that is left when each is predicted from the others."""
    return float(np.mean(posterior.leave_one_out()[0] ** 2) / (posterior.training.values.var() + 1e-300))


@dataclass(frozen=True, eq=False)
class Related:
    """What a search found for an output that is much like the one to be fitted."""

    forms: list[Form]
    unexplained: float

    @classmethod
    def of(cls, emulator: Emulator | None) -> "Related | None":
        if not isinstance(emulator, Average):
            return None
        return cls(emulator.forms, min(unexplained(member.posterior) for member in emulator.members))


def leaders_of(outputs: pd.DataFrame) -> dict[str, str]:
    """Return, for each column that needs no search of its own, the searched column that is most like it."""
    if outputs.shape[1] <= ALWAYS_SEARCHED:
        return {}
    ranks = outputs.rank()
    ranks = (ranks - ranks.mean()).fillna(0).to_numpy(float)
    ranks = ranks / (np.linalg.norm(ranks, axis=0) + 1e-300)
    likeness, nearest, chosen = np.full(ranks.shape[1], -1.0), np.zeros(ranks.shape[1], int), 0
    while chosen < ALWAYS_SEARCHED or likeness.min() < LEAST_CORRELATION:
        leader = int(np.argmin(likeness))
        correlations = np.abs(ranks[:, leader] @ ranks)
        correlations[leader] = 2  # It is not chosen again, even if it never varies.
        nearest[correlations > likeness] = leader
        likeness, chosen = np.maximum(likeness, correlations), chosen + 1
    return {outputs.columns[at]: outputs.columns[leader] for at, leader in enumerate(nearest) if at != leader}
