"""Stored results as users hold them: they mend their own folder, and show themselves in a notebook."""

from os import PathLike
from pathlib import Path
from typing import Any

from hmstudy.arguments import with_explanations
from hmstudy.errors import DamagedError
from hmstudy.store import results
from hmstudy.store.folder import Folder, Location


@with_explanations
class Results(results.Results):
    """The tables and matches in a results folder, read when they are first asked for.

    Every table has the columns `problem`, `condition`, `branch`, `replicate` and `wave`. A wave that branches share
    appears under each of them. A file that is missing or damaged is made again from the record of runs, with a warning.
    """

    def __init__(self, folder: Location | Folder) -> None:
        super().__init__(Folder.of(folder))

    def _repair(self, damage: DamagedError) -> None:
        from hmstudy.study.repair import repair

        repair(self.folder, damage)

    def _repr_html_(self) -> str:
        from hmstudy.report.page import results_html

        return results_html(self)


def load(folder: Location | Folder) -> Results:
    """Open a results folder, which may be a path or any URI that PyArrow opens."""
    return Results(folder)


def write_report(source: Any, path: str | PathLike[str] | None = None) -> Path | str:
    """Write the report of a match, of results or their folder, or of a list of those to compare, and return its path.

    It goes by default into the (first) results folder, as report.html or comparison.html. `path` is another file
    or an existing folder.
    """
    from hmstudy.report.page import write_page

    sources = source if isinstance(source, list | tuple) else [source]
    return write_page([load(each) if isinstance(each, str | PathLike) else each for each in sources], path)
