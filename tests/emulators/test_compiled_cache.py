import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hmstudy as hm

PROGRAM = """
import numpy as np, pandas as pd, hmstudy as hm
runs = pd.DataFrame({"a": np.linspace(0, 1, 15)}).eval("y = sin(3 * a)")
mean, _ = hm.fit_emulator({"a": hm.Input(0, 1)}, runs, "y", "gp", lengths="likelihood").predict(runs)
assert hm.__file__.startswith(str(__import__("pathlib").Path.cwd()))
assert abs(mean - runs["y"]).max() < 1e-3
"""


@pytest.mark.long
def test_a_change_to_code_that_is_compiled_into_another_file_is_not_hidden_by_the_cache(tmp_path):
    shutil.copytree(Path(hm.__file__).parent, tmp_path / "hmstudy")
    subprocess.run([sys.executable, "-c", PROGRAM], cwd=tmp_path, check=True)
    [tiles] = tmp_path.rglob("tiles.py")
    changed, count = re.subn(r"PANEL_ROWS = 6", "PANEL_ROWS = 4", tiles.read_text())
    assert count == 1
    tiles.write_text(changed)
    subprocess.run([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path, check=True)
