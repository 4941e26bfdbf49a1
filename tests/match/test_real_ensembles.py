"""Public ensembles, from their files to a report with default settings."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import hmstudy as hm
from benchmarks import field_ensembles
from hmstudy.cli import app

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public ensembles are not part of the repository")


def match_of(folder, inputs, targets, *files, top=""):
    tables = {"inputs": inputs, "targets": targets}
    lines = [f"[{table}]\n" + "".join(f"{k} = {v}\n" for k, v in keys.items()) for table, keys in tables.items()]
    (folder / "study.toml").write_text("\n".join([top, *lines]))
    for file in files:
        report = "--report" if file == files[-1] else "--no-report"
        arguments = ["add", str(folder / "study.toml"), str(file), "--out", str(folder / "out"), report]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
    page = (folder / "out" / "report.html").read_text()
    assert all(name in page for name in [*inputs, *targets])
    return hm.HistoryMatch.load(folder / "out")


@pytest.mark.long
def test_antarctic_ice_sheet(tmp_path):
    file = DATA / "antarctic_mici" / "DeConto_and_Pollard_2016.csv"
    observed = {"PLIO": (10, 5, 5), "LIG": (5.45, 1.95, 2), "RCP45_pres": (0.007556, 0.003861, 0.005)}
    targets = {name: "{{ value = {}, sd = {}, discrepancy_sd = {} }}".format(*z) for name, z in observed.items()}
    inputs = {"OCFAC": [0, 10], "CREVLIQ": [0, 150], "VCLIF": [0, 5], "BIAS": [0, 1]}
    match = match_of(tmp_path, inputs, targets, file, top='forecasts = ["RCP85_2100"]')
    runs = pd.read_csv(file, skipinitialspace=True)
    errors = pd.DataFrame({name: abs(runs[name] - z) / np.hypot(*sds) for name, (z, *sds) in observed.items()})
    kept, worst = match.nroy.contains(runs), errors.max(axis=1)
    assert len(match.runs) == 128
    assert kept[worst < 3].all()
    assert kept[worst > 6].mean() < 0.1
    assert "RCP85_2100" in match.emulators


@pytest.mark.long
def test_rat_heart(tmp_path):
    runs = pd.read_csv(DATA / "rat_heart" / "runs.csv")
    observed = json.loads((DATA / "rat_heart" / "expdata.json").read_text())
    inputs = {name: [float(runs[name].min()), float(runs[name].max())] for name in runs.columns[:8]}
    targets = {name: f"{{ value = {z['mean']}, sd = {z['var'] ** 0.5} }}" for name, z in observed.items()}
    match = match_of(tmp_path, inputs, targets, DATA / "rat_heart" / "runs.csv")
    assert len(match.emulators) == 7
    assert 0 < match.nroy.volume().value < 0.5


def test_births_and_deaths_in_unequal_replicates(tmp_path):
    files = [DATA / "hmer_stochastic" / f"BirthDeath_{part}.csv" for part in ("training", "validation")]
    match = match_of(tmp_path, {"lambda": [0, 0.08], "mu": [0.04, 0.13]}, {"Y": "{ low = 90, high = 110 }"}, *files)
    assert list(match.waves["runs"]) == [650, 100]
    # The population's mean is 100 exp(15 (lambda - mu)).
    points = pd.DataFrame({"lambda": [0.05, 0.07, 0.01], "mu": [0.05, 0.07, 0.12]})
    assert match.nroy.contains(points).tolist() == [True, True, False]


@pytest.mark.long
def test_stochastic_epidemic(tmp_path):
    files = [DATA / "hmer_stochastic" / f"SIR_stochastic_{part}.csv" for part in ("training", "validation")]
    observed = {"I10": 35, "I25": 147, "I50": 55, "R10": 29, "R25": 276, "R50": 579}
    targets = {name: f"{{ value = {z}, sd = {z / 10} }}" for name, z in observed.items()}
    match = match_of(tmp_path, {"aSI": [0.1, 0.8], "aIR": [0, 0.5], "aSR": [0, 0.05]}, targets, *files)
    assert list(match.waves["runs"]) == [3000, 2000]
    assert 0 < match.nroy.volume().value < 0.9


@pytest.mark.long
def test_jules_land_carbon(tmp_path):
    def joined(outputs, *designs):
        outputs = pd.read_csv(DATA / "jules_carbon" / outputs)
        tables = [pd.read_csv(DATA / "jules_carbon" / design, sep=" ") for design in designs]
        return pd.concat(tables, ignore_index=True)[: len(outputs)].join(outputs)

    first = joined("outputs_wave00.csv", "lhs_u-ao732.txt", "lhs_u-ao732a.txt")
    second = joined("outputs_wave01.csv", "lhs_example.txt")
    first.to_csv(tmp_path / "first.csv")
    second.to_csv(tmp_path / "second.csv")
    flux = 1e12 / 31_536_000
    limits = {"nbp": (0, np.inf), "npp_nlim": (35 * flux, 80 * flux), "cSoil": (750e12, 3e15), "cVeg": (3e14, 8e14)}
    targets = {f"{name}_lnd_sum": f"{{ low = {low}, high = {high} }}" for name, (low, high) in limits.items()}
    inputs = {name: [float(first[name].min()), float(first[name].max())] for name in first.columns[:32]}
    match = match_of(tmp_path, inputs, targets, tmp_path / "first.csv", tmp_path / "second.csv")

    meets = second[np.all([second[f"{name}_lnd_sum"].between(*ends) for name, ends in limits.items()], axis=0)]
    assert len(meets) == 128
    assert list(match.waves["failed"]) == [24, 0]
    in_range = np.all([meets[name].between(*ends) for name, ends in inputs.items()], axis=0)
    assert match.history.until(1).nroy.contains(meets[in_range]).mean() >= 0.97
    assert match.waves["nroy"][1] < match.waves["nroy"][0] <= 0.5


@pytest.mark.long
def test_a_hard_first_wave_is_honest_about_its_corner():
    stated = json.loads((DATA / "hmer_hard" / "problem.json").read_text())
    runs, extra = (pd.read_csv(DATA / "hmer_hard" / f"{name}.csv") for name in ("runs", "extra_runs"))
    targets = {name: hm.Target.between(*ends) for name, ends in stated["targets"].items()}
    fractions = {name: hm.Output(low=0, high=1) for name in targets if runs[name].between(0, 1).all()}
    problem = hm.Problem(
        {name: hm.Input(*ends) for name, ends in stated["ranges"].items()}, targets, declared=fractions
    )
    # A cut-off that keeps much of the space spares the search for a tiny one.
    match = hm.HistoryMatch(problem, 1, cutoff=1000, survivors=20).add(runs)
    inside = []
    for name, emulator in match.emulators.items():
        mean, variance = emulator.predict(extra)
        inside.append(np.mean(abs(extra[name] - mean) < 3 * variance**0.5))
        assert np.all((mean >= 0) & (mean <= 1) if name in fractions else abs(mean) < 5 * runs[name].max())
    assert np.mean(inside) >= 0.75
    assert re.findall(r"output(\d+) \(", match.message) == ["5", "7", "9", "10", "15", "18"]
    assert "The next runs should go" in match.message


@pytest.mark.long
def test_left_out_flyer_plates_survive():
    design = pd.read_csv(DATA / "cu_flyer" / "design.txt", sep=r"\s+")
    times = np.searchsorted(np.loadtxt(DATA / "cu_flyer" / "time.txt"), np.linspace(0.825, 1.564, 20))
    speeds = pd.DataFrame(1e4 * np.load(DATA / "cu_flyer" / "velocity.npy")[:, times].astype(float)).add_prefix("v")
    inputs = {name: hm.Input(column.min(), column.max()) for name, column in design.items()}

    def observing(values):
        return hm.Problem(inputs, {name: hm.Target(value, 3) for name, value in values.items()})

    emulators = hm.HistoryMatch(observing(speeds.iloc[950]), 1, survivors=20).add(design.join(speeds)[:900]).emulators
    observed = speeds + np.random.default_rng(0).normal(0, 3, speeds.shape)
    survive = [
        hm.NROY(observing(observed.iloc[at]), emulators).contains(design[at : at + 1])[0] for at in range(900, 1000)
    ]
    assert np.mean(survive) >= 0.97


@pytest.mark.long
def test_jet_quenching_as_six_fields():
    case = field_ensembles.Jetscape(DATA)
    real, *left_out = (field_ensembles.matched(case, truth) for truth in (None, *range(14)))
    assert 0 < real["size"] < 0.24
    assert np.mean([each["size"] for each in left_out]) < 0.24
    assert all(each["kept"] for each in left_out)


@pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
def test_hmers_stochastic_epidemic():
    observed = {"I10": 35, "I25": 147, "I50": 55, "R10": 29, "R25": 276, "R50": 579}
    inputs = {"aSI": hm.Input(0.1, 0.8), "aIR": hm.Input(0, 0.5), "aSR": hm.Input(0, 0.05)}
    match = hm.HistoryMatch(hm.Problem(inputs, {name: hm.Target(z, z / 10) for name, z in observed.items()}), 1)
    match.add(DATA / "hmer_stochastic" / "SIR_stochastic_training.csv")
    assert 0 < match.nroy.volume().value < 0.5
    unseen = pd.read_csv(DATA / "hmer_stochastic" / "SIR_stochastic_validation.csv")
    draws = hm.uncertainty(match, unseen[list(inputs)])
    assert (draws[list(observed)] >= 0).all(axis=None)
    for name in observed:
        means = (each.groupby("aSI")[name].mean() for each in (draws, unseen))
        assert np.corrcoef(*means)[0, 1] > 0.8
