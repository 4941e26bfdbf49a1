"""The reading of a spreadsheet's sheet as lines of text."""

import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook

from hmstudy.errors import InputError
from hmstudy.files.header import SEARCHED_LINES, find_header

FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>\s*<(?!/)')
# A sheet is read as one full rectangle, which may have this many cells, or so many times those that are filled.
MOST_EMPTY_CELLS, MOST_EMPTINESS = 5 * 10**6, 20


def sheet_lines(path: Path, names: Sequence[str]) -> list[str]:
    """Return the workbook's sheet that has the wanted columns, as tab-separated lines."""
    try:
        _refuse_stray_cells(path)
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = {title: _lines(book, title) for title in book.sheet_names}
    except (CalamineError, BadZipFile, zlib.error) as error:
        raise InputError(str(error)) from None
    matches = {title: find_header(lines[:SEARCHED_LINES], names).matches for title, lines in sheets.items()}
    if len(complete := [title for title in sheets if matches[title] >= len(names)]) > 1:
        raise InputError(f"the sheets {', '.join(map(repr, complete))} all have these columns; save one by itself")
    return sheets[max(sheets, key=matches.__getitem__)]


def _refuse_stray_cells(path: Path) -> None:
    """Raise InputError for a cell so far from the others that the reader would end the process for want of memory."""
    if not is_zipfile(path):
        return
    with ZipFile(path) as parts:
        for name in (name for name in parts.namelist() if name.startswith("xl/worksheets/")):
            filled, lowest, widest = 0, (b"A", b"1"), (b"A", b"1")
            with parts.open(name) as part:
                while text := part.read(1 << 24):
                    cells = FILLED_CELL.findall(text)
                    filled += len(cells)
                    lowest = max([lowest, *cells[-1:]], key=lambda cell: int(cell[1]))
                    widest = max([widest, *dict(cells).items()], key=lambda cell: _column_number(cell[0]))
            if int(lowest[1]) * _column_number(widest[0]) > max(MOST_EMPTY_CELLS, MOST_EMPTINESS * filled):
                far = " and ".join(dict.fromkeys(b"".join(cell).decode() for cell in (lowest, widest)))
                raise InputError(
                    f"{Path(name).stem} is almost empty, yet reaches as far as {far}. Delete what has strayed there"
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _lines(book: CalamineWorkbook, title: str) -> list[str]:
    try:
        rows = book.get_sheet_by_name(title, load_merged_cells=False).to_python(skip_empty_area=False)
    except BaseException as error:
        # The reader's Rust raises PanicException, which cannot be imported.
        if not isinstance(error, OverflowError | ValueError) and type(error).__name__ != "PanicException":
            raise
        raise InputError(
            f"the sheet {title!r} has a cell that cannot be read, such as an impossible date ({error}). "
            "Mend it, or save the sheet as CSV"
        ) from None
    return ["\t".join(map(_quoted, row)) + "\n" for row in rows]


def _quoted(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    return '"' + " ".join(str(cell).splitlines()).replace('"', '""') + '"'
