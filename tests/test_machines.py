"""Shared machines, read-only installations, and disks that behave differently."""

import errno
import fcntl
import os
import stat
import time
from pathlib import Path

import numba
import numpy as np
import openpyxl
import pandas as pd
import pytest
from numba.core import caching

import hmstudy as hm
from hmstudy import machine
from hmstudy.compiling import cached
from hmstudy.machine import allowed_cpus
from hmstudy.store import lock
from hmstudy.store.folder import Folder
from hmstudy.workers import InProcess


def doubled(values):
    return values[0] * 2


def test_two_processes_that_fill_a_cold_cache_keep_their_types_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    arrays = [np.array([1.5]), np.array([3], np.int32)]
    with monkeypatch.context() as racing:
        racing.setattr(caching.IndexDataCacheFile, "_load_index", lambda self: {})  # Neither sees the other's entry.
        for array in arrays:
            cached(numba.njit(doubled))(array)
    later = cached(numba.njit(doubled))
    assert [later(array) for array in arrays] == [3, 6]
    assert sum(later.stats.cache_hits.values()) == 2


def test_code_compiles_where_no_folder_can_be_written(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr(os, "makedirs", refuse)
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(doubled, cache=True)
    assert cached(numba.njit(doubled))(np.ones(1)) == 2


def test_only_the_cpus_that_were_given_are_used(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert allowed_cpus() == 8
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert allowed_cpus() == 4


def test_a_file_is_synced_while_open_to_write_and_then_its_folder(tmp_path, monkeypatch):
    synced = []

    def note(file):
        descriptor = file if isinstance(file, int) else file.fileno()
        writable = bool(fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_RDWR)
        synced.append((stat.S_ISDIR(os.fstat(descriptor).st_mode), writable, Path(tmp_path, "name").exists()))

    monkeypatch.setattr(os, "fsync", note)
    Folder(tmp_path).write("name", b"contents")
    assert synced == [(False, True, False), (True, False, True)]


@pytest.mark.parametrize(
    ("variables", "group", "files", "megabytes"),
    [
        ({"SLURM_MEM_PER_NODE": "900"}, "0::/", {}, 900),
        ({"SLURM_MEM_PER_CPU": "300", "SLURM_CPUS_ON_NODE": "1"}, "0::/", {}, 300),
        ({"SLURM_MEM_PER_NODE": "0"}, "0::/job/step", {"job/memory.max": 2**29, "job/step/memory.max": "max"}, 512),
        ({}, "3:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 2**28}, 256),
    ],
)
def test_only_the_memory_that_was_given_is_counted(tmp_path, monkeypatch, variables, group, files, megabytes):
    for name, value in (files | {"own": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(value))
    monkeypatch.setattr(machine, "CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(os, "environ", variables)
    assert machine.allowed_memory() == megabytes << 20


def test_a_wave_that_would_not_fit_in_memory_is_refused_before_any_run(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    problem = hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(0, 1)}, lambda runs: pytest.fail("a run was made"))
    with pytest.raises(hm.InputError, match=r"12,000 points need about .* GB of memory, .* GB to spare"):
        hm.history_match(problem, 1, 12_000)


def test_many_emulators_that_would_not_fit_together_are_refused_and_their_runs_kept(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    runs = pd.DataFrame(np.random.default_rng(0).random((3000, 31)), columns=["a", *(f"y{n}" for n in range(30))])
    match = hm.HistoryMatch(hm.Problem({"a": hm.Input(0, 1)}, dict.fromkeys(runs.columns[1:], hm.Target(0, 1))))
    with pytest.raises(hm.InputError, match=r"30 emulator\(s\) of runs at 3,000 points"):
        match.add(runs)
    assert len(match.runs) == 3000


@pytest.mark.parametrize("quick", [3, 10, 40])
def test_slow_runs_after_quick_ones_are_spread_over_the_workers(monkeypatch, quick):
    clock, tasks = [0.0], []
    monkeypatch.setattr("hmstudy.simulators.batching.perf_counter", lambda: clock[0])

    def simulate(runs):
        slow = np.count_nonzero(np.arange(len(made), len(made) + len(runs)) >= quick)
        made.extend(runs["a"])
        clock[0] += 60.0 * slow
        tasks[-1] += slow
        return {"y": runs["a"]}

    class Counting(InProcess):
        def stream(self, function, items, cpus=1):
            for item in items:
                tasks.append(0)
                yield list(function(item))

    made = []
    hm.history_match(hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(0, 1)}, simulate), 1, 100, workers=Counting())
    assert sum(tasks) == 100 - quick
    assert max(tasks) <= quick + 1


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_without_flock_a_dead_writer_does_not_block_and_a_live_one_does(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.05)
    monkeypatch.setattr(lock, "LEASE_SECONDS", 0.6)
    folder = Folder(tmp_path)
    folder.write(lock.LOCK, b"4321\nanother-node\n")
    folder.write(lock.LEASE, f"a-writer-that-died {time.time()}".encode())
    with lock.writing(folder):
        assert lock.has_writer(folder)
        with monkeypatch.context() as another_process, pytest.raises(hm.HmstudyError, match="another hmstudy"):
            another_process.setattr(lock, "_held", set())
            lock.writing(folder).__enter__()
    assert not lock.has_writer(folder)


def workbook(path, **cells):
    book = openpyxl.Workbook(iso_dates=True)
    for row in (["a", "y", "made"], [1, 2, None], [3, 4, None]):
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.active["XFD9999"].number_format = "0.0"  # Formatting alone is no stray cell.
    book.save(path)
    return path


@pytest.mark.parametrize("place", ["XFD1048576", "XFD5000", "Z1048576"])
def test_a_stray_cell_far_out_in_a_workbook_is_refused_by_name(tmp_path, place):
    with pytest.raises(hm.InputError, match=rf"runs.xlsx: sheet1 .* as far as {place}"):
        hm.read_table(workbook(tmp_path / "runs.xlsx", **{place: "x"}), ["a", "y"])


@pytest.mark.parametrize("value", [-1e300, -7e5, -1, 0, 60, 2958466, 1e8, 1e15, 1e300])
@pytest.mark.parametrize("style", ["yyyy-mm-dd", "[h]:mm:ss"])
def test_an_impossible_date_in_an_unused_column_is_passed_over_or_named(tmp_path, value, style):
    book = openpyxl.load_workbook(path := workbook(tmp_path / "runs.xlsx", C2=value))
    book.active["C2"].number_format = style
    book.save(path)
    try:
        assert hm.read_table(path, ["a", "y"]).to_numpy().tolist() == [[1, 2], [3, 4]]
    except hm.InputError as error:
        assert "the sheet 'Sheet' has a cell that cannot be read" in str(error)
