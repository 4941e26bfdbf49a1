"""Every column is kept, copies are told from new runs without guessing, and mistakes are caught at once."""

import pickle

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")

SQUARE = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
TARGET = {"y": hm.Target(1, sd=0.05)}
PROBLEM = hm.Problem(SQUARE, TARGET)
RUNS = pd.DataFrame(np.random.default_rng(0).random((20, 2)), columns=["a", "b"]).eval("y = a + b")


def started(problem=PROBLEM, **options):
    return hm.HistoryMatch(problem, seed=1, survivors=50, **options)


def per_run(a, b):
    return {"y": a + b, "z": a * b, "regime": f"r{a > 0.5}", "profile": np.array([a, b]), "a": a, "status": 7}


def per_batch(x):
    return pd.DataFrame([per_run(*point) for point in x.to_numpy()])


@pytest.mark.parametrize("simulator", [per_run, per_batch])
def test_outputs_that_the_problem_does_not_name_are_kept(tmp_path, simulator):
    match = started(hm.Problem(SQUARE, TARGET, simulator), folder=tmp_path).run(2, 10)
    for runs in (match.runs, hm.HistoryMatch.load(tmp_path).runs, pd.read_parquet(tmp_path / "runs.parquet")):
        assert runs["z"].equals(runs["a"] * runs["b"])
        assert list(runs["regime"]) == [f"r{a > 0.5}" for a in runs["a"]]
        np.testing.assert_array_equal(np.stack(runs["profile"]), runs[["a", "b"]])
        assert (set(runs["status"]), set(runs["status (given)"])) == ({"ok"}, {7})
        assert "a (given)" not in runs


def test_a_further_output_of_any_kind_fails_no_run(tmp_path):
    oddities = iter([1.5, "text", None, [1, 2], {"k": 1}, object, [[1], [2, 3]], 2**70, True, 1j] * 2)
    problem = hm.Problem(SQUARE, TARGET, lambda a, b: {"y": a + b, "odd": next(oddities)})
    started(problem, folder=tmp_path).run(2, 10).report(tmp_path)
    runs = hm.HistoryMatch.load(tmp_path).runs
    assert set(runs["status"]) == {"ok"}
    assert (list(runs["odd"][:2]), runs["odd"][7]) == (["1.5", "text"], str(2**70))


@pytest.mark.parametrize("through", ["frame", "file", "database"])
def test_the_other_columns_of_a_table_are_kept(tmp_path, through):
    table = RUNS.assign(member=[f"{n:03}" for n in range(20)], cost=RUNS["a"] * 9, note="=fine")
    table.to_csv(tmp_path / "runs.csv", index=False, sep=";", decimal=",")
    if through == "database":
        match = started(hm.Problem(SQUARE, TARGET, hm.Database(tmp_path / "runs.csv"))).run(1, 20)
    else:
        match = started().add(table if through == "frame" else tmp_path / "runs.csv")
    match.save(tmp_path / "out")
    runs = hm.load(tmp_path / "out").runs.sort_values("member", ignore_index=True)
    pd.testing.assert_frame_equal(runs[list(table)], table)


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize("role", ["target", "forecast", "further"])
def test_an_output_that_is_filled_in_later_is_merged(tmp_path, numbered, role):
    targets = TARGET | ({"z": hm.Target(0.5, sd=0.02)} if role == "target" else {})
    problem = hm.Problem(SQUARE, targets, forecasts=["z"] * (role == "forecast"))
    whole = RUNS.assign(z=RUNS["a"], **({"run": np.arange(20) + 101} if numbered else {}))
    match = started(problem, folder=tmp_path).add(whole[:12].assign(z=np.nan)).add(whole[12:].assign(z=np.nan))
    with pytest.warns(hm.MatchWarning, match="20 run.* have gained values"):
        match.add(whole[::-1])
    direct = started(problem).add(whole[:12]).add(whole[12:])
    (tmp_path / "samples.parquet").unlink()
    for merged in (match, hm.HistoryMatch.load(tmp_path)):
        pd.testing.assert_frame_equal(merged.runs, direct.runs, check_like=True)
        pd.testing.assert_frame_equal(merged.waves, direct.waves)


def replicates(seed, centre=1.0, sd=0.05, decimals=2):
    points = RUNS.loc[RUNS.index.repeat(10), ["a", "b"]].reset_index(drop=True)
    return points.assign(y=np.random.default_rng(seed).normal(centre, sd, 200).round(decimals))


@pytest.mark.parametrize("numbers", ["new", "reused", "none"])
@pytest.mark.parametrize(
    "noise",
    [
        {},
        {"centre": 101325, "sd": 0.005, "decimals": 9},
        {"centre": 101325, "sd": 0.005, "decimals": 4},
        {"sd": 9, "decimals": 0},
    ],
)
def test_new_replicates_are_never_dropped(numbers, noise):
    first, second = replicates(1, **noise), replicates(2, **noise)
    if numbers != "none":
        first, second = first.assign(run=np.arange(200)), second.assign(run=np.arange(200) + 200 * (numbers == "new"))
    match = started(hm.Problem(SQUARE, {"y": hm.Target(first["y"].mean(), sd=1)})).add(first).add(second)
    assert list(match.runs["y"]) == [*first["y"], *second["y"]]
    assert len(match.add(pd.concat([second, first])).runs) == 400


def test_a_reused_number_at_other_inputs_is_a_new_run():
    first, second = (part.assign(run=np.arange(10) + 1) for part in (RUNS[:10], RUNS[10:]))
    match = started().add(first).add(second).add(second)
    assert list(match.runs["run"]) == list(range(1, 21))
    assert list(match.runs["run (given)"][10:]) == list(range(1, 11))


@pytest.mark.parametrize("numbered", [False, True])
def test_a_table_that_may_be_a_correction_or_a_replicate_is_refused(numbered):
    table = RUNS.assign(run=[f"P{n}" for n in range(20)]) if numbered else RUNS
    match = started().add(table)
    with pytest.raises(hm.InputError, match=r"19 rows of the table repeat earlier runs, but 1 differ.*row 4"):
        match.add(table.assign(y=table["y"].mask(table.index == 3, 9)))
    assert len(match.runs) == 20


def test_doubt_is_named_and_drops_nothing():
    with pytest.warns(hm.MatchWarning, match="may be chance. All are kept"):
        started().add(replicates(1)).add(replicates(2))
    with pytest.warns(hm.MatchWarning, match="20 run.* in all but their number"):
        assert len(started().add(RUNS).add(RUNS.assign(run=np.arange(20) + 50)).runs) == 40


def test_close_neighbours_are_new_runs():
    assert len(started().add(RUNS).add(RUNS.assign(a=RUNS["a"] + 1e-7)).add(RUNS.eval("y = y + 1e-7")).runs) == 60


@pytest.mark.parametrize(("heading", "matched"), [("Sea Level", True), ("SEA_LEVEL", True), ("Sea level (m)", False)])
def test_a_forecast_under_another_heading_is_matched_or_named(tmp_path, heading, matched):
    RUNS.assign(**{heading: RUNS["a"]}).to_csv(tmp_path / "runs.csv", index=False)
    match = started(hm.Problem(SQUARE, TARGET, forecasts=["sea_level"])).add(tmp_path / "runs.csv")
    assert ("sea_level" in match.emulators) == matched
    assert matched or f"no column 'sea_level'. Its other columns are: {heading!r}" in match.waves["notes"][0]


def test_rows_of_means_in_a_dataframe_are_refused():
    with pytest.raises(hm.InputError, match="row 21 is labelled 'mean'"):
        started().add(pd.concat([RUNS, RUNS.agg(["mean", "std"])]))


def test_a_misspelt_output_stops_the_match_at_once(tmp_path):
    made, targets = [], TARGET | {"temp": hm.Target(0.5, sd=0.1)}

    def match(name):
        problem = hm.Problem(SQUARE, targets, lambda a, b: made.append(a) or {"y": a + b, name: a})
        return hm.history_match(problem, 3, 40, folder=tmp_path)

    with pytest.raises(hm.HmstudyError, match=r"returned no 'temp'; it returned \['y', 'tmp'\]"):
        match("tmp")
    assert list(hm.load(tmp_path).runs["tmp"]) == made[:1] == made
    assert set(match("temp").runs["status"]) == {"ok"}


def test_an_output_that_some_runs_leave_out_is_partial_and_one_that_all_do_is_named():
    targets = TARGET | {"z": hm.Target(0.5, sd=0.1)}
    runs = started(hm.Problem(SQUARE, targets, lambda a, b: {"y": a + b} | ({"z": a} if a > 0.7 else {}))).run().runs
    assert list(runs["status"]) == list(np.where(runs["a"] > 0.7, "ok", "partial"))
    with pytest.raises(hm.HmstudyError, match="none of 30 runs gave 'z'"):
        started(hm.Problem(SQUARE, targets, lambda a, b: {"y": a + b})).run(3, 40)


def test_the_command_prints_every_waves_notes(toy, twin):
    seeds = twin.run().runs["run_seed"]
    toy.tell("fail", f"{seeds[0]} {seeds[25]} {seeds[26]}")
    said = CliRunner().invoke(app, ["run", str(toy.path), "--out", str(toy.out), "--cpus", "0", "--no-report"]).stderr
    assert "Wave 1: 1 of 20 runs failed" in said
    assert "Wave 2: 2 of 20 runs failed" in said


def test_a_problem_cannot_be_changed_in_place():
    targets = dict(TARGET)
    problem = hm.Problem(SQUARE, targets, forecasts=["z"])
    targets["y"] = hm.Target(2)
    for each in (problem, pickle.loads(pickle.dumps(problem))):
        for members in (each.targets, each.inputs, each.space.free):
            with pytest.raises(TypeError, match="cannot be changed in place"):
                members["y"] = hm.Target(3)
            with pytest.raises(TypeError, match="cannot be changed in place"):
                members.clear()
        assert (each.targets, each.forecasts) == (TARGET, ("z",))


def test_settings_that_could_do_nothing_are_refused(toy):
    with pytest.raises(hm.InputError, match="nth = 2 needs that many targets"):
        started(nth=2)
    for change in ({"nth": 2}, {"nth": 1, "more": "[sweep]\nnth = [1, 2]"}):
        with pytest.raises(hm.InputError, match="nth = 2 needs that many targets"):
            toy.change(**change).run()
    with pytest.raises(hm.InputError, match="A forecast has no observation or errors"):
        hm.Problem(SQUARE, TARGET, forecasts={"f": hm.Target(1, sd=0.1)})


def test_a_new_run_near_a_point_of_a_grid_is_no_copy():
    grid = pd.DataFrame([(a / 10, b / 10) for a in range(11) for b in range(11)], columns=["a", "b"])
    new = pd.concat([RUNS[["a", "b"]], pd.DataFrame({"a": [0.191616], "b": [0.802364]})])
    grid, new = (table.eval("y = a + b").round({"y": 0}) for table in (grid, new))
    assert len(started().add(grid).add(new).runs) == 121 + 21


def test_placeholders_are_not_rounded_values():
    numbered = RUNS.assign(run=range(1, 21), y=RUNS["y"] / 5)
    match = started().add(numbered.assign(y=0.0))
    with pytest.warns(hm.MatchWarning, match="corrections"):
        match.add(numbered)
    assert set(numbered["y"]) <= set(match.runs["y"])


def test_a_numbered_row_that_a_table_has_twice_counts_once():
    numbered = RUNS.assign(run=range(1, 21))
    assert list(started().add(pd.concat([numbered, numbered])).runs["run"]) == list(range(1, 21))


def test_a_match_stores_itself_again_if_its_folder_has_gone(tmp_path):
    match = started(folder=tmp_path / "first").add(RUNS[:10])
    (tmp_path / "first").rename(tmp_path / "moved")
    match.add(RUNS[10:])
    assert (len(match.waves), len(hm.load(tmp_path / "first").runs)) == (2, 20)
    with pytest.raises(hm.InputError, match="no runs to take the place"):
        started().save(tmp_path / "first", overwrite=True)
