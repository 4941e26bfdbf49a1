"""The sizes of waves, and the limits that end a match."""

import pytest
from models import box, hills

import hmstudy as hm

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
PROBLEM = hm.Problem(box("abc"), {"z": hm.Target(0.2, 0.02)}, hills)
STUDY = """{}
[inputs]
a = [0, 1]
b = [0, 1]
c = [0, 1]
[targets]
z = {{ value = 0.2, sd = 0.02 }}
[simulator]
function = "models:hills"
"""


def test_a_schedule_and_a_budget_count_the_whole_match(tmp_path):
    match = hm.history_match(PROBLEM, None, [20, 12, 8], 1, "regression", max_runs=45, folder=tmp_path)
    assert match.waves["runs"].tolist() == [20, 12, 8, 5]
    assert hm.load(tmp_path).complete
    again = hm.history_match(PROBLEM, None, [20, 12, 8], 1, "regression", max_runs=60, folder=tmp_path)
    assert again.waves["runs"].tolist() == [20, 12, 8, 5, 8, 7]


def test_a_match_stops_once_it_is_converged_or_small():
    assert hm.history_match(PROBLEM, runs_per_wave=20, seed=1, until_converged=True).waves["status"].tolist() == [
        "shrinking",
        "converged",
    ]
    assert len(hm.history_match(PROBLEM, 5, 20, 1, until_size=0.5).run(until_size=0.5).waves) == 1


def test_hours_end_a_wave_and_keep_its_runs(monkeypatch):
    """The simulator moves a clock on by a minute a run."""
    clock = [0.0]
    for module in ("matching.driver", "simulators.running", "workers"):
        monkeypatch.setattr(f"hmstudy.{module}.perf_counter", lambda: clock[0])

    def slow(a, b, c):
        clock[0] += 60
        return hills({"a": a, "b": b, "c": c})

    match = hm.history_match(
        hm.Problem(PROBLEM.inputs, PROBLEM.targets, slow), runs_per_wave=20, seed=1, max_hours=0.51
    )
    assert match.waves["runs"].tolist() == [20, 11]
    assert "The time ran out after 11 of this wave's 20 runs." in match.waves["notes"][1]


def test_a_study_keeps_to_its_budget_and_goes_on_when_that_grows(tmp_path):
    study = tmp_path / "study.toml"
    for keys, sizes in (
        ("max_runs = 36", [20, 10, 6]),
        ("max_runs = 46", [20, 10, 6, 10]),
        ("until_size = 0.9", [20, 10, 6, 10]),
    ):
        study.write_text(STUDY.format(f"runs_per_wave = [20, 10]\n{keys}"))
        results = hm.run_study(study, tmp_path / "out", cpus=0)
        assert results.waves["runs"].tolist() == sizes
        assert results.complete
    assert results.waves["status"].iloc[-1] == "converged"
    study.write_text(STUDY.format("runs_per_wave = 20\nuntil_size = 0.9"))
    results = hm.run_study(study, tmp_path / "small", cpus=0)
    assert "no larger than the 90% that was asked for" in hm.write_report(results).read_text()


@pytest.mark.parametrize("wrong", [{"max_runs": 0}, {"max_hours": "2h"}, {"until_size": 5}, {"runs_per_wave": []}])
def test_a_bad_limit_is_named(wrong):
    with pytest.raises(hm.InputError, match=next(iter(wrong))):
        hm.history_match(PROBLEM, **wrong)
