"""The report as one HTML file that needs no network, and its findings as HTML for a notebook."""

from base64 import b64encode
from collections.abc import Sequence
from functools import cache
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from hmstudy.analysis.subject import history_of
from hmstudy.errors import InputError
from hmstudy.progress import stage
from hmstudy.report import contents, views
from hmstudy.report.blocks import Block, Plot, Table
from hmstudy.report.charts.style import wrapped
from hmstudy.report.downloads import Download, as_csv, downloads_of
from hmstudy.report.sections.methods import INTRODUCTION
from hmstudy.report.sections.study import wave_table
from hmstudy.report.sections.study_findings import state_of
from hmstudy.store.folder import Folder
from hmstudy.store.layout import REPORT
from hmstudy.store.results import Results
from hmstudy.workers import one_thread

COMPARISON = "comparison.html"
TITLE_WIDTH = 60


@one_thread
def contents_of(sources: Sequence[Any]) -> contents.Contents:
    """Work out the report of one match, or of the results of one or more studies."""
    if not sources or (len(sources) > 1 and not all(isinstance(each, Results) for each in sources)):
        raise InputError("give a match, or one or more results folders; save matches to compare them")
    if len(sources) > 1:
        return contents.of_several(sources)
    is_study = isinstance(sources[0], Results)
    return contents.of_results(sources[0]) if is_study else contents.of_history(history_of(sources[0]))


def home_of(sources: Sequence[Any]) -> Folder:
    """Return the folder in which what is made from some sources goes by default."""
    return sources[0].folder if isinstance(sources[0], Results) else Folder(".")


@stage("writing the report")
def write_page(sources: Sequence[Any], path: str | PathLike[str] | None) -> Path | str:
    """Write the report of one match, or of the results of one or more studies, and return where it is."""
    page, folder, name = contents_of(sources), home_of(sources), COMPARISON if len(sources) > 1 else REPORT
    if path is not None and Path(path).is_dir():
        folder = Folder(path)
    elif path is not None:
        parent, _, name = str(path).rpartition("/") if "://" in str(path) else (Path(path).parent, "", Path(path).name)
        folder = Folder(parent)
        folder.create()
    folder.write(name, _html(page).encode())
    return folder.local / name if folder.local else folder.locate(name)


def match_html(match: Any) -> str:
    history = getattr(match, "history", match)
    if not history.waves:
        return _notebook("History match", [contents.NO_WAVES])
    waves = views.waves_of(history)
    return _notebook("History match", [*contents.match_summary(history, waves), wave_table(waves)])


def results_html(results: Results) -> str:
    blocks: list[Block] = list(state_of(results))
    if results.waves.empty:
        blocks.append(contents.NO_WAVES)
    elif contents.is_one_match(results):
        blocks += [*contents.match_summary(contents.only_history(results), results.waves), wave_table(results.waves)]
    else:
        study = contents.study_of(results)
        blocks += [*contents.study_summary([results], study), study.size_table()]
    return _notebook(results.name, blocks)


def _notebook(title: str, blocks: Sequence[Block]) -> str:
    return _templates().get_template("notebook.html").render(title=title, blocks=blocks)


def _html(page: contents.Contents) -> str:
    sections = [section for section in page.sections if section]
    downloads = downloads_of(sections)
    tables = {
        id(block): (f"{files[0].name}.csv", b64encode(as_csv(block)).decode())
        for block, files in downloads
        if isinstance(block, Table)
    }
    texts = {"title": page.title, "subtitle": page.subtitle, "introduction": INTRODUCTION}
    numbering = {"plot_number": count().__next__, "csv_of": lambda table: tables[id(table)]}
    return rendered("page.html", downloads, sections=sections, **texts, **numbering)


def rendered(template: str, downloads: list[tuple[Plot | Table, list[Download]]], **values: Any) -> str:
    """Fill in a page that has Plotly, and each view of each plot with its title and its file's name."""
    plots = [
        [
            view | {"name": file.name, "title": wrapped(file.title, TITLE_WIDTH)}
            for view, file in zip(block.views.values(), files, strict=True)
        ]
        for block, files in downloads
        if isinstance(block, Plot)
    ]
    return _templates().get_template(template).render(plots=plots, plotly=get_plotlyjs(), **values)


@cache
def _templates() -> Environment:
    options: dict[str, Any] = {"autoescape": True, "trim_blocks": True, "lstrip_blocks": True}
    environment = Environment(loader=PackageLoader("hmstudy.report"), undefined=StrictUndefined, **options)
    environment.policies["json.dumps_kwargs"] = {"default": _plain_data, "separators": (",", ":")}
    return environment


def _plain_data(value: Any) -> Any:
    """Convert a NumPy value for JSON. An array becomes a Plotly typed array, in float32 unless that would blur it."""
    if isinstance(value, np.generic):
        return value.item()
    values = np.asarray(value, float)
    with np.errstate(over="ignore", invalid="ignore"):
        finite = values[np.isfinite(values)]
        single = np.abs(finite.astype("f4") - finite).max(initial=0) <= 1e-6 * (np.ptp(finite) if finite.size else 0)
    kind = "f4" if single else "f8"
    data = b64encode(values.astype(f"<{kind}").tobytes()).decode()
    return {"dtype": kind, "bdata": data, "shape": ",".join(map(str, values.shape))}
