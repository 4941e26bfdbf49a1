import numpy as np
import pytest
from exact import exact_nroy, unit

import hmstudy as hm
from hmstudy.analysis.projections import projections
from hmstudy.analysis.ranges import most_constrained

between = hm.Target.between


def test_ranges_are_in_the_users_units():
    inputs = {"k": hm.Input(1e-4, 1, "log"), "n": hm.Input(1, 10, integer=True), "on": hm.Input.switch()}
    ranges = hm.nroy_ranges(
        exact_nroy(inputs, y=(lambda p: p.k, between(1e-3, 1e-2)), w=(lambda p: p.n, between(3, 4)))
    )
    np.testing.assert_allclose(ranges[["low", "high"]], [[1e-3, 1e-2], [3, 4], [0, 1]], rtol=0.02)
    np.testing.assert_allclose(ranges["range_left"], [0.25, 0.2, 1], atol=0.005)
    np.testing.assert_allclose(ranges["constraint"], [0.5, 0.6, 0], atol=0.05)


def test_an_empty_space_has_no_ranges_but_shows_how_near_it_comes():
    nroy = exact_nroy(unit("ab"), y=(lambda p: p.a + p.b, hm.Target(3, 0.1)))
    assert hm.nroy_ranges(nroy)["low"].isna().all()
    view = projections(nroy)
    assert not view.density["a", "b"].any()
    assert view.least["a", "b"].min() == pytest.approx(10, abs=0.01)


def test_inputs_that_are_only_tied_to_each_other_count_as_constrained():
    assert most_constrained(exact_nroy(unit("abcd"), y=(lambda p: p.b - p.d, hm.Target(0, 0.01))), 2) == ["b", "d"]


def test_density_is_the_share_of_the_hidden_space_that_is_left():
    density = projections(
        exact_nroy(unit("abc"), y=(lambda p: p.c, between(0, 0.2)), w=(lambda p: p.a, between(0.5, 1)))
    )
    cells = density.density["a", "b"]
    assert not cells[:6].any()
    assert cells[6:].mean() == pytest.approx(0.2, rel=0.1)


def test_least_implausibility_finds_a_thin_sheet_in_every_cell_that_it_crosses():
    view = projections(
        exact_nroy(unit("abcd"), y=(lambda p: p.a + p.b + p.c * p.d, hm.Target(1.9, 0.003))), names=["a", "b"]
    )
    highest = np.add.outer(view.edges["a"][1:], view.edges["b"][1:]) + 1
    exact = np.maximum(1.9 - highest, 0) / 0.003
    np.testing.assert_allclose(view.least["a", "b"], exact, atol=1)
    assert ((exact == 0) & (view.density["a", "b"] == 0)).any()


def test_axes_close_in_on_a_tiny_space():
    nroy = exact_nroy(unit("abc"), **{f"y{x}": (lambda p, x=x: p[x], hm.Target(0.3, 1e-5)) for x in "ab"})
    view = projections(nroy)
    assert 0.2999 < view.edges["a"][0] < 0.29997 < 0.30003 < view.edges["a"][-1] < 0.3001
    assert list(view.edges["c"][[0, -1]]) == [0, 1]


def test_what_each_target_rules_out():
    nroy = exact_nroy(unit("ab"), y=(lambda p: p.a, between(0, 0.2)), w=(lambda p: p.b, between(0, 0.6)))
    np.testing.assert_allclose(hm.ruled_out_by_target(nroy), [[0.8, 0.8 * 0.6], [0.4, 0.4 * 0.2]], atol=0.01)


@pytest.mark.parametrize(
    ("other", "verdict", "overlap"),
    [(between(0.6, 1), "conflict", 0), (between(0.48, 1), "tension", 0.02 / 0.26), (between(0, 0.25), "", 2)],
)
def test_conflicts_are_told_from_tension_and_from_agreement(other, verdict, overlap):
    a, b = (lambda p: p.a), (lambda p: p.b)
    pairs = hm.target_conflicts(exact_nroy(unit("ab"), u=(a, between(0, 0.5)), v=(a, other), w=(b, between(0, 0.5))))
    assert pairs.loc[("u", "v"), "verdict"] == verdict
    assert pairs.loc[("u", "v"), "overlap"] == pytest.approx(overlap, rel=0.15)
    assert set(pairs.drop(("u", "v"))["verdict"]) == {""}


def test_sharp_targets_that_random_points_never_meet_together_are_no_conflict():
    sharp = {x: (lambda p, x=x: p[x.lower()], hm.Target(0.5, 2e-4)) for x in "AB"}
    pairs = hm.target_conflicts(exact_nroy(unit("ab"), **sharp, never=(lambda p: p.a, hm.Target(9, 0.1))))
    assert pairs.loc[("A", "B"), "both"] == 0
    assert set(pairs["verdict"]) == {""}
    assert pairs["overlap"].isna().all()


def test_composition_is_weighted_by_exp_of_minus_implausibility():
    problem = hm.Problem(unit("ab"), {"y": hm.Target(0.5, 0.1)}, lambda points: {"y": points.a})
    found = hm.composition(hm.history_match(problem, waves=1, runs_per_wave=20, seed=1, survivors=5000))
    truncated_laplace = 0.01 * (2 - 17 * np.exp(-3)) / (1 - np.exp(-3))
    np.testing.assert_allclose(
        found.variances[["variance", "weighted_variance"]], [[0.03, truncated_laplace]], rtol=0.06
    )
    value, density = found.densities["value"], found.densities["density"]
    assert np.trapezoid(density, value) == pytest.approx(1, abs=0.01)
    assert np.interp(0.6, value, density) == pytest.approx(np.exp(-1) / (0.2 * (1 - np.exp(-3))), rel=0.15)
