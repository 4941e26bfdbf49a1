"""The report in Chromium, with no network, and the figure functions."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import report_cases as cases
from exact import exact_nroy, unit
from plotly.graph_objects import Figure
from report_cases import CO2, FIELD, LESS, SCRIPT, TEX
from report_pages import figure, opened, rows

import hmstudy as hm
from hmstudy.report.sections import effort


def test_the_papers_study_has_its_figures_and_explains_its_words(browser, paper):
    with opened(browser, hm.write_report(paper)) as page:
        for title in ("NROY space by wave", "made of", "Validation", "Along a line", "Every draw", "Carrying on"):
            assert figure(page, title).locator(".plot").count() == 1
        assert not re.search("Published|table 2", page.inner_text("main"))  # The paper had more runs a wave.
        opening = page.inner_text("header") + page.inner_text("#section-1")
        assert all(words in opening for words in ("A branch is", "gp1 uses a Gaussian", "called NROY space"))
        assert "Environmetrics 27(8)" in page.inner_text("main")
        assert page.locator(".modebar-btn").count() == 0


def test_published_numbers_stand_only_beside_the_papers_own_runs_and_settings(browser, tmp_path):
    text = 'problems = ["f1"]\nbranches = ["gp1"]\nwaves = 4\n[sweep]\nruns_per_wave = [40, 200]'
    results = cases.run(tmp_path, text)
    with opened(browser, hm.write_report(results)) as page:
        assert [row[-1] for row in rows(page, "table 1")] == ["0.17%"]
        [(*_, condition, _, published, size, truth)] = rows(page, "table 2")
        ours = results.waves.query("runs_per_wave == 200 and wave == 4")
        assert (condition, published) == (ours["condition"].item(), "2.525%")
        assert float(size.split("%")[0]) == pytest.approx(100 * ours["nroy"].item(), rel=0.006)
        assert float(truth.split("%")[0]) == pytest.approx(100 * ours["truth_kept"].item(), abs=0.06)
        assert "26.98" not in page.inner_text("main")  # The variances shown are those of 40 runs a wave.


def hover_text(page, title):
    plot = figure(page, title).locator(".plot")
    plot.evaluate(
        "plot => Plotly.Fx.hover(plot, [{curveNumber: plot.data.findIndex(t => t.hovertemplate), pointNumber: 0}])"
    )
    return plot.locator(".hovertext").first.text_content()


def test_names_appear_as_typed_in_text_axes_and_hover_labels(browser, tmp_path):
    with opened(browser, hm.write_report(cases.awkward_match(), tmp_path / "new" / "report.html"), width=390) as page:
        assert {row[0] for row in rows(page, "Each input in NROY space")} == {SCRIPT, LESS, TEX}
        assert {row[0] for row in rows(page, re.compile(r"^Targets\.$"))} == {CO2, FIELD}
        assert {SCRIPT, LESS, TEX} <= set(figure(page, "by pairs").locator(".infolayer text").all_text_contents())
        assert {CO2, FIELD} <= set(figure(page, "Runs against").locator(".infolayer text").all_text_contents())
        assert {SCRIPT, LESS, TEX} == set(figure(page, "range, by wave").locator("g.ytick").all_text_contents())
        assert SCRIPT in hover_text(page, "range, by wave")
        assert CO2 in hover_text(page, "Runs against")
        figure(page, "Main effects").locator("select").select_option(label=FIELD)
        figure(page, "Main effects").locator(".ytitle", has_text=FIELD).wait_for()
        assert FIELD in hover_text(page, "Main effects")
        figure(page, "Shares of variance").locator(".xtitle", has_text=FIELD).wait_for()  # Its menu has moved too.
        assert re.search(r"The forecast\. Over the inputs that are left, 2100 is \S+ \(", page.inner_text("#section-1"))
        assert re.search(r"\d% of draws", hover_text(page, "What the simulator would give"))
        assert page.locator("main b").count() == 0
        assert int(rows(page, "Why runs failed")[0][-1]) == (cases.awkward_match().runs[SCRIPT] > 0.8).sum()


def test_a_report_of_one_input_opens_with_its_findings(browser, tmp_path):
    match = cases.one_input()
    with opened(browser, match.report(tmp_path)) as page:
        assert page.url == (tmp_path / "report.html").as_uri()
        findings, volume = page.inner_text("#section-1"), match.nroy.volume()
        assert f"{100 * volume.value:.3g}% of the input space (95% interval {100 * volume.low:.3g}%" in findings
        assert all(words in findings for words in ("It validates", match.message, "More runs will change little"))
        assert page.locator("h2").all_inner_texts()[-1] == "Provenance"


def test_an_empty_space_is_reported_with_its_cause(browser, tmp_path):
    with opened(browser, hm.write_report(cases.one_input(5), tmp_path / "report.html")) as page:
        assert all(words in page.inner_text("#section-1") for words in ("Nothing is left", "Target y", "discrepancy"))
        assert rows(page, "The best fit and")[0][:2] == ["x", "1"]


def test_a_sweep_compares_conditions_and_each_setting(browser, sweep):
    with opened(browser, hm.write_report(sweep), width=390) as page:
        assert "The effect of runs_per_wave" in page.inner_text("#section-1")
        assert len(rows(page, "At the last wave")) == 12
        assert figure(page, "Each value of design against random").locator("g.ytick").count() == 2


def test_the_reservoir_has_its_series_and_its_true_space(browser, reservoir):
    with opened(browser, hm.write_report(reservoir)) as page:
        assert figure(page, "The observations").locator(".scatterlayer .js-line").count() == 3
        assert figure(page, "true NROY space and that of gp1").locator(".subplot").count() == 3
    last = reservoir.waves.query("branch == 'gp1'").iloc[-1]
    traces = hm.plot_true_space(reservoir.history(branch="gp1")).data
    kept = next(trace for trace in traces if trace.name == "true NROY space")
    assert len(kept.x) == round(80 * last["perfect"] * last["truth_kept"])


def test_several_folders_are_compared(browser, tmp_path):
    for name, strategy in (("old", "regression"), ("new", "adaptive")):
        cases.one_input(strategy=strategy).save(tmp_path / name / "out")
    with opened(browser, hm.write_report([tmp_path / "old" / "out", tmp_path / "new" / "out"])) as page:
        assert [row[:2] for row in rows(page, "At the last wave")] == [
            ["old/out", "regression"],
            ["new/out", "adaptive"],
        ]
        assert "adaptive leaves exactly the same space as regression" in page.inner_text("#section-1")


@pytest.mark.parametrize("waves", [0, 1, 3])
def test_an_unfinished_study_says_so(browser, tmp_path, waves):
    def interrupt(what, done, total):
        if len(list((tmp_path / "out" / "pending").glob("*.parquet"))) >= waves:
            raise KeyboardInterrupt

    (tmp_path / "study.toml").write_text('problems = ["ishigami"]\nbranches = ["gp1"]\nwaves = 2\nreplicates = 3')
    with pytest.raises(KeyboardInterrupt):
        hm.run_study(tmp_path / "study.toml", out=tmp_path / "out", cpus=0, progress=interrupt)
    results = hm.load(tmp_path / "out")
    assert len(results.waves) == waves
    with opened(browser, hm.write_report(results)) as page:
        assert f"Unfinished. {results.finished} of 3 matches" in page.inner_text("#section-1")


def test_a_damaged_table_is_made_again_for_the_report(sweep, tmp_path):
    shutil.copytree(sweep.folder.local, tmp_path / "copy")
    (tmp_path / "copy" / "samples.parquet").write_bytes(b"not Parquet")
    page = hm.write_report(tmp_path / "copy").read_text(encoding="utf-8")
    assert "Not shown" not in page
    assert "Each branch against regression" in page


def test_analyses_that_would_hold_up_the_report_name_their_function(tmp_path, monkeypatch):
    monkeypatch.setattr(effort, "OVERRUN", 0)
    page = hm.write_report(cases.awkward_match(), tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(f"{function} gives it" in page for function in ("hm.sobol", "hm.posterior", "hm.uncertainty"))
    assert "Runs against targets" in page


def test_a_report_of_fields_leads_with_reality_and_shows_series_and_maps(browser, tmp_path):
    with opened(browser, cases.field_match().report(tmp_path / "fields.html")) as page:
        assert page.locator("h2").all_inner_texts()[:2] == ["Findings", "Forecasts of reality"]
        assert "its sd is learned" in page.inner_text("main")
        plot = figure(page, "Series and maps")
        assert {"observed", "NROY space", "runs of wave 1"} <= set(plot.locator(".legendtext").all_text_contents())
        plot.locator("select").select_option(label=LESS)
        plot.locator(".heatmaplayer image").nth(2).wait_for()
        assert [row[0] for row in rows(page, "Diagnostics")][:3] == [CO2, LESS, "later"]


def test_every_figure_is_a_function_with_labelled_axes(paper, sweep, reservoir):
    match, ends = cases.awkward_match(), cases.awkward_match().runs
    arguments = {"comparison": [paper], "composition": [paper], "cost": [paper], "redraws": [paper], "sizes": [paper]}
    arguments |= {"sweep": [sweep], "replicates": [paper], "true_space": [reservoir.history()], "observed_series": []}
    arguments |= {name: [match, CO2] for name in ("sobol", "sobol_pairs", "main_effects", "validation")}
    arguments |= {"line": [match, ends.iloc[0], ends.iloc[1], CO2]}
    arguments |= {"field": [cases.field_match(), LESS], "reality": [cases.field_match(), CO2]}
    for name in (name.removeprefix("plot_") for name in dir(hm) if name.startswith("plot_")):
        made = getattr(hm, f"plot_{name}")(*arguments.get(name, [match]))
        assert isinstance(made, Figure)
        assert made.data, name
        shown = [axis for axis in (*made.select_xaxes(), *made.select_yaxes()) if axis.visible is not False]
        assert all(axis.title.text or axis.ticktext for axis in shown), name


def test_one_name_serves_for_a_list_of_one():
    match = cases.awkward_match()
    for plot, name in ((hm.plot_runs, CO2), (hm.plot_ranges, TEX), (hm.plot_pairs, TEX)):
        assert plot(match, names=name).to_json() == plot(match, names=[name]).to_json()


def test_figures_of_the_space_take_emulators_that_only_predict():
    nroy = exact_nroy(unit("ab"), y=(lambda p: p.a + p.b, hm.Target(1, 0.05)), w=(lambda p: p.a, hm.Target(0.5, 0.1)))
    for plot in (hm.plot_pairs, hm.plot_ranges, hm.plot_ruled_out, hm.plot_conflicts, hm.plot_uncertainty):
        assert plot(nroy).data


def test_a_branch_has_one_colour_and_size_is_on_a_log_axis_beside_truth_kept(paper):
    sizes = hm.plot_sizes(paper, "f1")
    assert (sizes.layout.yaxis.type, sizes.layout.yaxis2.title.text) == ("log", "Truth kept")
    gp1 = next(trace for trace in sizes.data if trace.name == "gp1")
    np.testing.assert_allclose(
        gp1.y, 100 * paper.waves.query("problem == 'f1' and branch == 'gp1'").groupby("wave").nroy.mean()
    )
    traces = [*sizes.data, *hm.plot_cost(paper).data, *hm.plot_comparison(paper).data, *hm.plot_composition(paper).data]
    colours = {(trace.name, trace.line.color or trace.marker.color) for trace in traces if "-" not in trace.name}
    assert len(colours) == len({colour for _, colour in colours}) == 3


def test_results_and_matches_show_themselves_in_a_notebook(paper):
    match, study = cases.awkward_match()._repr_html_(), paper._repr_html_()
    assert "&lt;/script&gt;&lt;b&gt;x" in match
    assert "Truth kept" in study
    assert "<script" not in match + study


def test_a_match_whose_targets_have_not_started_has_a_report(tmp_path):
    problem = hm.Problem(unit("ab"), {"y": hm.Target(1, 0.1, from_wave=2)}, lambda points: {"y": points.a})
    page = hm.write_report(hm.history_match(problem, 1, 10, **cases.QUICK), tmp_path / "report.html")
    assert "100% of the input space" in page.read_text(encoding="utf-8")


def test_runs_that_lack_one_output_are_told_and_shown(tmp_path):
    targets = {"y": hm.Target(0.5, 0.1), "w": hm.Target(0.5, 0.1)}
    problem = hm.Problem(unit("a"), targets, lambda points: {"y": points.a, "w": points.a.mask(points.a > 0.7, np.inf)})
    with pytest.warns(hm.MatchWarning, match="w is inf"):
        match = hm.history_match(problem, 1, 12, **cases.QUICK)
    shown = {trace.name: list(trace.x) for trace in hm.plot_failures(match).data}
    assert shown["lacks an output"] == list(match.runs.query("a > 0.7")["a"])
    assert "Why runs failed" in match.report(tmp_path).read_text(encoding="utf-8")
    assert list(match.waves["failed"]) == [0]


def test_a_database_that_never_matches_has_a_report(tmp_path):
    rows = pd.DataFrame({"a": np.linspace(0, 1, 30), "y": np.linspace(0, 1, 30)})
    problem = hm.Problem(unit("a"), {"y": hm.Target(7, 0.1)}, hm.Database(rows))
    hm.history_match(problem, 1, 10, **cases.QUICK).save(tmp_path)
    assert "Nothing is left" in hm.write_report(tmp_path).read_text(encoding="utf-8")
