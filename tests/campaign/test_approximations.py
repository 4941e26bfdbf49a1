"""A simulator that is emulated through cheaper models."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from models import box, scored, uniform

import hmstudy as hm
from benchmarks.approximations import power_spectrum

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


def dear(runs):
    a, b, c = (np.asarray(runs[name]) for name in "abc")
    return {"y": np.sin(7 * a) * np.cos(5 * b) + np.sin(6 * c + 2 * a)}


def coarse(runs):
    return {"y": 0.8 * dear(runs)["y"] + 0.3 + 0.1 * np.asarray(runs["a"])}


def noise(runs, seed):
    return {"y": np.array([np.random.default_rng(each).normal() for each in seed])}


def problem_with(**models):
    approximations = {name: hm.Approximation(model, cost=0.05) for name, model in models.items()}
    return hm.Problem(box("abc"), {"y": hm.Target(1, 0.02)}, dear, approximations=approximations)


def test_a_biased_approximation_shrinks_the_space_round_the_simulators_truth(tmp_path):
    problem = problem_with(coarse=coarse, noise=noise)
    match = hm.history_match(problem, 2, 20, 1, folder=tmp_path)
    size, kept, perfect = scored(match, problem, dear, 30_000)
    assert kept > 0.98
    assert size < min(2 * perfect, scored(hm.history_match(problem_with(), 2, 20, 1), problem, dear, 30_000)[0] / 3)
    made = match.runs.fillna({"approximation": ""}).groupby(["wave", "approximation"]).size()
    assert 37 < made[:, ""].sum() + 0.05 * (made.sum() - made[:, ""].sum()) <= 40
    assert made[2, "noise"] < made[2, ""] + 5
    own = match.runs[match.runs["approximation"].isna()]
    assert np.allclose(own["y"], dear(own)["y"])
    loaded = hm.HistoryMatch.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.runs, match.runs)
    assert scored(loaded, problem, dear, 30_000) == (size, kept, perfect)
    page = hm.write_report(tmp_path).read_text()
    assert "Only the simulator is judged" in page
    assert "Not shown" not in page
    plain = match.revise(problem_with())
    assert plain.emulators["y"].summary().training_runs == len(own)
    assert len(plain.runs) == made.sum()


def test_pure_noise_loses_no_truth():
    problem = problem_with(noise=noise)
    assert scored(hm.history_match(problem, 3, 30, 1), problem, dear, 30_000)[1] > 0.98


def test_an_interrupted_wave_repeats_no_run_of_either_model(tmp_path):
    calls = []

    def counted(model, name):
        def simulate(a, b, c):
            calls.append((name, a))
            if len(calls) in (30, 73):
                calls[-1] = ("interrupted", len(calls))
                raise KeyboardInterrupt
            return model({"a": a, "b": b, "c": c})

        return simulate

    problem = replace(problem_with(coarse=counted(coarse, "coarse")), simulator=counted(dear, "dear"))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            hm.history_match(problem, 1, 12, 1, folder=tmp_path, same_simulator=True)
    runs = hm.history_match(problem, 1, 12, 1, folder=tmp_path, same_simulator=True).runs
    assert len(set(calls)) == len(calls) == len(runs) + 2
    assert runs["a"].equals(hm.history_match(problem_with(coarse=coarse), 1, 12, 1).runs["a"])


def test_runs_of_each_model_are_added_from_files(tmp_path):
    problem = problem_with(coarse=None)
    cheap = (points := uniform(problem, 150)).assign(**coarse(points))
    cheap.to_csv(tmp_path / "cheap.csv", index=False)
    match = hm.HistoryMatch(problem, 1, folder=tmp_path / "out").add(tmp_path / "cheap.csv", approximation="coarse")
    assert match.status == "not started"
    match.run(1, 10).add(tmp_path / "cheap.csv", approximation="coarse")
    assert match.waves[["runs", "cheap_runs"]].to_numpy().tolist() == [[10, 150]]
    assert scored(match, problem, dear, 30_000)[1] > 0.97
    match.undo().to_csv(tmp_path / "both.csv", index=False)
    assert match.add(tmp_path / "both.csv").waves[["runs", "cheap_runs"]].to_numpy().tolist() == [[10, 150]]
    with pytest.raises(hm.InputError, match="'course' is not an approximation"):
        match.add(cheap, approximation="course")


def test_a_proposal_says_which_model_makes_each_run():
    match = hm.HistoryMatch(replace(problem_with(coarse=None), simulator=None), 1)
    design = match.propose(12)
    cheap = design[design["approximation"] == "coarse"]
    rest = match.add(cheap.assign(**coarse(cheap))).propose(12)
    assert rest["run"].tolist() == design["run"][design["approximation"].isna()].tolist()
    assert match.add(rest.assign(**dear(rest))).waves["total_cost"][0] <= 12


@pytest.mark.long
def test_a_series_is_matched_through_its_approximation():
    times = np.linspace(0, 1, 25)

    def series(runs, damping=1.0):
        a, b, c = runs[list("abc")].to_numpy().T[..., None]
        return {
            "flow": (1 + c) * np.exp(-2 * b * times) * np.sin((3 + 3 * a) * times) * damping + (1 - damping) * times
        }

    truth = pd.DataFrame({"a": [0.3], "b": 0.6, "c": 0.5})
    flow = hm.Field(series(truth)["flow"][0] + 0.02 * np.random.default_rng(0).normal(size=25), at=times, sd=0.02)
    plain = hm.Problem(box("abc"), {"flow": flow}, series)
    problem = replace(plain, approximations={"coarse": hm.Approximation(lambda runs: series(runs, 0.9), cost=0.05)})
    match = hm.history_match(problem, 2, 12, 1)
    assert match.nroy.contains(truth)[0]
    assert match.nroy.volume().value < hm.history_match(plain, 2, 12, 1).nroy.volume().value / 2


def test_a_study_file_has_approximations_for_the_default_branch_alone(tmp_path):
    (tmp_path / "study.toml").write_text(
        "waves = 1\nruns_per_wave = 12\nbranches = ['adaptive', 'regression']\n[inputs]\na = [0, 1]\nb = [0, 1]\n"
        "c = [0, 1]\n[targets]\ny = { value = 1, sd = 0.02 }\n[simulator]\nfunction = 'test_approximations:dear'\n"
        "[approximations.coarse]\nfunction = 'test_approximations:coarse'\ncost = 0.05\n"
    )
    waves = hm.run_study(tmp_path / "study.toml", tmp_path / "out", cpus=0).waves.set_index("branch")
    assert waves.loc["regression", ["runs", "cheap_runs"]].tolist() == [12, 0]
    assert waves.loc["adaptive", "cheap_runs"] > 60
    assert waves.loc["adaptive", "total_cost"] <= 12


def test_the_power_spectrum_from_three_dear_runs():
    if not (folder := Path(__file__).parents[3] / "shared/data/matter_power_mf").is_dir():
        pytest.skip("the data set matter_power_mf is not beside the project")
    error, covered = power_spectrum(folder)
    assert error <= 0.012
    assert covered >= 0.9


def test_cheap_runs_are_never_taken_for_the_simulators():
    match = hm.HistoryMatch(replace(problem_with(coarse=None), simulator=None), 1)
    runs = (design := match.propose(12)).assign(y=design["a"])
    with pytest.raises(hm.InputError, match="was proposed for an approximation"):
        match.add(runs.drop(columns="approximation"))
    with pytest.raises(hm.InputError, match="column approximation differs"):
        match.add(runs, approximation="coarse")
    with pytest.raises(hm.InputError, match="not the simulator's"):
        hm.HistoryMatch(problem_with()).add(runs)
    with pytest.raises(hm.InputError, match="not the simulator's"):
        hm.fit_emulator(match.problem.inputs, runs, "y")
