import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from toy_study import assert_same

import hmstudy as hm
from hmstudy.files.frames import from_frame
from hmstudy.store import lock, tables
from hmstudy.store.folder import Folder
from hmstudy.store.layout import TABLES
from hmstudy.store.manifest import Arm, Manifest
from hmstudy.store.tables import Tables, WaveId
from hmstudy.store.wave_tables import pack

PROBLEM = hm.Problem(
    {"a<b & c": hm.Input(0, 1), "n": hm.Input(1, 9, integer=True), "fixed": hm.Input(2, 2)},
    {"CO₂ (µatm)": hm.Target(2, sd=0.1), "w": hm.Target.between(0.2, math.inf)},
    lambda x: {"CO₂ (µatm)": np.exp(x["a<b & c"]) * x["n"] ** 0.5, "w": x["a<b & c"].where(x["n"] != 4)},
)


def matched(strategy="adaptive", waves=2, runs=30):
    return hm.history_match(PROBLEM, waves, runs, seed=3, strategy=strategy, survivors=50).history


def save_history(folder, history, **options):
    hm.HistoryMatch.of(history).save(folder, **options)


@pytest.mark.parametrize("strategy", ["adaptive", "gp2"])
def test_a_stored_match_comes_back_exactly(tmp_path, strategy):
    history = matched(strategy)
    save_history(tmp_path, history)
    back = hm.load(tmp_path).history()

    assert (back.problem.inputs, back.problem.targets) == (PROBLEM.inputs, PROBLEM.targets)
    assert (back.settings, back.seed) == (history.settings, history.seed)
    for old, new in zip(history.waves, back.waves, strict=True):
        for field, value in vars(old).items():
            if isinstance(value, pd.DataFrame):
                pd.testing.assert_frame_equal(getattr(new, field), value, check_exact=True)
            elif field != "emulators":
                assert getattr(new, field) == value
    points = history.runs
    assert np.array_equal(back.nroy.implausibility(points), history.nroy.implausibility(points))
    json.loads((tmp_path / "manifest.json").read_text(), parse_constant=pytest.fail)


def test_a_stored_match_is_only_continued_unless_asked_otherwise(tmp_path):
    history = matched()
    save_history(tmp_path, history.until(1))
    save_history(tmp_path, history)
    with pytest.raises(hm.InputError, match="it has 2 waves"):
        save_history(tmp_path, history.until(1))
    with pytest.raises(hm.InputError, match="wave 1 has other runs"):
        save_history(tmp_path, matched(runs=31))
    with pytest.raises(hm.InputError, match="strategy was adaptive and is now gp1"):
        hm.HistoryMatch(PROBLEM, 3, "gp1", survivors=50, folder=tmp_path)
    save_history(tmp_path, history.until(1), overwrite=True)
    assert set(pd.read_parquet(tmp_path / "runs.parquet")["wave"]) == {1}


def test_pandas_reads_every_table_unaided(tmp_path):
    path = tmp_path / "two.toml"
    path.write_text('problems = ["f1", "borehole"]\nbranches = ["regression"]\nwaves = 1\nruns_per_wave = 50')
    results = hm.run_study(path, tmp_path / "out", cpus=0)
    for name in TABLES:
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out" / f"{name}.parquet"), results.table(name))
    borehole = results.table("samples", problem="borehole")
    assert list(borehole.columns[5:]) == [
        c for c in results.samples.columns[5:] if c not in results.problems["f1"].inputs
    ]
    assert borehole.notna().all(axis=None)
    assert (tmp_path / "out" / "study.toml").read_text() == path.read_text()
    assert results.provenance["versions"]["numpy"] == np.__version__


@pytest.mark.parametrize("seed", range(3))
def test_readers_see_the_last_record_of_each_wave_however_compaction_is_cut_short(tmp_path, monkeypatch, seed):
    rng, folder, expected = np.random.default_rng(seed), Folder(tmp_path), {}
    arms = tuple(Arm(problem="p", branch=branch, waves=2, settings={}) for branch in ("z", "a"))
    manifest = Manifest(name="n", seed=0, problems={}, arms=arms, versions={})
    delete = Folder.delete

    def dying(folder, name):
        if rng.random() < 0.2:
            raise KeyboardInterrupt
        delete(folder, name)

    def steps(reader):
        return reader.read("runs").to_pydict().get("step", [])

    def in_order():
        return [expected[slot] for slot in sorted(expected, key=lambda slot: (slot.arm, slot.replicate, slot.wave))]

    monkeypatch.setattr(Folder, "delete", dying)
    for step in range(40):
        writer, early_reader = Tables(folder, manifest), Tables(folder, manifest)
        slot = WaveId(int(rng.integers(1, 3)), int(rng.integers(2)), int(rng.integers(1, 3)))
        if rng.random() < 0.25:
            try:
                writer.compact()
            except KeyboardInterrupt:
                continue
            assert steps(early_reader) == in_order()
        elif step % 5 == 4:
            writer.undo(slot)
            expected.pop(slot, None)
        else:
            writer.put(slot, "wave", pack({"runs": from_frame(pd.DataFrame({"step": [step], f"x{step % 3}": 0.5}))}))
            expected[slot] = step
        assert steps(Tables(folder, manifest)) == in_order()


def test_compaction_during_a_run_changes_nothing(toy, twin, monkeypatch):
    undisturbed = twin.change(replicates=3, branches=["regression", "gp2"]).run()
    monkeypatch.setattr(tables, "LEAST_TO_COMPACT", 2)
    assert_same(toy.change(replicates=3, branches=["regression", "gp2"]).run(), undisturbed)


def test_a_newer_format_is_refused_by_name_and_left_alone(toy):
    toy.change(waves=1).run()
    (toy.out / "manifest.json").write_text('{"format_version": 3}')
    for attempt in (lambda: hm.load(toy.out), toy.run):
        with pytest.raises(hm.HmstudyError, match="format version 3, which is newer"):
            attempt()


@pytest.mark.parametrize("table", ["samples", "waves"])
def test_a_damaged_table_is_named_and_can_be_made_again_from_the_runs(toy, twin, table):
    toy.change(branches=["regression", "gp1"]).run()
    file = toy.out / f"{table}.parquet"
    contents = bytearray(file.read_bytes())
    # One bit of a stored number, which only a checksum can find; or the file's footer.
    number = pd.read_parquet(file)["implausibility"].to_numpy()[50].tobytes() if table == "samples" else b"PAR1"
    contents[contents.rindex(number)] ^= 1
    file.write_bytes(contents)
    with pytest.warns(hm.MatchWarning, match=rf"{table}\.parquet was missing or damaged"):
        assert hm.load(toy.out).table(table)["wave"].nunique() == 2
    assert_same(toy.change(waves=3).run(), twin.change(**toy.keys).run())
    assert toy.calls == twin.calls


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_disk_is_named_and_spoils_nothing(toy, twin):
    before = toy.change(waves=1).run().samples
    (toy.out / ".samples.parquet.part").symlink_to("/dev/full")
    with pytest.raises(hm.HmstudyError, match=r"could not write to \S+out: No space left"):
        toy.change(waves=2).run()
    assert pd.read_parquet(toy.out / "samples.parquet").equals(before)
    assert_same(toy.run(), twin.run())
    assert toy.calls == twin.calls


def test_choosing_rows_by_a_mistyped_column_is_refused(toy):
    with pytest.raises(hm.InputError, match="no column 'brnach'"):
        toy.run().table("waves", brnach="gp1")


def test_a_second_writer_is_refused(toy):
    with lock.writing(Folder(toy.out)):
        second = toy.start("--cpus", "0")
        assert "another hmstudy is writing" in second.communicate()[1]
    assert second.returncode == 1
    assert not toy.log
