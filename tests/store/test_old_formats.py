"""Folders written by earlier versions open, predict the same, and can be carried on."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import hmstudy as hm
from hmstudy.store.manifest import FORMAT_VERSION


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def folder(request, tmp_path):
    return shutil.copytree(Path(__file__).parent / "formats" / str(request.param), tmp_path / "results")


def test_its_tables_open_and_its_emulators_give_the_same_implausibility(folder):
    results, expected = hm.load(folder), pd.read_csv(folder / "expected_implausibility.csv")
    assert results.complete
    assert (len(results.waves), len(results.runs), len(results.samples)) == (4, 160, 80)
    for branch in ("gp2", "adaptive"):
        implausibility = results.history(branch=branch).nroy.implausibility(expected)
        assert implausibility == pytest.approx(expected[branch].to_numpy(), rel=1e-5)


def test_it_can_be_extended(folder, tmp_path):
    (study := tmp_path / "more.toml").write_text(hm.load(folder).study_text.replace("waves = 2", "waves = 3"))
    assert len(hm.run_study(study, folder, cpus=0).waves) == 6
