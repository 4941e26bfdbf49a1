"""The parts of a page. All text in them is plain, and is escaped by the template."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd

from hmstudy.errors import HmstudyError
from hmstudy.report.charts.style import Spec

MAX_ROWS = 400


@dataclass(frozen=True)
class Text:
    text: str
    tone: Literal["plain", "good", "warning", "advice"] = "plain"
    lead: str = ""
    """A few words that are shown in bold before the text."""


@dataclass(frozen=True)
class Tiles:
    tiles: list[tuple[str, str, str]]
    """The label, the figure and the remark of each tile."""


@dataclass(frozen=True)
class Code:
    title: str
    text: str


@dataclass(frozen=True)
class Plot:
    title: str
    caption: str
    views: Mapping[str, Spec]
    """The plot's alternative figures, by label. The first is shown, and the reader can choose another."""
    choice: str = ""


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    """The number of columns at the left that hold text. The rest hold figures."""
    left_out: int = 0

    @property
    def full_caption(self) -> str:
        return self.caption + f" {self.left_out:,} further rows are left out." * bool(self.left_out)

    @classmethod
    def of(
        cls,
        title: str,
        caption: str,
        data: pd.DataFrame,
        labels: Mapping[str, str],
        figures: Mapping[str, Callable[[Any], object]],
    ) -> "Table":
        """Make a table from the rows of `data`, leaving out any column that is blank.

        `labels` maps headings to columns of `data`, and `figures` maps headings to functions of a row.
        """
        records = list(data.head(MAX_ROWS).itertuples())
        text = {heading: [str(getattr(row, column)) for row in records] for heading, column in labels.items()}
        numbers = {heading: [str(cell(row)) for row in records] for heading, cell in figures.items()}
        text, numbers = ({k: cells for k, cells in part.items() if set(cells) - {"", "–"}} for part in (text, numbers))
        rows = [list(row) for row in zip(*text.values(), *numbers.values(), strict=True)]
        return cls(title, caption, [*text, *numbers], rows, len(text), len(data) - len(records))


Block = Text | Tiles | Code | Plot | Table


def _unless_blank(block: Block) -> Block:
    if isinstance(block, Plot) and not any(view["data"] for view in block.views.values()):
        reasons = dict.fromkeys(view["layout"]["meta"]["reason"] for view in block.views.values())
        return Text(f"{'; '.join(reasons)}.", lead=f"{block.title}.")
    return block


def not_shown(error: HmstudyError) -> Text:
    return Text(str(error), "warning", "Not shown.")


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block] = field(default_factory=list)
    subsections: list["Section"] = field(default_factory=list)
    about: str = ""
    """What its figures and tables are of, such as one problem of a study, for their titles once they leave the page."""

    @classmethod
    def of(cls, title: str, blocks: Iterable[Block], about: str = "") -> "Section":
        """Make a section of blocks. An HmstudyError, as from a damaged file, ends only this section, with a warning."""
        made: list[Block] = []
        try:
            made.extend(map(_unless_blank, blocks))
        except HmstudyError as error:
            made.append(not_shown(error))
        return cls(title, made, about=about)

    def __bool__(self) -> bool:
        return bool(self.blocks) or any(self.subsections)

    def every_block(self, about: str = "") -> Iterator[tuple[Block, str]]:
        """Yield its own blocks and then those of its subsections, each with what it is about."""
        yield from ((block, self.about or about) for block in self.blocks)
        for section in self.subsections:
            yield from section.every_block(self.about or about)
