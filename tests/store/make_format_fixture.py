"""Write the fixture of the current format version. Run this once for a new version; never remake an old one.

python tests/store/make_format_fixture.py
"""

import tempfile
from pathlib import Path

import numpy as np

import hmstudy as hm
from hmstudy.store.lock import LOCK
from hmstudy.store.manifest import FORMAT_VERSION

STUDY = """name = "fixture"
problems = ["ishigami"]
branches = ["gp2", "adaptive"]
waves = 2
runs_per_wave = 40
survivors = 20
"""

if __name__ == "__main__":
    out = Path(__file__).parent / "formats" / str(FORMAT_VERSION)
    with tempfile.TemporaryDirectory() as folder:
        (study := Path(folder, "study.toml")).write_text(STUDY)
        results = hm.run_study(study, out, cpus=0, overwrite=True)
    (out / LOCK).unlink(missing_ok=True)
    space = results.problems["ishigami"].space
    points = space.from_cube(space.uniform(20, np.random.default_rng(0)))
    for arm in results.arms:
        points[arm.branch] = results.history(branch=arm.branch).nroy.implausibility(points)
    points.to_csv(out / "expected_implausibility.csv", index=False)
