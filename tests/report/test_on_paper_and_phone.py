"""The report printed, on a narrow touch screen, and as files."""

import csv
import io
import re
import xml.etree.ElementTree as ET

import pytest
import report_cases as cases
from pypdf import PdfReader
from report_cases import CO2, FIELD, SCRIPT
from report_pages import figure, opened, rows
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.report.blocks import Plot, Section, Table
from hmstudy.report.downloads import as_csv, as_latex, downloads_of

OVERLAPS = """plots => plots.flatMap(plot => {
  const texts = [...plot.querySelectorAll(".xaxislayer-above text, .yaxislayer-above text, .infolayer text")]
    .filter(text => text.textContent.trim() && !/rotate\\((30|45)/.test(text.getAttribute("transform")))
    .map(text => [text.textContent, text.getBoundingClientRect()]);
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 4;
  return texts.flatMap(([one, a], at) => texts.slice(at + 1).filter(([, b]) => meet(a, b))
    .map(([other]) => `${plot.ariaLabel}: ${one} | ${other}`));
})"""


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return cases.awkward_match().report(tmp_path_factory.mktemp("awkward"))


def test_a_long_table_is_printed_whole(browser, tmp_path):
    names = [f"input{number:02}" for number in range(40)]
    problem = hm.Problem(dict.fromkeys(names, hm.Input(0, 1)), {"y": hm.Target(0.5, 0.1)}, lambda runs: runs["input00"])
    match = hm.history_match(problem, 1, 60, strategy="regression", degree=1, **cases.QUICK)
    with opened(browser, match.report(tmp_path)) as page:
        printed = "\n".join(sheet.extract_text() for sheet in PdfReader(io.BytesIO(page.pdf())).pages)
    assert set(re.findall(r"(input\d\d)\s*0 to 1", printed)) == set(names)
    assert "SVG" not in printed


def test_on_a_phone_a_swipe_on_a_plot_scrolls_and_no_text_overlaps(browser, awkward, paper):
    for path in (hm.write_report(paper), awkward):
        with opened(browser, path, width=390, has_touch=True, is_mobile=True) as page:
            assert page.eval_on_selector_all(".plot", OVERLAPS) == []
            plot = figure(page, "NROY space by wave").locator(".plot")
            (panel := plot.locator(".nsewdrag").first).scroll_into_view_if_needed()
            box, axes = panel.bounding_box(), "plot => JSON.stringify(plot.layout.yaxis.range)"
            before = page.evaluate("scrollY"), plot.evaluate(axes)
            fingers, x, y = page.context.new_cdp_session(page), box["x"] + 100, box["y"] + 150
            for kind, rise in (("Start", 0), *(("Move", 20 * step) for step in range(1, 7))):
                fingers.send(
                    "Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": [{"x": x, "y": y - rise}]}
                )
            fingers.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            page.wait_for_function("before => scrollY > before + 50", arg=before[0], timeout=10_000)
            assert plot.evaluate(axes) == before[1]


def downloaded(page, title, kind):
    with page.expect_download() as arriving:
        figure(page, title).locator(".files").get_by_text(kind).click()
    return arriving.value.suggested_filename, arriving.value.path().read_bytes()


def test_a_download_is_named_and_titled_for_what_the_menu_chose(browser, awkward):
    with opened(browser, awkward) as page:
        figure(page, "Main effects").locator("select").select_option(label=FIELD)
        name, svg = downloaded(page, "Main effects", "SVG")
        assert name == "main-effects-y-amp-br.svg"
        texts = ["".join(text.itertext()) for text in ET.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]
        assert {f"Main effects, {FIELD}", SCRIPT} <= set(texts)
        name, png = downloaded(page, "by pairs", "PNG")
        assert (name, png[:4]) == ("nroy-space-by-pairs-of-inputs-after-wave-2.png", b"\x89PNG")
        name, table = downloaded(page, "Diagnostics", "CSV")
        assert name == "diagnostics.csv"
        assert list(csv.reader(io.StringIO(table.decode("utf-8-sig"))))[1:] == rows(page, "Diagnostics")
        assert CO2 in table.decode()


def test_users_text_stays_text_in_a_table_and_in_a_files_name():
    table = Table("T", "50% & more", ["=name", "b"], [["=1+1", r"\input{x} $y_1$"], ["[2]", "-3"]])
    assert as_csv(table).decode("utf-8-sig").splitlines()[:2] == ["'=name,b", '"\'=1+1","\\input{x} $y_1$"']
    latex = as_latex(table, "T")
    assert r"\textbackslash{}input\{x\} \$y\_1\$ \\" in latex
    assert r"\caption{T. 50\% \& more}" in latex
    assert "\n{[}2{]} & -3" in latex
    plot = Plot("Effects", "", {label: {} for label in ("../../a", "A", "é" * 400)})
    [(_, files)] = downloads_of([Section("", [plot])])
    assert [file.name for file in files] == ["effects-a", "effects-a-2", "effects-" + "é" * 46]


def test_export_writes_every_figure_and_table_and_the_methods(require, tmp_path):
    require("chromium")
    cases.one_input().save(tmp_path)
    done = CliRunner().invoke(app, ["export", str(tmp_path)], catch_exceptions=False)
    folder = tmp_path / "export"
    assert done.stdout.strip() == str(folder)
    names = {kind: {file.stem for file in folder.rglob(f"*/*.{kind}")} for kind in ("svg", "png", "pdf", "csv", "tex")}
    assert names["svg"] == names["png"] == names["pdf"] >= {"nroy-space-by-wave", "validation-y-wave-2"}
    assert names["csv"] == names["tex"] >= {"wave-by-wave", "diagnostics"}
    assert len(names["svg"]) == hm.write_report(tmp_path).read_text(encoding="utf-8").count('"layout":{"')
    [sheet] = PdfReader(folder / "figures" / "validation-y-wave-2.pdf").pages
    assert "Validation, y, wave 2" in sheet.extract_text()
    methods, volume = (folder / "methods.txt").read_text(encoding="utf-8"), cases.one_input().nroy.volume()
    assert "24 simulator runs in 2 waves (12 and 12)" in methods
    assert f"It was {100 * volume.value:.3g}%" in methods


def test_without_a_browser_the_tables_are_written_and_the_cause_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("HMSTUDY_BROWSER", str(tmp_path / "none"))
    with pytest.raises(hm.HmstudyError, match="needs Chromium, Chrome or Edge"):
        hm.export(cases.one_input(), tmp_path / "out")
    assert (tmp_path / "out" / "tables" / "diagnostics.tex").exists()
