"""A report's words against its numbers."""

import re
from itertools import product
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import report_cases as cases
from sklearn.ensemble import RandomForestRegressor

import hmstudy as hm
from hmstudy.analysis.ranking import rank
from hmstudy.problem.inputs import shown
from hmstudy.report import contents
from hmstudy.report.charts.style import log_axis
from hmstudy.report.sections.study import StudySections
from hmstudy.report.sections.study_findings import study_findings
from hmstudy.report.sections.trust import too_sure
from hmstudy.report.wording import number, times, with_error

DESIGNS = ["first", "second", "third", "fourth", "fifth"]


def sweep_of(seed, factors, replicates=5, noise=0.25):
    """Each replicate has a luck of its own, which its conditions share, and each match has some more."""
    rng = np.random.default_rng(seed)
    luck = rng.normal(0, 0.5, replicates)
    rows = [
        {
            "condition": name,
            "replicate": replicate + 1,
            "nroy": 0.01 * factor * np.exp(luck[replicate] + rng.normal(0, noise)),
        }
        for replicate, (name, factor) in product(range(replicates), zip(DESIGNS, factors, strict=False))
    ]
    fixed = {"problem": "p", "branch": "gp1", "wave": 1, "status": "shrinking", "seconds": 1.0, "total_runs": 10}
    return pd.DataFrame(rows).assign(**fixed, truth_kept=0.99, perfect=0.001, nroy_low=0.0, nroy_high=1.0, ended=False)


def named(waves):
    text = " ".join(each.text for each in study_findings(StudySections(waves), pd.Series()))
    return [name for name in DESIGNS if name in text], text


@pytest.mark.parametrize("replicates", [2, 5])
def test_conditions_that_do_not_differ_have_no_winner(replicates):
    assert sum(bool(named(sweep_of(seed, [1] * 5, replicates))[0]) for seed in range(20)) <= 2
    assert "No difference among the 5 conditions is beyond chance" in named(sweep_of(0, [1] * 5, replicates))[1]


def test_a_condition_that_halves_the_size_is_named():
    texts = [named(sweep_of(seed, [1, 1, 0.5, 1, 1]))[1] for seed in range(20)]
    assert sum("third leaves least" in text for text in texts) >= 16
    assert not any(re.search("(first|second|fourth|fifth) leaves least", text) for text in texts)


def test_false_alarms_are_as_rare_as_stated_and_one_poor_condition_makes_no_winner():
    assert np.mean([rank(sweep_of(seed, [1] * 4, 3), "condition").differs for seed in range(300)]) < 0.05
    leaders = [rank(sweep_of(seed, [1, 1, 1, 4]), "condition").leaders for seed in range(60)]
    assert not any("fourth" in each for each in leaders)
    assert np.mean([len(each) == 1 for each in leaders]) < 0.15


def test_one_replicate_names_nothing():
    assert named(sweep_of(0, [1, 0.1, 1], 1))[0] == []


def test_identical_branches_tie():
    waves = sweep_of(0, [1])
    [row] = hm.compare(pd.concat([waves, waves.assign(branch="twin")], ignore_index=True)).itertuples()
    assert (row.ratio, row.ties) == (1, 5)
    assert np.isnan(row.wins)


def test_provenance_shows_the_replicates_that_were_run(tmp_path):
    (tmp_path / "s.toml").write_text('problems = ["ishigami"]\nbranches = ["regression"]\nwaves = 1\nreplicates = 5\n')
    results = hm.run_study(tmp_path / "s.toml", tmp_path / "out", replicates=2, cpus=0)
    page = hm.write_report(results).read_text(encoding="utf-8")
    assert re.findall(r"replicates = \d", page) == ["replicates = 2"]


@pytest.mark.parametrize(
    ("coverage", "chance", "fails"), [(0.81, 0.5, True), (0.95, 1e-9, True), (0.93, 0.2, False), (1.0, np.nan, False)]
)
def test_a_verdict_on_new_runs_agrees_with_their_numbers(coverage, chance, fails):
    assert too_sure(SimpleNamespace(kind="gp", test_runs=200, test_coverage=coverage, mahalanobis_p=chance)) == fails


def test_folders_whose_problems_share_only_their_names_are_kept_apart(tmp_path):
    for name, observed in (("one", 0.5), ("two", 0.8)):
        cases.one_input(observed).save(tmp_path / name)
    page = contents.of_several([hm.load(tmp_path / name) for name in ("one", "two")])
    assert page.sections[0].blocks[0] is contents.APART
    assert not any(section.title == "Comparisons" and section for section in page.sections)


def test_numbers_are_written_as_a_person_would():
    assert [shown(12040.3), number(2000), number(1.2e9), number(8e-16), times(1.002)] == [
        *("12040", "2,000", "1.2e9", "8e-16", "1.00")
    ]
    assert [with_error(0.997, 2e-6), with_error(0.997, 3e-4)] == ["99.70% ± <0.01%", "99.70% ± 0.03%"]


@pytest.mark.parametrize("seed", range(30))
def test_a_log_axis_has_at_least_three_ticks_among_its_values(seed):
    rng = np.random.default_rng(seed)
    low = 10 ** rng.uniform(-8, 2)
    high = low * 10 ** (10 ** rng.uniform(-0.2, 1.2))
    assert 3 <= sum(low <= tick <= high for tick in log_axis("", [low, high])["tickvals"]) <= 8


def test_a_study_with_an_emulator_of_ones_own_leaves_no_section_unshown(tmp_path):
    problem = hm.Problem({"x": hm.Input(0, 1)}, {"y": hm.Target(0.5, 0.05)}, lambda runs: runs["x"] ** 2)
    branches = {"gp1": "gp1", "forest": hm.Strategy(emulator=RandomForestRegressor(5))}
    study = hm.Study(problems={"mine": problem}, branches=branches, waves=1, runs_per_wave=15, survivors=100)
    page = hm.write_report(hm.run_study(study, tmp_path, cpus=0)).read_text(encoding="utf-8")
    assert "Not shown" not in page
    assert "What NROY space is made of" in page
