import numpy as np
import pandas as pd
import pytest
from scipy import stats

import hmstudy as hm


def arm(sizes, branch="regression", condition="", wave=1, truth=0.9, seconds=1.0, **swept):
    sizes = np.asarray(sizes, float)
    keys = {
        "problem": "p",
        "condition": condition,
        "branch": branch,
        "replicate": np.arange(len(sizes)) + 1,
        "wave": wave,
    }
    results = {"nroy": sizes, "nroy_low": 0.9 * sizes, "nroy_high": 1.1 * sizes, "truth_kept": truth, "perfect": None}
    status = np.where(sizes > 0, "shrinking", "empty")
    return pd.DataFrame(keys | results | {"seconds": seconds, "total_runs": 10 * wave, "status": status} | swept)


def table(*arms):
    return pd.concat(arms, ignore_index=True)


def test_a_comparison_agrees_with_scipys_paired_tests():
    rng = np.random.default_rng(0)
    base, truth = np.exp(rng.normal(-4, 1, 12)), rng.uniform(0.8, 1, 12)
    other = base * np.exp(rng.normal(-0.1, 0.2, 12))
    shuffled = table(arm(base), arm(other, "gp1", truth=truth, seconds=3.0).sample(frac=1, random_state=1))
    row = hm.compare(shuffled).iloc[0]
    limits = np.exp(stats.ttest_rel(np.log(other), np.log(base)).confidence_interval())
    wins = stats.binomtest(int((other < base).sum()), 12)
    assert (row["branch"], row["baseline"], row["seconds_ratio"]) == ("gp1", "regression", 3)
    assert list(row[["ratio", "ratio_low", "ratio_high"]]) == pytest.approx([stats.gmean(other / base), *limits])
    assert list(row[["wins", "wins_low", "wins_high"]]) == pytest.approx([wins.statistic, *wins.proportion_ci()])
    assert list(row[["truth_change", "truth_change_se"]]) == pytest.approx([truth.mean() - 0.9, stats.sem(truth)])


def test_an_empty_space_is_no_win_and_stays_in_later_means():
    waves = table(arm([0.4, 0.4]), arm([0.2, 0.2], wave=2), arm([0.4, 0], "gp1"), arm([0.3], "gp1", wave=2))
    row = hm.compare(waves).iloc[0]
    assert list(row[["replicates", "empty", "wins", "ratio"]]) == pytest.approx([2, 1, 0, 1.5])
    last = hm.summarise(waves).query("branch == 'gp1' and wave == 2").iloc[0]
    assert list(last[["replicates", "nroy", "nroy_se", "seconds"]]) == pytest.approx([2, 0.15, 0.15, 1.5])


def test_unfinished_branches_are_compared_at_a_wave_that_both_have():
    row = hm.compare(table(arm([0.4, 0.4]), arm([0.01, 0.01], wave=2), arm([0.2], "gp1"))).iloc[0]
    assert list(row[["wave", "replicates", "ratio"]]) == pytest.approx([1, 1, 0.5])
    assert np.isnan(row["ratio_low"])


def test_conditions_are_each_taken_at_their_own_last_wave():
    waves = table(arm([0.4], condition="short"), arm([0.4], condition="long"), arm([0.1], condition="long", wave=2))
    assert list(hm.compare(waves, by="condition").iloc[0][["ratio", "runs_ratio"]]) == pytest.approx([0.25, 2])


def test_a_swept_setting_is_averaged_over_the_others_within_each_replicate():
    effects = {(2, "lhs"): 1, (2, "sobol"): 3, (4, "lhs"): 0.2, (4, "sobol"): 2.4}
    arms = [arm(0.1 * k * np.array([1, 0.5]), condition=f"{d} {kind}", degree=d) for (d, kind), k in effects.items()]
    row = hm.compare(table(*arms), by="degree").iloc[0]
    assert list(row[["degree", "replicates", "ratio"]]) == pytest.approx([4, 2, 0.4])


def test_a_lone_replicate_keeps_its_own_interval():
    assert list(hm.summarise(arm([0.2])).iloc[0][["nroy_low", "nroy_high"]]) == pytest.approx([0.18, 0.22])


def test_mistakes_are_named():
    with pytest.raises(hm.InputError, match="no branch 'gp9'; there are regression"):
        hm.compare(arm([0.2]), baseline="gp9")
    with pytest.raises(hm.InputError, match="cannot compare by 'colour'"):
        hm.compare(arm([0.2]), by="colour")
    with pytest.raises(hm.InputError, match=r"\[redraw\]"):
        hm.design_sensitivity(pd.DataFrame())


def draws(replicate, levelled_off=False, invalid=(), **sizes):
    keys = {"problem": "p", "condition": "", "original": "gp2", "wave": 3, "replicate": replicate, "previous_nroy": 0.1}
    rows = [{"what": what, "nroy": size, "valid": size not in invalid} for what in sizes for size in sizes[what]]
    return pd.DataFrame(rows).assign(**keys, levelled_off=levelled_off)


def test_variation_is_split_between_design_and_fit():
    rng = np.random.default_rng(0)

    def sizes(sd):
        return 0.01 * np.exp(rng.normal(0, sd, 20))

    row = hm.design_sensitivity(
        table(*(draws(n, original=[0.01], design=sizes(0.5), fit=sizes(0.3)) for n in range(60)))
    )
    assert list(row.iloc[0][["design_sd", "fit_sd"]]) == pytest.approx([0.5, 0.3], rel=0.06)
    assert abs(row["design_share"].item() - 0.64) < 3 * row["design_share_se"].item() < 0.1


def test_blame_follows_what_mends_the_wave():
    shared = {"original": [0.09], "design": [0.01]}
    waves = table(
        draws(1, True, fit=[0.09], refit=[0.012], **shared),
        draws(2, True, fit=[0.08, 0.001], refit=[0.07], invalid=[0.001], **shared),
        draws(3, False, fit=[0.09], refit=[0.09], **shared),
        draws(4, True, fit=[0.02], refit=[0.02], **shared),
    )
    assert list(hm.redrawn_waves(waves)["blame"]) == ["terms", "design", "", "fit"]
    assert hm.design_sensitivity(waves)["levelled_off"].item() == pytest.approx(3 / 4)


def test_a_match_that_used_up_its_database_stays_in_later_means(tmp_path):
    a = np.linspace(0, 1, 60)
    pd.DataFrame({"a": a, "y": a}).to_csv(tmp_path / "runs.csv", index=False)
    study = "waves = 3\nruns_per_wave = 8\nreplicates = 12\ndesign = 'random'\n[inputs]\na = {low = 0, high = 1}\n"
    study += "[targets]\ny = {low = 0.4, high = 0.56}\n[simulator]\ndatabase = 'runs.csv'"
    (tmp_path / "study.toml").write_text(study)
    results = hm.run_study(tmp_path / "study.toml", out=tmp_path / "out", cpus=0)
    assert 0 < (results.waves["wave"] == 3).sum() < 12
    assert list(hm.summarise(results)["replicates"]) == [12, 12, 12]
