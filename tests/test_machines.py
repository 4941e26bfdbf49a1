"""Shared machines, read-only installations, and disks that behave differently."""

import fcntl
import os
import stat
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core import caching

from hmstudy.cluster.runtime import allowed_cpus
from hmstudy.compiling import cached
from hmstudy.store.folder import Folder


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
    monkeypatch.setattr("ray._private.utils.get_num_cpus", lambda **_: 128)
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
