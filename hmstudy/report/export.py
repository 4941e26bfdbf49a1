"""Everything of a report that can go into a paper, as files in a folder."""

import json
import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import unquote_to_bytes

from hmstudy.errors import HmstudyError, warn
from hmstudy.progress import stage
from hmstudy.report.blocks import Plot, Table, Text
from hmstudy.report.browser import find_browser, open_page
from hmstudy.report.downloads import Download, as_csv, as_latex, downloads_of, in_latex
from hmstudy.report.page import contents_of, home_of, rendered
from hmstudy.report.sections.methods import METHODS, PAPER
from hmstudy.store.folder import Folder, Location

EXPORT = "export"


@stage("exporting")
def write_export(sources: Sequence[Any], location: Location | None) -> Path | str:
    """Write the tables, the methods and then the figures of the sources' report, and return their folder."""
    sections = contents_of(sources).sections
    folder, downloads = (
        home_of(sources).subfolder(EXPORT) if location is None else Folder(location),
        downloads_of(sections),
    )
    tables, figures = folder.subfolder("tables"), folder.subfolder("figures")
    tables.create()
    captions = []
    for block, files in downloads:
        if isinstance(block, Table):
            tables.write(f"{files[0].name}.csv", as_csv(block))
            tables.write(f"{files[0].name}.tex", as_latex(block, files[0].title).encode())
        else:
            captions += [f"{file.name}\n{file.title}. {block.caption}\n" for file in files]
    for part, _ in (pair for section in sections for pair in section.every_block()):
        if isinstance(part, Text) and part.lead == METHODS:
            folder.write("methods.txt", (text := f"{part.text}\n\n{PAPER}\n").encode())
            folder.write("methods.tex", "\n".join(map(in_latex, text.split("\n"))).encode())
    if captions:
        figures.create()
        figures.write("captions.txt", "\n".join(captions).encode())
        if not (browser := find_browser()):
            raise HmstudyError(
                f"the tables and methods are in {folder}, but drawing the figures needs Chromium, Chrome or Edge. "
                "Install "
                "one, or give its path as HMSTUDY_BROWSER. Or download each figure from the report, in any browser"
            )
        for name, contents in _images(browser, downloads):
            figures.write(name, contents)
    return folder.local or str(folder)


def _images(browser: str, downloads: list[tuple[Plot | Table, list[Download]]]) -> Iterator[tuple[str, bytes]]:
    """Yield the name and contents of each figure's files. The report's own script draws them."""
    with TemporaryDirectory(prefix="hmstudy-", ignore_cleanup_errors=True) as scratch:
        (page := Path(scratch, "figures.html")).write_text(rendered("export.html", downloads), encoding="utf-8")
        found = re.search(r'<pre id="images">(\[.*?)</pre>', open_page(browser, page, "--dump-dom"), re.DOTALL)
        if not found:
            raise HmstudyError(f"{browser} did not finish drawing the figures")
        images = json.loads(found[1])
        for image in images:
            yield f"{image['name']}.svg", unquote_to_bytes(image["svg"].partition(",")[2])
            yield f"{image['name']}.png", b64decode(image["png"].partition(",")[2])
        if not find_spec("pypdf"):
            warn(["The figures are SVG and PNG. To have them as PDF too, install hmstudy with the extra `pdf`."])
            return
        from pypdf import PdfReader, PdfWriter

        page.write_text(rendered("sheets.html", [], images=images), encoding="utf-8")
        open_page(browser, page, "--no-pdf-header-footer", f"--print-to-pdf={page.with_suffix('.pdf')}")
        for image, sheet in zip(images, PdfReader(page.with_suffix(".pdf")).pages, strict=True):
            (writer := PdfWriter()).add_page(sheet)
            writer.write(file := BytesIO())
            yield f"{image['name']}.pdf", file.getvalue()
