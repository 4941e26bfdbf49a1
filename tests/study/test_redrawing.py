from dataclasses import replace

import pytest
from toy_study import Toy, assert_same

import hmstudy as hm
from hmstudy.study import job

KEYS = {"waves": 3, "runs_per_wave": 40, "branches": ["gp1"], "more": "[redraw]\nwaves = [2]\ndraws = 3"}


@pytest.fixture(scope="module")
def redrawn(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("redrawn"), **KEYS)
    return toy, toy.run()


def test_every_draw_is_recorded_and_the_branch_goes_on_from_the_best_that_validates(redrawn):
    toy, results = redrawn
    draws, sizes = results.redraws, results.waves.set_index(["branch", "wave"])["nroy"]
    assert draws["what"].tolist() == ["original", *["design"] * 3, *["fit"] * 3, "refit"]
    assert draws.loc[draws["what"] == "design", "nroy"].nunique() > 1
    assert (draws["nroy"][0], draws["previous_nroy"][0]) == (sizes["gp1", 2], sizes["gp1", 1])

    assert draws.loc[draws["chosen"], "nroy"].tolist() == [draws.loc[draws["valid"], "nroy"].min()]
    assert sizes["gp1-redrawn2"].tolist()[:2] == [sizes["gp1", 1], draws.loc[draws["chosen"], "nroy"].item()]
    assert len(sizes["gp1-redrawn2"]) == 3
    assert len(toy.log) == 40 * (3 + 3 + 1)


def test_the_refit_has_the_terms_of_the_best_draw(redrawn):
    draws = redrawn[1].redraws
    best = draws[draws["valid"] & draws["what"].isin(["design", "fit"])].nsmallest(1, "nroy")
    columns = ["draw", "terms", "active_inputs"]
    assert draws.loc[draws["what"] == "refit", columns].to_numpy().tolist() == best[columns].to_numpy().tolist()


def test_the_runs_of_redrawn_designs_survive_an_interruption(redrawn, toy):
    toy.change(**KEYS).tell("interrupt", 40 * 4 + 20)
    with pytest.raises(KeyboardInterrupt):
        toy.run()
    toy.tell("interrupt", None)
    assert_same(toy.run(), redrawn[1])
    assert toy.calls == redrawn[0].calls


def test_a_wave_that_a_poor_fit_left_level_is_flagged(toy, monkeypatch):
    analyse = job.analyse_wave

    def timidly(history, *arguments):
        return analyse(replace(history, settings=replace(history.settings, cutoff=1000)), *arguments)

    keys = KEYS | {"waves": 1, "more": "[redraw]\ndraws = 3"}
    assert not toy.change(**keys).run().redraws["levelled_off"].any()
    monkeypatch.setattr(job, "analyse_wave", timidly)
    assert toy.run(overwrite=True).redraws["levelled_off"].all()


def test_other_draws_are_not_mixed_with_stored_ones(redrawn, toy):
    toy.change(**KEYS | {"more": KEYS["more"].replace("3", "4")})
    with pytest.raises(hm.InputError, match=r"redraw\.draws was 3 and is now 4"):
        toy.run(out=redrawn[0].out, same_simulator=True)
