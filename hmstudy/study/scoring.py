"""The scores of a study's waves: against the truth, against a drawn true input, and by a user's own functions."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis.truth import Score, Truth, score
from hmstudy.errors import InputError, blaming
from hmstudy.matching.history import History
from hmstudy.simulators.shipping import Shipped

TRUE = "true "
"""How the names of the columns begin that hold a perfect-model experiment's true input."""


@dataclass(frozen=True, eq=False)
class Scoring:
    truth: Truth | None
    true_input: pd.DataFrame | None = None
    own: Mapping[str, Shipped] = field(default_factory=dict)

    def __call__(self, history: History) -> Score:
        return score(history, self.truth)

    def columns(self, history: History) -> dict[str, Any]:
        """Return the scores of a match's last wave. One of the user's that fails is NaN, with a note that says why."""
        columns, notes = asdict(self(history)), list(history.waves[-1].notes)
        if self.true_input is not None:
            columns["survived"] = float(history.nroy.contains(self.true_input)[0])
            columns |= {TRUE + name: column.tolist()[0] for name, column in self.true_input.items()}
        for name, code in self.own.items():
            try:
                columns[name] = self._own(name, code.load(), history)
            except InputError as error:
                columns[name] = math.nan
                notes.append(f"{error}.")
        return columns | {"notes": "\n".join(notes)}

    def _own(self, name: str, function: Any, history: History) -> float:
        with blaming(f"The score {name}"):
            known = None if self.true_input is None else self.true_input.iloc[0]
            value = function(
                history, **({"true_input": known} if "true_input" in signature(function).parameters else {})
            )
        if not isinstance(value, Real | np.bool_):
            raise InputError(f"The score {name} gave a {type(value).__name__}, and must give one number")
        return float(value)
