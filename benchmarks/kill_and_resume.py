"""Kill a study's driver with SIGKILL at random moments, resuming each time, and check that nothing suffers.

python benchmarks/kill_and_resume.py [--kills 20] [--seed 0]
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

import hmstudy as hm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from toy_study import Toy, assert_same, wait_for

RUNS_PER_REPLICATE = 60


def stored_runs(toy: Toy) -> set[int]:
    """Each stored run's seed. Every file is read on the way, so an unreadable one raises."""
    tables = [pd.read_parquet(file) for file in toy.out.rglob("*.parquet")]
    if (toy.out / "manifest.json").exists():
        tables += [hm.load(toy.out).runs, hm.load(toy.out).record]
    return {seed for table in tables for seed in table.get("run_seed", ())}


def runs_made(toy: Toy, since: int) -> set[int]:
    return {int(seed) for seed, *_ in toy.log[since:]}


def run_until_killed(toy: Toy, rng: random.Random) -> None:
    """One kill in five falls in start-up; the others a little after a random number of new runs."""
    enough = len(toy.log) + rng.randint(1, RUNS_PER_REPLICATE)
    driver = toy.start("--cpus", "2")
    if rng.random() < 0.2:
        time.sleep(rng.uniform(0.2, 4))
    else:
        wait_for(lambda: len(toy.log) >= enough or driver.poll() is not None)
        time.sleep(rng.uniform(0, 0.05))
    assert driver.poll() is None, f"the study ended before it could be killed: {driver.stderr.read()}"
    driver.kill()
    driver.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    # Branches that part ways reuse run seeds. These share waves but never part, so a seed names one run.
    keys = {
        "replicates": options.kills + 2,
        "branches": ["adaptive"],
        "batch_size": 3,
        "more": "[sweep]\nwaves = [2, 3]",
    }
    with tempfile.TemporaryDirectory() as folder:
        toy, twin = (Toy(Path(folder, name), **keys) for name in ("killed", "undisturbed"))
        toy.tell("pause", 0.005)
        for kill in range(1, options.kills + 2):
            stored, logged = stored_runs(toy), len(toy.log)
            if kill <= options.kills:
                run_until_killed(toy, rng)
            else:
                assert toy.start("--cpus", "2").wait() == 0
            assert not stored & runs_made(toy, logged), "a stored run was made again"
            assert stored <= stored_runs(toy), "a stored run was lost"
            print(f"start {kill}: {len(stored_runs(toy))} runs stored", flush=True)
        assert_same(hm.load(toy.out), twin.run())
        print(f"The same results after {options.kills} kills; {len(toy.log) - len(twin.log)} runs were in flight.")


if __name__ == "__main__":
    main()
