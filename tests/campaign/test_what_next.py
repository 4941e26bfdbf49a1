"""What to observe, where to project from, and what still matters, each against brute force or a closed form."""

from io import StringIO
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from models import box, hills
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")


def gauges(runs):
    a, b, c = (runs[name].to_numpy() for name in "abc")
    return hills(runs) | {"echo": 2 * hills(runs)["y"], "wiggle": np.cos(5 * b) * c, "faint": 0.05 * a}


def epidemic(runs):
    a, b, c = (runs[name].to_numpy() for name in "abc")
    curve = {f"day{t}": (1 + 9 * c) * np.exp((0.1 + 0.2 * a) * t - (0.002 + 0.004 * b) * t**2) for t in (2, 10, 20, 30)}
    return curve | {"y": curve["day10"], "later": curve.pop("day30")}


def spring(runs):
    a, b, c = (runs[name].to_numpy()[:, None] for name in "abc")
    swing = (0.5 + c) * np.exp(-0.4 * b * np.arange(6)) * np.cos((0.5 + 0.6 * a) * np.arange(6))
    return {"y": swing[:, 1], "swing": swing, "later": swing[:, 5] + b[:, 0]}


def value_of(outputs, name):
    return outputs["swing"][:, int(name[6])] if "[" in name else outputs[name]


@pytest.mark.parametrize(
    ("simulate", "target", "candidates"),
    [
        (gauges, hm.Target(1.5, 0.05), {"z": 0.1, "echo": 0.2, "wiggle": 0.04, "faint": 0.01}),
        (epidemic, hm.Target(25, 1), {"day2": 0.3, "day10": 1, "day20": 12}),
        (spring, hm.Target(0.5, 0.03), {f"swing[{at}]": 0.03 for at in range(5)}),
    ],
)
def test_the_first_observation_is_the_best_by_brute_force(simulate, target, candidates):
    match = hm.history_match(hm.Problem(box("abc"), {"y": target}, simulate, forecasts=["later"]), 2, 30, 1)
    outputs, rng = simulate(match.nroy.sample(3000, seed=5)), np.random.default_rng(0)
    exact = {}
    for name, sd in candidates.items():
        values = value_of(outputs, name)
        kept = np.abs(values - (values[:1000] + sd * rng.standard_normal(1000))[:, None]) < 3 * sd
        spread = np.mean([outputs["later"][row].var() for row in kept if row.sum() > 1]) ** 0.5
        exact[name] = {"size": kept.mean(), "spread": spread / outputs["later"].std()}
    exact = pd.DataFrame(exact).T
    for column, forecast in (("size", None), ("spread", "later")):
        ranked = hm.rank_observations(match, candidates, forecast)
        assert exact.loc[ranked.index[0], column] <= 1.1 * exact[column].min()
        assert ranked[column].tolist() == pytest.approx(exact.loc[ranked.index, column].tolist(), abs=0.05)


def test_a_projection_ensemble_spans_the_space_and_its_forecast(tmp_path):
    match = hm.history_match(
        hm.Problem(box("abc"), {"y": hm.Target(1.5, 0.05)}, hills, forecasts=["later"]), 2, 30, 1, folder=tmp_path
    )
    members, sample = hm.projection_ensemble(match, 8), match.nroy.sample(3000, seed=1)
    assert match.nroy.contains(members).all()
    assert members["weight"].sum() == pytest.approx(1)
    later = hills(members)["later"]
    assert pd.Series(hills(sample)["later"]).between(later.min(), later.max()).mean() > 0.93
    assert (np.ptp(members[list("abc")], axis=0) > 0.7 * np.ptp(sample, axis=0)).all()
    printed = CliRunner().invoke(app, ["pick", str(tmp_path), "--count", "8"]).stdout
    pd.testing.assert_frame_equal(pd.read_csv(StringIO(printed)), members)
    with pytest.raises(hm.InputError, match="no output 'latter'"):
        hm.rank_observations(match, {"latter": 1})


def exact(formula):
    return SimpleNamespace(predict=lambda points: (points.eval(formula), 0.0))


@pytest.mark.parametrize("by_constraint", [True, False])
def test_sensitivity_over_a_triangle_has_its_closed_form(by_constraint):
    """Where a < b, Var(a) = 1/18 and E Var(a | b) = 1/24. With Var(c) = 1/12, Var(a + c) = 5/36."""
    constraints, low = (["a < b"], -9) if by_constraint else ([], 0)
    problem = hm.Problem(box("abc"), {"gap": hm.Target.between(low, 9), "y": hm.Target(0, 99)}, constraints=constraints)
    nroy = hm.NROY(problem, {"gap": exact("b - a"), "y": exact("a + c")})
    found = hm.sobol(nroy, "y", within_nroy=not by_constraint)
    assert found["first"].tolist() == pytest.approx([0.4, 0.1, 0.6], abs=0.015)
    assert found["total"].tolist() == pytest.approx([0.3, 0, 0.6], abs=0.025)
    curve = hm.main_effects(nroy, "y", names=["b"], within_nroy=not by_constraint)
    assert curve["mean"].tolist() == pytest.approx((curve["value"] / 2 + 0.5).tolist(), abs=0.04)
    with pytest.raises(hm.InputError, match="independent inputs"):
        hm.sobol_pairs(nroy, "y", within_nroy=not by_constraint)
