"""A real cluster of two nodes, parts of which are killed in mid-study."""

import os
import signal
import subprocess
import sys

import pytest
import ray
from local_cluster import local_cluster
from toy_study import assert_same, wait_for

import hmstudy as hm

# Ray takes 17 seconds to give a silent node up, unless told otherwise.
IMPATIENT = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 4}


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(nodes=2, cpus=1, **IMPATIENT) as cluster:
        yield cluster


@pytest.mark.long
def test_results_survive_the_loss_of_a_worker_an_actor_and_a_node(cluster, toy, twin):
    keys = {"replicates": 4, "branches": ["regression", "gp1", "adaptive"]}
    toy.change(**keys).tell("pause", 0.02)

    def kill_a_worker():
        os.kill(int(toy.log[-1][1]), signal.SIGKILL)

    def kill_an_actor():
        alive = wait_for(lambda: [actor for actor in ray._private.state.actors().values() if actor["State"] == "ALIVE"])
        os.kill(alive[0]["Pid"], signal.SIGKILL)

    def kill_a_node():
        [node] = cluster.worker_nodes
        cluster.remove_node(node, allow_graceful=False)

    blows = [(30, kill_a_worker), (100, kill_an_actor), (200, kill_a_node)]

    def strike(what, done, total):
        if what == "simulator runs" and blows and done >= blows[0][0]:
            blows.pop(0)[1]()

    results = toy.run(cpus=None, address=cluster.address, progress=strike)
    assert not blows
    assert not ray.is_initialized()
    assert_same(results, twin.change(**keys).run())
    assert len(results.runs) == 4 * 3 * 2 * 20


def test_a_node_needs_no_sight_of_the_study_folder(cluster, toy, twin):
    (toy.folder / "model.py").rename(toy.folder / "physics.py")
    (toy.folder / "model.py").write_text("from physics import simulate")

    def hide_the_files(*_):
        for file in toy.folder.glob("*.py"):
            file.unlink()

    assert_same(toy.run(cpus=None, address=cluster.address, progress=hide_the_files), twin.run())


def test_a_node_needs_no_sight_of_a_users_methods(cluster, tmp_path):
    (tmp_path / "width.py").write_text("VARIANCE = 0.01")
    (tmp_path / "methods.py").write_text(
        "from types import SimpleNamespace\nfrom width import VARIANCE\n"
        "def fit(*_): return SimpleNamespace(predict=lambda points: (points['a'], VARIANCE))\n"
        "def choose(match, count, seed): return match.nroy.sample(count, seed)\n"
        "def simulate(runs): return runs['a']\n"
    )
    (tmp_path / "study.toml").write_text(
        "waves = 2\nruns_per_wave = 10\ninputs.a = [0, 1]\ntargets.y = { value = 0.5, sd = 0.01 }\n"
        "simulator.function = 'methods.py:simulate'\ntruth = 'methods.py:simulate'\n"
        "branches.own = { emulator = 'methods.py:fit', design = 'methods.py:choose' }\n"
    )

    def hide_the_files(*_):
        for file in tmp_path.glob("*.py"):
            file.unlink()

    waves = hm.run_study(
        tmp_path / "study.toml", tmp_path / "out", address=cluster.address, progress=hide_the_files
    ).waves
    assert list(waves["nroy"]) == pytest.approx([6 * 0.0101**0.5] * 2, rel=0.1)


@pytest.mark.long
def test_a_run_too_large_for_every_node_waits_for_one_and_says_so(cluster, toy):
    with (toy.folder / "log").open("w") as log:
        command = [sys.executable, "-m", "hmstudy", "run", toy.change(more="cpus = 3", waves=1).path, "--no-report"]
        study = subprocess.Popen([*command, "--out", toy.out, "--address", cluster.address], stderr=log)
    try:
        said = "Waiting for a larger node to join the cluster: each run asks for 3 CPUs"
        wait_for(lambda: said in (toy.folder / "log").read_text())
        cluster.add_node(num_cpus=3, object_store_memory=200_000_000)
        assert study.wait(120) == 0
    finally:
        study.kill()
    assert hm.load(toy.out).complete
