import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

import hmstudy as hm
from hmstudy.study import database
from hmstudy.study.file import load_study
from hmstudy.workers import IN_PROCESS


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(database, "BLOCK", 100)


def build(toy, runs):
    path = toy.folder / "runs.parquet"
    database.DatabaseFile.asked_for(load_study(toy.path), path, runs).build(lambda: IN_PROCESS, lambda *_: None)
    return pd.read_parquet(path)


def test_a_database_is_uniform_and_holds_what_the_simulator_gave(toy):
    rows = build(toy, 250)
    assert rows["run"].tolist() == list(range(1, 251))
    assert np.abs(rows["y"] - np.sin(3 * rows["a"]) - np.log10(rows["b"]) ** 2).max() < 0.1
    assert min(kstest(x, "uniform", (-1, 2)).pvalue for x in (rows["a"], np.log10(rows["b"]))) > 0.01
    assert not (toy.folder / "runs.parquet.parts").exists()


def test_a_build_resumes_and_grows_without_making_a_run_twice(toy, twin):
    toy.tell("interrupt", 120)
    with pytest.raises(KeyboardInterrupt):
        build(toy, 150)
    toy.tell("interrupt", None)
    assert len(build(toy, 150)) == 150
    pd.testing.assert_frame_equal(build(toy, 230), build(twin, 230), check_exact=True)
    assert len(build(toy, 10)) == 230
    assert toy.calls == twin.calls


def test_a_file_from_elsewhere_is_never_added_to(toy):
    build(toy, 10)
    with pytest.raises(hm.InputError, match="was not built from this simulator"):
        build(toy.change(seed=2), 20)


@pytest.mark.parametrize("path", ["", 'path = "data/runs.parquet"'])
def test_a_study_builds_its_database_once_and_its_results_keep_the_rows(toy, path):
    toy.change(more=f"[database]\nruns = 400\n{path}").run()
    results = toy.change(replicates=2).run()
    assert len(toy.log) == 400

    rows = pd.read_parquet(toy.folder / "data/runs.parquet" if path else toy.out / "database.parquet")
    assert results.runs["a"].isin(rows["a"]).all()
    last = results.waves.iloc[-1]
    assert last["perfect"] == (np.abs(rows["y"] - 0.5) < 0.15).mean()
    assert last["nroy"] == results.history(replicate=2).nroy.contains(rows).mean()
    assert len(results.history().nroy.sample(400, seed=1)) < 400

    with pytest.raises(hm.InputError, match="database"):
        toy.change(more=f"[database]\nruns = 450\n{path}").run()
