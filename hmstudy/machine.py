"""The CPUs and the memory that this process was given, which on a shared machine are less than the machine has."""

import math
import os
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def allowed_cpus() -> int:
    """Return the number of CPUs that the machine, `taskset` and Slurm all allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    if allocated := os.environ.get("SLURM_CPUS_ON_NODE"):
        limits.append(int(allocated))
    return max(1, min(limits))


def allowed_memory() -> int:
    """Return the bytes of memory that the machine, any container and Slurm all allow."""
    on_node, per_cpu = (int(os.environ.get(f"SLURM_MEM_PER_{unit}") or 0) << 20 for unit in ("NODE", "CPU"))
    limits = [psutil.virtual_memory().total, on_node, per_cpu * allowed_cpus(), *_cgroup_limits()]
    return min(limit for limit in limits if limit > 0)  # To Slurm, 0 means all of it.


def spare_memory() -> int:
    """Return how many more bytes this process may take, under `allowed_memory` and any `ulimit -v`."""
    used, limit = (process := psutil.Process()).memory_info(), -1
    if hasattr(psutil, "RLIMIT_AS"):
        limit = process.rlimit(psutil.RLIMIT_AS)[0]
    return int(min(allowed_memory() - used.rss, limit - used.vms if limit > 0 else math.inf))


def _cgroup_limits() -> list[int]:
    """Return the memory limits of this process's control group and of those above it, in version 1 or 2."""
    limits = []
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            own, name = Path(group.lstrip("/")), "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # No limit is written as "max".
                    limits.append(int((CGROUPS / controllers / folder / name).read_text()))
    return limits
