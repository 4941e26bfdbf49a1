"""However a field's values arrive, the match has the same arrays, or says what is wrong with them."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
import series
import xarray as xr
from series import DAYS, INPUTS
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.simulators.ensemble import read_ensemble
from hmstudy.store.problems import describe, restore

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
DESIGN = series.design().assign(run=np.arange(1, 13))
FLOW = series.flow(DESIGN)
WIDE = pd.DataFrame(FLOW, columns=[f"flow_{day:g}" for day in DAYS])
LONG = DESIGN.merge(pd.DataFrame({"day": DAYS}), how="cross").assign(flow=FLOW.ravel())
ARRAY = xr.DataArray(FLOW, {"run": DESIGN["run"].to_numpy(), "day": DAYS}, name="flow")
LAT, LON = np.array([10.0, 20, 30, 40]), np.array([0.1, 0.2, 0.3, 0.4, 0.5])


def saved(path, write):
    write(path)
    return path


def each_run(folder, suffix, write):
    return sorted(saved(folder / f"run{at + 1}{suffix}", lambda path, at=at: write(path, at)) for at in range(12))


WAYS = {
    "arrays in cells": lambda at: (DESIGN.assign(flow=list(FLOW)), None),
    "a dict": lambda at: (DESIGN, {"flow": FLOW}),
    "a bare array": lambda at: (DESIGN, FLOW),
    "all in one dict": lambda at: (dict(DESIGN) | {"flow": FLOW}, None),
    "wide, columns shuffled": lambda at: (DESIGN.join(WIDE.sample(frac=1, axis=1, random_state=0)), None),
    "wide, counted": lambda at: (DESIGN, WIDE.set_axis([f"flow[{n}]" for n in range(20)], axis=1)),
    "wide, bare days": lambda at: (DESIGN, WIDE.set_axis(DAYS, axis=1)),
    "wide, German": lambda at: (saved(at / "w.csv", lambda p: DESIGN.join(WIDE).to_csv(p, sep=";", decimal=",")), None),
    "long, shuffled": lambda at: (DESIGN, LONG[["run", "day", "flow"]].sample(frac=1, random_state=0)),
    "long, no numbers": lambda at: (
        saved(at / "l.csv", lambda p: LONG.drop(columns="run").to_csv(p, index=False)),
        None,
    ),
    "long, another name": lambda at: (LONG.rename(columns={"day": "t"}), None),
    "Parquet lists": lambda at: (saved(at / "p", DESIGN.assign(flow=list(FLOW)).to_parquet), None),
    "npy": lambda at: (DESIGN, saved(at / "f.npy", lambda p: np.save(p, FLOW))),
    "npz": lambda at: (saved(at / "f.npz", lambda p: np.savez(p, **DESIGN, flow=FLOW, day=DAYS)), None),
    "bare text": lambda at: (DESIGN, {"flow": saved(at / "f.txt", lambda p: np.savetxt(p, FLOW, header="flows"))}),
    "DataArray, turned": lambda at: (DESIGN, ARRAY.T[::-1, ::-1]),
    "NetCDF": lambda at: (DESIGN, saved(at / "f.nc", ARRAY.to_netcdf)),
    "Dataset": lambda at: (DESIGN.set_index("run").to_xarray().assign(flow=ARRAY), None),
    "an npy a run": lambda at: (DESIGN, each_run(at, ".npy", lambda p, n: np.save(p, FLOW[n]))),
    "a NetCDF a run": lambda at: (DESIGN, each_run(at, ".nc", lambda p, n: ARRAY[n].to_netcdf(p))),
    "a table a run": lambda at: (
        DESIGN,
        each_run(at, ".csv", lambda p, n: ARRAY[n].to_pandas().rename("flow").to_csv(p)),
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_runs_are_read_alike(way, tmp_path):
    runs, outputs = WAYS[way](tmp_path)
    table = read_ensemble(series.problem(None), runs, ["flow"], outputs=outputs)
    np.testing.assert_allclose(table[["a", "b"]], DESIGN[["a", "b"]])
    np.testing.assert_allclose(np.stack(table["flow"]), FLOW)


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"flow": FLOW[:, :19]}, r"shape \(19,\)"),
        ({"flow": FLOW.T}, "Put the runs first"),
        ({"flow": FLOW.reshape(12, 4, 5)}, r"shape \(4, 5\)"),
        ({"flow": FLOW[:11]}, "12 runs and the outputs have 11"),
        (ARRAY.assign_coords(day=DAYS + 1), "day = 3, where the field has no cell.*simulated_at"),
        (ARRAY[:, 1:], "no value at day = 2"),
        (ARRAY.assign_coords(run=np.arange(12)), "run 0, and the design has no such"),
        (WIDE.iloc[:, 1:], "no value at day = 2"),
        (pd.concat([LONG, LONG[:1]])[["run", "day", "flow"]], "several values at day = 2"),
        (LONG[["day", "flow"]], "a column `run`"),
        ({"other": FLOW}, "have no flow"),
    ],
)
def test_a_grid_that_differs_is_refused(outputs, cause):
    with pytest.raises(hm.InputError, match=cause):
        read_ensemble(series.problem(None), DESIGN, ["flow"], outputs=outputs)


def test_a_map_is_matched_by_coordinate(tmp_path):
    maps = xr.DataArray(FLOW.reshape(12, 4, 5), {"lat": LAT, "lon": LON}, ["member", "lat", "lon"], "sst")
    maps[0].where(maps.lat > 10).to_netcdf(tmp_path / "observed.nc")
    problem = hm.Problem(INPUTS, {"sst": hm.read_field(tmp_path / "observed.nc", sd=1)})
    assert len(problem.targets["sst"].seen) == 15
    single = maps.assign_coords(lon=LON.astype(np.float32)).transpose("lon", "member", "lat")[:, :, ::-1]
    long = maps.rename(member="run").assign_coords(run=DESIGN["run"].to_numpy()).to_dataframe().sample(frac=1)
    for outputs in (single, long):
        table = read_ensemble(problem, DESIGN, ["sst"], outputs=outputs)
        np.testing.assert_allclose(np.stack(table["sst"]), maps)


RETURNS = {
    "an array": series.flow,
    "a list": lambda x: {"flow": list(series.flow(x))},
    "a wide table": lambda x: pd.DataFrame(series.flow(x), columns=WIDE.columns),
    "a Dataset": lambda x: xr.Dataset({"flow": (["day", "n"], series.flow(x).T[::-1])}, {"day": DAYS[::-1]}),
    "one run": lambda a, b: 5 + [a, b] @ series.SHAPES,
    "one Series": lambda a, b: pd.Series(5 + [a, b] @ series.SHAPES, DAYS)[::-1],
    "one table": lambda a, b: pd.DataFrame({"day": DAYS, "flow": 5 + [a, b] @ series.SHAPES})[::-1],
}
PROGRAMS = {
    None: "print(*flow)",
    "out.json": "json.dump({'flow': flow}, open('out.json', 'w'))",
    "out.csv": "open('out.csv', 'w').write('day,flow\\n' + ''.join(f'{d},{y}\\n' for d, y in zip(days, flow)))",
}


def assert_has_the_flows(simulator):
    runs = hm.history_match(series.problem(simulator), 1, 6, 1, survivors=20).runs
    np.testing.assert_allclose(np.stack(runs["flow"]), series.flow(runs))


@pytest.mark.parametrize("way", RETURNS)
def test_a_function_may_return(way):
    assert_has_the_flows(RETURNS[way])


@pytest.mark.parametrize("output_file", PROGRAMS)
def test_a_command_may_write(output_file, tmp_path):
    start = f"import json; days = {DAYS.tolist()}; "
    start += f"flow = [5 + {{a}} * p + {{b}} * q for p, q in {series.SHAPES.T.tolist()}]"
    program = [sys.executable, "-S", "-c", f"{start}; {PROGRAMS[output_file]}"]
    assert_has_the_flows(hm.Command(program, output_file=output_file, base=tmp_path))


def test_runs_of_the_wrong_shape_fail_and_are_kept():
    with pytest.raises(hm.HmstudyError, match=r"shape \(19,\)") as raised:
        hm.history_match(series.problem(lambda x: series.flow(x)[:, 1:]), 1, 6, 1)
    runs = raised.value.match.runs
    np.testing.assert_allclose(np.stack(runs["flow (given)"]), series.flow(runs)[:, 1:])


def test_holes_fail_a_run_until_they_are_filled_and_copies_count_once(tmp_path):
    holed = FLOW.copy()
    holed[3, 5] = -9999
    problem = series.problem(None, missing=[-9999])
    match = hm.HistoryMatch(problem, 1, folder=tmp_path, survivors=50).add(DESIGN, {"flow": holed})
    assert "flow is blank at day = 12" in match.runs["failure"][3]
    match.add(DESIGN, {"flow": FLOW}).add(DESIGN.drop(columns="run").round(5), {"flow": FLOW.round(4)})
    for runs in (match.runs, hm.HistoryMatch(problem, folder=tmp_path, survivors=50).runs, hm.load(tmp_path).runs):
        np.testing.assert_allclose(np.stack(runs["flow"]), FLOW)
    size = match.nroy.volume().value
    assert match.add(match.undo()).nroy.volume().value == size


def test_a_database_of_fields_is_scored_and_stored(tmp_path):
    rows = series.design(3000)
    problem = series.problem(hm.Database(rows.assign(flow=list(series.flow(rows)))))
    hm.history_match(problem, 1, 20, 1, folder=tmp_path)
    hm.history_match(problem, 2, 20, 1, folder=tmp_path)
    last = hm.load(tmp_path).waves.iloc[-1]
    assert last["truth_kept"] > 0.9
    assert last["nroy"] < 1.3 * last["perfect"]


def test_observations_are_read_from_files(tmp_path):
    values, dates = series.observed(), pd.date_range("2020-03-01", periods=20, freq="2D")
    pd.DataFrame({"Day": DAYS, "date": dates, "flow": values, "error": 0.3}).to_csv(
        tmp_path / "o.csv", sep=";", decimal=","
    )
    np.savetxt(tmp_path / "o.txt", np.column_stack([DAYS, values]), header="as measured")
    field = hm.read_field(tmp_path / "o.csv", "flow", at="day", sd="error")
    assert field == hm.Field(values, at={"day": DAYS}, sd=np.full(20, 0.3))
    assert hm.read_field(tmp_path / "o.csv", "flow", at="date", sd=1) == hm.Field(
        pd.Series(values, dates.rename("date")), sd=1
    )
    assert hm.read_field(tmp_path / "o.txt", 2, at=1, sd=1).places.points[:, 0].tolist() == DAYS.tolist()
    with pytest.raises(hm.InputError, match="could be a table or a map"):
        hm.read_field(tmp_path / "o.txt", sd=1)


STUDY = """
waves = {waves}
runs_per_wave = 12
survivors = 100
branches = {branches}
[inputs]
a = [0, 1]
b = [0, 1]
[targets.flow]
observed = "observed.csv"
column = "flow"
at = "day"
sd = {sd}
discrepancy_sd = {{ low = 0.01, high = 1 }}
discrepancy_length = 20
[simulator]
function = "model.py:simulate"
"""


def write_study(folder, waves=2, branches=("adaptive",), sd=0.3):
    pd.DataFrame({"day": DAYS, "flow": series.observed()}).to_csv(folder / "observed.csv")
    (folder / "model.py").write_text(
        f"def simulate(x):\n    return 5 + x[['a', 'b']].to_numpy() @ {series.SHAPES.tolist()}\n"
    )
    (folder / "study.toml").write_text(STUDY.format(waves=waves, branches=json.dumps(branches), sd=sd))
    return folder / "study.toml"


@pytest.mark.long
def test_a_study_on_ray_resumes_and_gives_the_numbers_of_the_library(tmp_path):
    for waves in (1, 2):
        results = hm.run_study(write_study(tmp_path, waves, ["adaptive", "regression"]), tmp_path / "out", cpus=2)
    stored = results.history(branch="adaptive")
    match = hm.history_match(series.problem(series.flow, stored.problem.targets["flow"]), 2, 12, 1, survivors=100)
    assert [wave.volume.value for wave in stored.waves] == list(match.waves["nroy"])
    np.testing.assert_allclose(stored.nroy.implausibility(DESIGN), match.nroy.implausibility(DESIGN), rtol=1e-6)
    with pytest.raises(hm.InputError, match=r"flow\.sd was 0\.3 and is now 0\.4"):
        hm.run_study(write_study(tmp_path, sd=0.4), tmp_path / "out")


def test_the_command_line_adds_outputs_from_their_own_file_and_takes_them_back(tmp_path):
    DESIGN.to_csv(tmp_path / "design.csv", index=False)
    ARRAY.to_netcdf(tmp_path / "flow.nc")
    study, out = str(write_study(tmp_path)), ["--out", str(tmp_path / "out")]
    for command in (
        ["add", study, str(tmp_path / "design.csv"), str(tmp_path / "flow.nc"), "--no-report"],
        ["undo", study],
        ["add", study, str(tmp_path / "out" / "undone-1-wave1.parquet"), "--no-report"],
    ):
        assert (result := CliRunner().invoke(app, command + out)).exit_code == 0, result.output
    np.testing.assert_allclose(np.stack(hm.load(tmp_path / "out").runs["flow"]), FLOW)


STATIONS = [f"station {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"]
BY_STATION = pd.DataFrame(FLOW, columns=STATIONS).iloc[:, ::-1]
LABELLED = {
    "wide": BY_STATION,
    "Series": {"flow": [row for _, row in BY_STATION.iterrows()]},
    "DataArray": xr.DataArray(BY_STATION, dims=["n", "where"]),
    "long": BY_STATION.assign(run=DESIGN["run"]).melt("run", var_name="where", value_name="flow"),
}


@pytest.mark.parametrize("way", LABELLED)
def test_labels_are_coordinates(way):
    sds = pd.Series(np.arange(1, 21), STATIONS)
    field = hm.Field(pd.Series(series.observed(), STATIONS), sd=sds[::-1])
    assert field.sd.tolist() == sds.tolist()
    assert restore(describe(series.problem(None, field))).targets["flow"] == field
    table = read_ensemble(series.problem(None, field), DESIGN, ["flow"], outputs=LABELLED[way])
    np.testing.assert_allclose(np.stack(table["flow"]), FLOW)


def test_a_climate_models_calendar_is_read_in_days():
    def times(year):
        return xr.date_range(f"{year}-01-01", periods=20, freq="2D", calendar="noleap")

    field = hm.Field(xr.DataArray(series.observed(), {"time": times(2000)}), sd=1)
    assert np.diff(field.at.points[:, 0]).tolist() == [2] * 19
    with pytest.raises(hm.InputError, match="has a value at time = 18"):
        field.layout.of_one("flow", xr.DataArray(FLOW[0], {"time": times(1850)}))


def test_rows_that_could_pair_in_two_ways_are_refused():
    design, labels = DESIGN.drop(columns="run"), "run" + LONG["run"].astype(str)
    with pytest.raises(hm.InputError, match="by index or by position"):
        read_ensemble(series.problem(None), design.sort_values("a"), ["flow"], outputs=WIDE)
    with pytest.raises(hm.InputError, match="not in the order of their run"):
        read_ensemble(series.problem(None), design, ["flow"], outputs=LONG.assign(run=labels).sort_values("run"))


def test_a_run_whose_file_is_absent_has_failed(tmp_path):
    files = [
        path for path in each_run(tmp_path, ".npy", lambda path, at: np.save(path, FLOW[at])) if path.stem != "run5"
    ]
    runs = hm.HistoryMatch(series.problem(None), 1, survivors=20).add(DESIGN, files).runs
    assert runs.query("status == 'failed'")["run"].tolist() == [5]


@pytest.mark.parametrize(("text", "column"), [('y\n1\n""\n3\n', "y"), ("1\n\n3\n\n", None), ("1.0,1.0\n,\n3,3\n", 2)])
def test_a_blank_row_of_observations_is_a_gap(text, column, tmp_path):
    (tmp_path / "o.csv").write_text(text)
    np.testing.assert_array_equal(hm.read_field(tmp_path / "o.csv", column, sd=1).observed, [1, np.nan, 3])
