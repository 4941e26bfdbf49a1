"""Choices, constraints, sums, priors and crashes."""

import sys

import numpy as np
import pandas as pd
import pytest
from models import UNIT, box, scored, uniform
from scipy import stats
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
ANYTHING = {"y": hm.Target(0, 1)}
SCHEMES = {"mass flux": 0.0, "none": 0.9, "mean": 0.3}


def sample(inputs, constraints, count=4000):
    return hm.HistoryMatch(hm.Problem(inputs, ANYTHING, constraints=constraints), 1).nroy.sample(count, seed=1)


def assert_follows(values, distribution):
    assert stats.kstest(values, distribution.cdf).pvalue > 0.001


def test_an_order_of_eight_inputs_is_that_of_sorted_uniforms():
    points = sample(box("abcdefgh"), [" < ".join("abcdefgh")])  # 1 part in 40,320 of the box
    assert (np.diff(points, axis=1) > 0).all()
    for rank, name in enumerate("abcdefgh", 1):
        assert_follows(points[name], stats.beta(rank, 9 - rank))


def test_fractions_are_uniform_on_their_simplex():
    points = sample(box("abcdefghi"), [" + ".join("abcdefghi") + " = 1"])
    assert np.allclose(points.sum(axis=1), 1, rtol=0, atol=1e-14)
    for name in points:
        assert_follows(points[name], stats.beta(1, 8))


def test_two_small_discs_are_drawn_in_proportion_to_their_areas():
    discs = "(a - 0.2)^2 + (b - 0.2)^2 < 0.005^2 or (a - 0.8)^2 + (b - 0.7)^2 < 0.0025^2"
    points = sample(box("ab"), [discs])
    larger = points[points["a"] < 0.5] - 0.2
    assert len(larger) / len(points) == pytest.approx(0.8, abs=0.025)
    assert_follows((larger**2).sum(axis=1) / 0.005**2, stats.uniform())


def test_a_thin_band_a_log_scale_and_a_choice_together():
    inputs = {"lambda": hm.Input(1, 100, "log"), "cloud top": UNIT, "x-1": UNIT, "scheme": hm.Input.choice(["p", "q"])}
    points = sample(inputs, ["abs(cloud top - `x-1`) <= 5e-5", "scheme == 'p' or lambda < 10"])
    assert (points["scheme"] == "p").mean() == pytest.approx(2 / 3, abs=0.03)
    assert_follows(points["x-1"], stats.uniform())
    assert_follows(points["lambda"][points["scheme"] == "q"], stats.loguniform(1, 10))


def test_strict_orders_and_sums_of_integers():
    whole = dict.fromkeys("abc", hm.Input(0, 4, integer=True))
    counts = sample(whole, ["a < b", "a + b + c == 5"]).value_counts()
    assert set(counts.index) == {(a, b, 5 - a - b) for a in range(5) for b in range(a + 1, 5) if 0 <= 5 - a - b <= 4}
    assert stats.chisquare(counts).pvalue > 0.001


def test_two_sums_that_share_an_input():
    points = sample(box("abcde"), ["a + b + c == 1", "c + d + e == 1.5", "2*a + 2*b + 2*c == 2"], 200)
    assert np.allclose([points.eval("a + b + c"), points.eval("(c + d + e) / 1.5")], 1)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (["a + b > 3"], "no inputs within their ranges"),
        (["a < b", "b < a"], "together"),
        (["a + b == 3"], "no inputs within their ranges"),
        (["a + b == 1", "a + b == 0.5"], "other equations"),
        (["a * b == 0.1"], "weighted sum"),
        (["a == b or a < 0.1"], "by itself"),
        (["a + b"], "must be a comparison"),
        (["a <"], "cannot be read"),
        (["A < 1"], "'A' is not an input"),
        (["1 < 2"], "names no input"),
        (["s < 1"], "is a choice"),
        (["s == 'r'"], "not a choice of s"),
        (["a.real < 1"], "not an input|may have only"),
        (["a < [1][0]"], "may have only"),
        (["a < " + "(" * 2000], "cannot be read"),
        (["a < 9**9**9**9 - 9**9**9**9"], "no inputs"),
        ([lambda a: a < 1], "must be text"),
    ],
)
def test_a_bad_constraint_is_named(constraints, message):
    with pytest.raises(hm.InputError, match=message):
        hm.Problem(box("ab") | {"s": hm.Input.choice(["p", "q"])}, ANYTHING, constraints=constraints)


def test_a_constraint_is_never_executed(tmp_path):
    with pytest.raises(hm.InputError):
        hm.Problem(box("a"), ANYTHING, constraints=[f"a < open({str(tmp_path / 'made')!r}, 'w').write('x')"])
    assert not list(tmp_path.iterdir())


def soil(runs):
    base = 2 * runs["sand"] - runs["clay"] ** 2 + runs["wet"] * runs["dry"] + runs["scheme"].map(SCHEMES)
    return {"y": base, "later": runs["silt"] + 2 * runs["wet"]}


SOIL = hm.Problem(
    box(["sand", "silt", "clay", "dry", "wet"]) | {"scheme": hm.Input.choice(SCHEMES)},
    {"y": hm.Target(1.6, 0.03)},
    soil,
    constraints=["sand + silt + clay == 1", "dry < wet"],
    forecasts=["later"],
    priors={"wet": stats.beta(5, 2), "scheme": {"mass flux": 1, "none": 1, "mean": 0}},
    candidates={"later": 0.1},
)


@pytest.fixture(scope="module")
def soil_match():
    return hm.history_match(SOIL, 2, 50, seed=1)


def assert_feasible(points):
    assert np.allclose(points[["sand", "silt", "clay"]].astype(float).sum(axis=1), 1)
    assert (points["dry"] < points["wet"]).all()
    assert set(points["scheme"]) <= set(SCHEMES)


def test_a_match_keeps_to_choices_and_constraints(soil_match):
    size, kept, perfect = scored(soil_match, SOIL, soil)
    assert kept > 0.99
    assert size < 1.15 * perfect
    assert soil_match.nroy.volume().value == pytest.approx(size, rel=0.1)
    posterior = hm.posterior(soil_match, n=300).sample
    assert "mean" not in set(posterior["scheme"])
    best, drawn = hm.best_fit(soil_match).point.to_frame().T, hm.uncertainty(soil_match, {"wet": 0.4}, n=50)
    for points in (soil_match.runs, soil_match.propose(), posterior, best, drawn, hm.projection_ensemble(soil_match)):
        assert_feasible(points)
    inside = soil_match.nroy.sample(50, seed=0)
    assert soil_match.nroy.contains(inside.round(6)).mean() > 0.95
    assert not soil_match.nroy.contains(inside.assign(silt=inside["silt"] + 0.02)).any()
    assert not soil_match.nroy.contains(inside.assign(dry=inside["wet"], wet=inside["dry"])).any()


def test_they_are_stored_screened_and_reported(soil_match, tmp_path):
    soil_match.save(tmp_path / "out")
    loaded, points = hm.HistoryMatch.load(tmp_path / "out"), uniform(SOIL, 500)
    assert loaded.runs.equals(soil_match.runs)
    assert loaded.problem == SOIL.without_simulator
    points.assign(scheme=points["scheme"].str.upper()).to_csv(tmp_path / "points.csv", index=False)
    arguments = ["screen", tmp_path / "out", tmp_path / "points.csv", "--output", tmp_path / "kept.csv", "--cpus", 0]
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert pd.read_csv(tmp_path / "kept.csv")["nroy"].tolist() == soil_match.nroy.contains(points).tolist()
    page = hm.write_report(tmp_path / "out").read_text()
    assert "Not shown" not in page
    for words in ("dry &lt; wet", "scheme = none", "beta(a = 5, b = 2)", "What to observe next", "for a projection"):
        assert words in page


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_choices_are_read_from_files_once(soil_match, tmp_path, suffix):
    runs, path = soil_match.runs.head(20)[[*SOIL.inputs, "y"]], tmp_path / f"runs.{suffix}"
    runs = runs.astype({"scheme": "category"})
    getattr(runs, {"csv": "to_csv", "parquet": "to_parquet", "xlsx": "to_excel"}[suffix])(path, index=False)
    match = hm.HistoryMatch(SOIL, 1, "regression").add(path).add(path)
    assert match.runs["scheme"].tolist() == runs["scheme"].tolist()
    with pytest.raises(hm.InputError, match="row 1: 'other' is not one of its choices"):
        match.add(runs.assign(scheme="other"))


def test_a_choice_that_was_never_run_is_not_ruled_out():
    problem = hm.Problem(SOIL.inputs, SOIL.targets)
    for absent in SCHEMES:
        points = uniform(problem, 90).query("scheme != @absent")
        match = hm.HistoryMatch(problem, 1).add(points.assign(y=soil(points)["y"]))
        assert match.nroy.contains(points.assign(scheme=absent)).all()
        assert f"scheme was never {absent}" in match.waves["notes"][0]


def test_a_program_is_given_a_choice_as_text(tmp_path):
    script = "import sys; print('y =', float(sys.argv[1]) + (sys.argv[2] == 'mass flux'))"
    (tmp_path / "model.py").write_text(script)
    (tmp_path / "study.toml").write_text(
        f"waves = 1\nruns_per_wave = 8\nconstraints = ['a > 0.5 or s != \"dry\"']\n"
        f"[inputs]\na = [0, 1]\ns = ['mass flux', 'dry']\n[targets]\ny = {{ value = 1.2, sd = 0.1 }}\n"
        f"[priors]\na = {{ distribution = 'norm', loc = 0.2, scale = 0.1 }}\ns = {{ 'mass flux' = 3, dry = 1 }}\n"
        f"[simulator]\ncommand = ['{sys.executable}', 'model.py', '{{a}}', '{{s}}']\n"
    )
    runs = hm.run_study(tmp_path / "study.toml", tmp_path / "out", cpus=0).runs
    assert np.allclose(runs["y"], runs["a"] + (runs["s"] == "mass flux"))
    assert not len(runs.query("a <= 0.5 and s == 'dry'"))
    assert str(hm.load(tmp_path / "out").problems["study"].priors["a"]) == "norm(loc = 0.2, scale = 0.1)"


def test_the_posterior_under_priors_is_the_conjugate_one():
    inputs = {"a": hm.Input(-5, 5), "k": hm.Input(0.01, 100, "log"), "n": hm.Input(0, 30, integer=True)}
    exact = type("Exact", (), {"predict": lambda self, points: (points["a"], 0.0)})()
    nroy = hm.NROY(hm.Problem(inputs, {"y": hm.Target(1, 0.5)}), {"y": exact})
    priors = {"a": stats.norm(0, 0.5), "k": stats.gamma(3), "n": stats.poisson(4)}
    found = hm.posterior(nroy, priors=priors, within_nroy=False).summary()
    assert found.loc["a", ["mean", "sd"]].tolist() == pytest.approx([0.5, 0.125**0.5], abs=0.03)
    assert found.loc[["k", "n"], "mean"].tolist() == pytest.approx([3, 4], abs=0.2)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"z": stats.norm()}, "the inputs are"),
        ({"a": stats.uniform(5, 1)}, "no weight"),
        ({"a": stats.norm(0, -1)}, "out of range"),
        ({"a": 0.5}, "must be a distribution"),
        ({"a": stats.poisson(1)}, "whole numbers"),
        ({"s": {"p": 1}}, "for each of"),
    ],
)
def test_a_bad_prior_is_named(priors, message):
    with pytest.raises(hm.InputError, match=message):
        hm.Problem(box("a") | {"s": hm.Input.choice(["p", "q"])}, ANYTHING, priors=priors)


def fragile(a, b, c):
    if a + b > 1.2:
        raise OverflowError("it blew up")
    return {"y": a - b + c}


def test_crashes_rule_inputs_out_only_when_that_is_asked(tmp_path):
    plain = hm.Problem(box("abc"), {"y": hm.Target(0.5, 0.05)}, fragile)
    strict = hm.Problem(plain.inputs, plain.targets, fragile, crashes_rule_out=True)
    points = uniform(plain, 20_000).query("abs(a - b + c - 0.5) < 0.1")
    match = hm.history_match(plain, 2, 40, 1, folder=tmp_path)
    assert match.nroy.contains(points.query("a + b > 1.4")).mean() > 0.9
    for nroy in (match.revise(strict).nroy, hm.HistoryMatch.load(tmp_path).nroy):
        assert nroy.contains(points.query("a + b > 1.4")).mean() < 0.15
        assert nroy.contains(points.query("a + b < 1.2")).mean() > 0.99


def test_crashes_at_random_rule_nothing_out():
    def unlucky(a, b, c, seed):
        return {"y": np.nan if seed % 5 == 0 else a - b + c}

    problem = hm.Problem(box("abc"), {"y": hm.Target(0.5, 0.05)}, unlucky, crashes_rule_out=True)
    points = uniform(problem, 20_000).query("abs(a - b + c - 0.5) < 0.1")
    assert hm.history_match(problem, 2, 40, 1).nroy.contains(points).mean() > 0.98
