"""What needs a running Ray but does it no harm. One embedded runtime serves all of it."""

import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
from toy_study import assert_same

import hmstudy as hm
from hmstudy.cluster import compute
from hmstudy.cluster.runtime import connected
from hmstudy.cluster.screening import screen_file
from hmstudy.cluster.tasks import RayWorkers
from hmstudy.study.file import load_study
from hmstudy.workers import work_clock


@pytest.fixture(scope="module", autouse=True)
def runtime():
    home = os.environ.get("HOME")
    with connected(cpus=2):
        yield
    assert not ray.is_initialized()
    assert os.environ.get("HOME") == home


def test_two_cpus_give_the_numbers_of_one_process_and_the_callers_ray_is_left_running(toy, twin):
    keys = {"replicates": 2, "branches": ["regression", "gp1", "gp2", "adaptive"]}
    keys["more"] = '[redraw]\nbranches = ["gp1"]\nwaves = [2]\ndraws = 2'
    assert_same(toy.change(**keys).run(cpus=None), twin.change(**keys).run())
    assert toy.calls == twin.calls
    assert ray.is_initialized()
    _, processes, homes = zip(*toy.log, strict=True)
    assert str(os.getpid()) not in processes
    assert set(homes) == {str(Path.home())}


def test_a_lone_branch_is_sharded_and_gives_the_same_numbers(toy, twin):
    keys = {"branches": ["adaptive"]}
    assert_same(toy.change(**keys).run(cpus=None), twin.change(**keys).run())


@pytest.mark.parametrize("branch", ["gp2", "adaptive"])
def test_one_seed_gives_one_match_through_the_library_this_process_and_ray(toy, twin, branch):
    on_ray, here = (
        study.change(branches=[branch]).run(cpus=cpus).history() for study, cpus in ((toy, None), (twin, 0))
    )
    library = hm.history_match(load_study(toy.path).problems["toy"], 2, 20, 1, branch, survivors=100).history
    for history in (on_ray, here):
        pd.testing.assert_frame_equal(history.runs, library.runs, check_exact=True)
        assert [wave.volume for wave in history.waves] == [wave.volume for wave in library.waves]
        assert history.waves[-1].sample.equals(library.waves[-1].sample)


@pytest.mark.long
def test_a_revision_on_ray_gives_the_numbers_of_one_process(toy, twin):
    revised = []
    for study, cpus in ((toy, None), (twin, 0)):
        study.change(branches=["adaptive"], waves=1, replicates=2).run(cpus=cpus)
        hm.revise_study(study.change(value=0.8, waves=2).path, study.out, cpus=cpus)
        revised.append(study.run(cpus=cpus))
    assert_same(*revised)
    assert revised[0].history().problem.targets["y"].value == 0.8
    assert toy.calls == twin.calls


def test_the_docs_study_of_own_methods_with_no_file_behind_it(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/own-methods.md").read_text(encoding="utf-8")
    script, names = page.split("```")[1].removeprefix("python\n"), {"__name__": "__main__"}
    assert len(script.splitlines()) <= 40
    monkeypatch.chdir(tmp_path)
    exec(script.replace("replicates=20", "replicates=2"), names)
    waves = names["results"].waves
    assert len(waves) == 3 * 3 * 2 * 2
    assert waves["truth_kept"].mean() > 0.9
    assert "forest" in (tmp_path / "reports/mine/report.html").read_text()


def test_token_authentication_is_on():
    from ray._raylet import AuthenticationMode, get_authentication_mode

    assert ray.get(ray.remote(lambda: get_authentication_mode() == AuthenticationMode.TOKEN).remote())


@pytest.mark.parametrize("output", ["screened.parquet", "screened.csv"])
def test_points_screened_in_shards_get_the_verdicts_that_they_get_in_process(toy, tmp_path, monkeypatch, output):
    history = toy.run().history()
    count = 1_000_000 if output.endswith("parquet") else 400_000
    points = history.problem.space.from_cube(np.random.default_rng(0).uniform(-1, 1, (count, 2)))
    points.assign(id=np.arange(count)).to_parquet(tmp_path / "points.parquet")
    monkeypatch.setattr(compute, "SECONDS_BEFORE_RAY", -1)
    monkeypatch.setattr("hmstudy.files.reading.BLOCK_CELLS", 300_000)
    with compute.Compute() as on_ray:
        kept, rows = screen_file(history, tmp_path / "points.parquet", tmp_path / output, on_ray)
        assert "workers" in vars(on_ray)
        volume = history.nroy.volume(points=5_000_000, workers=on_ray.workers)

    screened = (pd.read_parquet if output.endswith("parquet") else pd.read_csv)(tmp_path / output)
    assert np.array_equal(screened["id"], np.arange(count))
    assert np.array_equal(screened["nroy"], history.nroy.contains(points))
    assert np.allclose(screened["implausibility"], history.nroy.implausibility(points), rtol=1e-9)
    assert (kept, rows) == (screened["nroy"].sum(), count)
    assert volume == history.nroy.volume(points=5_000_000)


def test_no_more_items_are_drawn_than_may_be_in_flight():
    drawn = []
    results = RayWorkers(lambda: 3).map(abs, (drawn.append(item) or -item for item in range(10**9)))
    assert [next(results) for _ in range(5)] == [0, 1, 2, 3, 4]
    assert len(drawn) == 4 + 3


def test_a_task_that_raises_costs_none_of_the_others():
    def divide(numerator, item):
        time.sleep(0.05 * bool(item))
        yield numerator / item

    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(RayWorkers(lambda: 2).stream(partial(divide, 6), [0, 1, 2, 3]))
    assert sorted(seen) == [[2], [3], [6]]


def test_a_run_that_asks_for_more_cpus_than_any_node_has_fails_at_once(toy):
    with pytest.raises(hm.HmstudyError, match="asks for 3 CPUs, but the largest node has 2"):
        toy.change(more="cpus = 3").run(cpus=None)


@pytest.mark.long
def test_a_run_that_always_kills_its_worker_is_a_failed_run(toy, twin):
    keys = {"waves": 1, "batch_size": 5}
    undisturbed = twin.change(**keys).run().runs
    toy.change(**keys).tell("crash", undisturbed["run_seed"][7])
    runs = toy.run(cpus=None).runs
    assert runs["y"].equals(undisturbed["y"].mask(runs.index == 7))
    assert "its process died each of the 4 times" in runs["failure"][7]


def test_waiting_for_a_cpu_is_not_counted_as_work():
    busy = [ray.remote(lambda seconds: time.sleep(seconds)).remote(2) for _ in range(2)]
    time.sleep(0.5)
    before = time.perf_counter(), work_clock()
    list(RayWorkers(lambda: 2).map(lambda _: time.sleep(0.05), [0]))
    assert work_clock() - before[1] < (time.perf_counter() - before[0]) / 3
    ray.get(busy)
