import pytest
from toy_study import assert_same

import hmstudy as hm


def interrupt(toy, after):
    toy.tell("interrupt", after)
    with pytest.raises(KeyboardInterrupt):
        toy.run()
    toy.tell("interrupt", None)


@pytest.mark.parametrize("after", [10, 30, 70])
def test_runs_of_an_unfinished_wave_are_kept(toy, twin, after):
    keys = {"branches": ["regression", "gp1", "gp2", "adaptive"]}
    interrupt(toy.change(**keys), after)
    assert not hm.load(toy.out).complete

    assert_same(toy.run(), twin.change(**keys).run())
    assert toy.calls == twin.calls
    assert [path.name for path in toy.out.iterdir() if path.is_dir()] == ["record"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"value": 0.6}, "targets.y.value was 0.5 and is now 0.6"),
        ({"cutoff": 2.5}, "cutoff was not set and is now 2.5"),
        ({"name": "other"}, "problems was"),
    ],
)
def test_a_change_that_would_mix_results_is_refused_by_name(toy, change, named):
    toy.change(waves=1).run()
    before = {path: path.read_bytes() for path in toy.out.rglob("*.*")}
    with pytest.raises(hm.InputError, match=named):
        toy.change(**change).run()
    assert {path: path.read_bytes() for path in toy.out.rglob("*.*")} == before

    (toy.out / "notes.txt").write_text("mine")
    assert toy.run(overwrite=True).study_text == toy.path.read_text()
    assert (toy.out / "notes.txt").exists()


def test_an_edited_simulator_must_be_vouched_for(toy):
    toy.change(waves=1).run()
    with (toy.folder / "model.py").open("a") as model:
        model.write("# tidied\n")
    with pytest.raises(hm.InputError, match=r"simulator of 'toy' has changed.*--same-simulator"):
        toy.change(waves=2).run()
    assert len(toy.run(same_simulator=True).waves) == 2
    assert len(toy.change(waves=3).run().waves) == 3


def test_asking_for_less_deletes_nothing(toy):
    before = toy.change(replicates=2, branches=["regression", "gp1"]).run().waves
    after = toy.change(replicates=1, waves=1, branches=["gp1"]).run()
    assert after.waves.equals(before)
    assert (after.planned, after.finished) == (1, 1)


def test_a_folder_of_other_files_is_not_written_over(toy):
    (toy.folder / "runs.parquet").write_text("mine")
    for overwrite in (False, True):
        with pytest.raises(hm.InputError, match=r"would overwrite its runs\.parquet"):
            toy.run(out=toy.folder, overwrite=overwrite)
    assert (toy.folder / "runs.parquet").read_text() == "mine"


@pytest.mark.parametrize("wave", [1, 2])
def test_a_failed_replicate_is_recorded_and_can_be_rerun_alone(toy, twin, wave):
    keys = {"replicates": 3, "branches": ["regression", "gp2"]}
    undisturbed = twin.change(**keys).run()
    doomed = undisturbed.table("runs", replicate=[2, 3], wave=wave)["run_seed"]
    toy.change(**keys).tell("fail", " ".join(map(str, doomed)))
    with pytest.warns(UserWarning, match="4 of 6 matches failed"):
        results = toy.run()
    assert results.failures[["replicate", "wave"]].drop_duplicates().to_numpy().tolist() == [[2, wave], [3, wave]]
    assert results.failures["cause"].str.contains("no licence").all()
    assert results.finished == 2

    assert toy.run(replicates=1).failures.empty

    toy.tell("fail", None)
    with pytest.warns(UserWarning, match="2 of 6"):
        assert set(toy.run(only=[2]).failures["replicate"]) == {3}
    assert_same(toy.run(), undisturbed)
    assert toy.calls == twin.calls


def test_a_first_try_that_came_to_nothing_does_not_bind_the_folder(toy):
    toy.path.write_text(toy.path.read_text().replace("y = {", "misspelt = {"))
    with pytest.raises(hm.HmstudyError, match="returned no 'misspelt'"):
        toy.run()
    assert toy.change().run().complete
