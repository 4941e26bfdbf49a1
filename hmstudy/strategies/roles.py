"""The parts that the built-in strategies play in comparisons and reports. This module loads nothing heavy."""

from collections.abc import Iterable

DEFAULT = "adaptive"
PAPERS_BASELINE, PAPERS_GP = "regression", "gp1"
FEATURED = (PAPERS_BASELINE, PAPERS_GP, DEFAULT)
"""The branches that a report looks at closely."""
PUBLISHED_AS = {PAPERS_BASELINE: "regression", PAPERS_GP: "gp"}
"""What the paper's tables call the branches that they have."""
BY_KIND = {"regression": PAPERS_BASELINE, "gp": PAPERS_GP}
"""The strategy that fits a kind of emulator at every wave."""
IN_COLOUR_ORDER = (DEFAULT, PAPERS_BASELINE, PAPERS_GP, "gp2", "gp3", "gp4")


def preference(branch: str) -> int:
    """Return a sort key that puts first the branch which best stands for a study."""
    return {DEFAULT: 0, PAPERS_GP: 1}.get(branch, 2)


def baseline_among(branches: Iterable[str]) -> str | None:
    """Return the branch that others are compared with, or None if that is simply the first."""
    return PAPERS_BASELINE if PAPERS_BASELINE in branches else None


def is_default(branch: str) -> bool:
    return branch == DEFAULT
