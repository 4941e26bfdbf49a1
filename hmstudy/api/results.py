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

    Args:
        folder: A results folder's path or URI. `hm.load(folder)` does the same.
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
    """Open a results folder. No code of yours is imported or run.

    Args:
        folder: A path, or any URI that PyArrow opens, such as `s3://bucket/study`.

    Returns:
        The folder's tables and matches, which are read when they are first asked for.
    """
    return Results(folder)


def _sources(source: Any) -> list[Any]:
    sources = source if isinstance(source, list | tuple) else [source]
    return [load(each) if isinstance(each, str | PathLike) else each for each in sources]


def write_report(source: Any, path: str | PathLike[str] | None = None) -> Path | str:
    """Write a report, as one HTML file that works offline.

    Args:
        source: A match, a study's results or the path of their folder, or a list of results or folders to compare.
        path: The file to write, or an existing folder for it. By default it is `report.html`, or `comparison.html`, in
            the first results folder. For a match, that is in the current folder.

    Returns:
        The file's path, which is text if it is in an object store.
    """
    from hmstudy.report.page import write_page

    return write_page(_sources(source), path)


def export(source: Any, folder: Location | None = None) -> Path | str:
    """Write all of a report's figures and tables, and its paragraph of methods, as files for a paper.

    Tables are written as CSV and LaTeX. Figures are written as SVG and PNG, and as PDF too if the extra `pdf` is
    installed. Drawing them needs Chromium, Chrome or Edge.

    Args:
        source: A match, a study's results or the path of their folder, or a list of results or folders to compare.
        folder: Where to write. By default it is `export` in the first results folder or, for a match, in the current
            folder. Files of the same names are replaced.

    Returns:
        The folder's path, which is text if it is in an object store.

    Raises:
        HmstudyError: If no browser is found. The tables and methods are written all the same.
    """
    from hmstudy.report.export import write_export

    return write_export(_sources(source), folder)
