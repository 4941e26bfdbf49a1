"""A report's figures and tables as files of their own: their names, their titles, and a table's CSV and LaTeX."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from io import BytesIO
from itertools import count

import pandas as pd

from hmstudy.files.writing import write_csv
from hmstudy.report.blocks import Plot, Section, Table

LONGEST_NAME = 100
"""In bytes, which leaves a name far below any file system's limit."""
LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {
        character: f"\\text{name}{{}}"
        for character, name in zip(
            "\\~^<>|", ("backslash", "asciitilde", "asciicircum", "less", "greater", "bar"), strict=True
        )
    }
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--", "“": "``", "”": "''", "\n": " ", "\r": " "}
)


@dataclass(frozen=True)
class Download:
    name: str
    """A name for a file, without its extension, that no other download of the report has."""
    title: str


def downloads_of(sections: Iterable[Section]) -> list[tuple[Plot | Table, list[Download]]]:
    """Return each plot and table of a report in order, with a download for the table or for each view of the plot."""
    taken: set[str] = set()

    def download(*parts: str) -> Download:
        title = ", ".join(filter(None, parts))
        stem = (
            re.sub(r"\W+", "-", title.casefold().replace("'", ""))
            .encode()[:LONGEST_NAME]
            .decode(errors="ignore")
            .strip("-")
        )
        name = next(name for at in count(1) if (name := stem + f"-{at}" * (at > 1)) not in taken)
        taken.add(name)
        return Download(name, title)

    found: list[tuple[Plot | Table, list[Download]]] = []
    for block, about in (pair for section in sections for pair in section.every_block()):
        if isinstance(block, Plot):
            # A label that is only a number, as of a wave, needs the menu's own word before it.
            labels = [f"{block.choice.lower()} {label}" if label.isdigit() else label for label in block.views]
            found.append((block, [download(block.title, about, label) for label in labels]))
        elif isinstance(block, Table) and block.rows:
            found.append((block, [download(block.title, about)]))
    return found


def as_csv(table: Table) -> bytes:
    """Return a table as it is shown. The mark at the start tells a spreadsheet that it is UTF-8."""
    write_csv(pd.DataFrame(table.rows, columns=table.header), file := BytesIO())
    return "\ufeff".encode() + file.getvalue()


def in_latex(text: str) -> str:
    return text.translate(LATEX)


def as_latex(table: Table, title: str) -> str:
    """Return a table for the package booktabs."""
    header, *rows = (" & ".join(map(in_latex, row)) + r" \\" for row in (table.header, *table.rows))
    columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
    caption = in_latex(f"{title}. {table.full_caption}".strip())
    opening = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
    ]
    return "\n".join([*opening, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
