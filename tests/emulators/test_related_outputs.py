import numpy as np
import pandas as pd
import pytest

import hmstudy as hm
from hmstudy.emulators.adaptive import candidates, related

TIMES = np.linspace(0.3, 5, 48)


def simulate(points):
    a, b, c = (points[name].to_numpy()[:, None] for name in "abc")
    series = pd.DataFrame(np.exp(-a * TIMES) * np.sin((1 + b) * TIMES) + c, points.index).add_prefix("y")
    return series.assign(unlike=np.sin(9 * a[:, 0]), constant=1.0)


def test_only_outputs_that_are_like_a_searched_one_follow_it():
    outputs = simulate(pd.DataFrame(np.random.default_rng(0).random((50, 3)), columns=list("abc")))
    leaders = related.leaders_of(outputs)
    assert 15 < len(leaders) <= 30
    assert not {"unlike", "constant", *leaders.values()} & set(leaders)
    assert all(abs(outputs[name].corr(outputs[leader], "spearman")) >= 0.95 for name, leader in leaders.items())
    assert related.leaders_of(outputs.iloc[:, :20]) == {}


@pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
def test_sharing_the_search_keeps_the_truth_and_costs_little_size(monkeypatch):
    points = pd.DataFrame(np.random.default_rng(1).random((200_000, 3)), columns=list("abc"))
    outputs = simulate(points).iloc[:, :48]
    targets = {name: hm.Target(value, 0.03) for name, value in outputs.iloc[0].items()}
    problem = hm.Problem({name: hm.Input(0, 1) for name in "abc"}, targets, simulate)
    searches, explore = [], candidates.explore
    monkeypatch.setattr(candidates, "explore", lambda *given: searches.append(1) or explore(*given))
    shared = hm.history_match(problem, 1, 40, seed=1)
    assert len(searches) < 30
    monkeypatch.setattr(related, "ALWAYS_SEARCHED", 48)
    assert shared.nroy.volume().value < 1.25 * hm.history_match(problem, 1, 40, seed=1).nroy.volume().value
    assert shared.nroy.contains(points[(outputs - outputs.iloc[0]).abs().max(axis=1) < 0.06]).mean() > 0.99
