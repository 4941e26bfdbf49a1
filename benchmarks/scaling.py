"""How a study scales with CPUs, nodes and replicates.

python benchmarks/scaling.py [cpus] [busy] [replicates] [--quick]

Each measurement has a process of its own. Start-up is set aside: Ray and its workers are warmed by a small study
first, and the clock starts at the first finished simulator run.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import hmstudy as hm
from hmstudy.cluster.runtime import connected

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from local_cluster import local_cluster
from toy_study import Toy

REPLICATED = 'problems = ["f1", "borehole"]\nbranches = ["regression", "gp1", "gp2", "gp3", "gp4", "adaptive"]\n'
NODES, CPUS_PER_NODE, SLEEP_SECONDS = 4, 8, 1.0


def timed(study: Path, out: Path, **options: Any) -> dict[str, float]:
    started: list[tuple[float, float]] = []

    def start_clock(what: str, done: int, total: int | None) -> None:
        if what == "simulator runs" and not started:
            started.append((time.perf_counter(), time.process_time()))

    results = hm.run_study(study, out, overwrite=True, progress=start_clock, **options)
    [(wall, cpu)] = started
    measured = {"seconds": time.perf_counter() - wall, "driver_seconds": time.process_time() - cpu}
    measured["megabytes"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    assert results.complete
    return measured | {"waves": len(results.waves)}


def replicated_study(folder: Path, cpus: int, replicates: int) -> dict[str, float]:
    (study := folder / "replicated.toml").write_text(REPLICATED)
    with connected(cpus) if cpus else nullcontext():
        timed(study, folder / "out", cpus=cpus, replicates=1)
        return timed(study, folder / "out", cpus=cpus, replicates=replicates)


def sleeping_study(folder: Path, replicates: int) -> float:
    toy = Toy(folder / "sleeping", runs_per_wave=40, batch_size=1)
    toy.tell("pause", SLEEP_SECONDS)
    with local_cluster(NODES, CPUS_PER_NODE) as cluster, connected(address=cluster.address):
        timed(toy.path, toy.out, replicates=4)
        before = len(toy.log)
        # The clock starts when the first run has slept already.
        seconds = timed(toy.path, toy.out, replicates=replicates)["seconds"] + SLEEP_SECONDS
    return (len(toy.log) - before) * SLEEP_SECONDS / (seconds * NODES * CPUS_PER_NODE)


def small_study(folder: Path, replicates: int) -> dict[str, float]:
    toy = Toy(folder / "small", batch_size=20)
    with connected(2):
        timed(toy.path, toy.out, replicates=4)
        measured = timed(toy.path, toy.out, replicates=replicates)
    started = time.perf_counter()
    assert len(hm.load(toy.out).waves) == 2 * replicates
    loaded = time.perf_counter()
    subprocess.run([sys.executable, "-m", "hmstudy", "status", toy.out], check=True, capture_output=True)
    return measured | {"load": loaded - started, "status": time.perf_counter() - loaded}


def alone(measure: Any, *arguments: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(measure, Path(folder), *arguments).result()


def _without_ray(processes: int, replicates: int) -> float:
    """Return the seconds of the same study, made whole by each of so many processes at once."""
    with ThreadPoolExecutor(processes) as pool:
        return max(
            each["seconds"] for each in pool.map(lambda _: alone(replicated_study, 0, replicates), range(processes))
        )


def cpus(quick: bool) -> None:
    none, one, two = (alone(replicated_study, count, 1 if quick else 6) for count in (0, 1, 2))
    print(f"in-process {none['seconds']:.1f} s, 1 CPU {one['seconds']:.1f} s, 2 CPUs {two['seconds']:.1f} s")
    print(f"  2 CPUs are {one['seconds'] / two['seconds']:.2f} times as fast as 1 (target: at least 1.8)")
    print(f"  Ray adds {one['seconds'] / none['seconds'] - 1:.1%} on one CPU (target: at most 10%)")
    ceiling = 2 * none["seconds"] / _without_ray(2, 1 if quick else 6)
    print(f"  two separate processes, with no Ray, get through {ceiling:.2f} times as much as one")
    print(f"  the driver works for {two['driver_seconds'] / two['seconds'] / 2:.2%} of a CPU for each CPU in use")


def busy(quick: bool) -> None:
    share = alone(sleeping_study, 8 if quick else 48)
    print(f"{NODES * CPUS_PER_NODE} logical CPUs on {NODES} nodes are {share:.1%} busy (target: at least 85%)")


def replicates(quick: bool) -> None:
    counts = (10, 100) if quick else (100, 1000)
    few, many = (alone(small_study, count) for count in counts)
    for count, run in zip(counts, (few, many), strict=True):
        print(
            f"{count} replicates: {run['seconds']:.1f} s, driver {run['megabytes']:.0f} MB and "
            f"{1000 * run['driver_seconds'] / run['waves']:.1f} ms a wave; "
            f"loading {run['load']:.2f} s, status {run['status']:.2f} s"
        )
    print(f"  {many['seconds'] / few['seconds']:.1f} times the time (target: at most 11)")
    print(f"  {many['megabytes'] / few['megabytes']:.2f} times the driver's memory (target: at most 1.3)")


if __name__ == "__main__":
    benchmarks = {benchmark.__name__: benchmark for benchmark in (cpus, busy, replicates)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(benchmarks), help=", ".join(benchmarks))
    parser.add_argument("--quick", action="store_true", help="a short form, to see that it runs")
    options = parser.parse_args()
    for name in options.names:
        benchmarks[name](options.quick)
