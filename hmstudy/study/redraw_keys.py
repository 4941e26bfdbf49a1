"""The [redraw] table of a study file."""

from typing import Literal

from hmstudy.study.keys import Caseless, Count, Keys, Several


class Redraw(Keys):
    branch: Caseless[str] = "gp1"
    waves: Several[Count] | None = None
    draws: Count = 20
    what: Several[Caseless[Literal["design", "fit"]]] = ("design", "fit")
    repair: bool = True
