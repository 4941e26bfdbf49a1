"""The [redraw] table of a study file."""

from typing import Annotated, Literal

from pydantic import Field

from hmstudy.study.keys import Caseless, Count, Keys, Several


class Redraw(Keys):
    """Left out, `branches` and `waves` are all of the study's."""

    branches: Several[Caseless[str]] | None = None
    waves: Several[Count] | None = None
    draws: Count = 20
    what: Annotated[Several[Caseless[Literal["design", "fit"]]], Field(min_length=1)] = ("design", "fit")
