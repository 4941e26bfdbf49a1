"""python -m benchmarks [SECTION...] times hmstudy beside its peers, on one thread, and prints Markdown tables."""

import argparse
import platform
import warnings

from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.features import features, hard
from benchmarks.interfaces import commands, library
from benchmarks.measuring import multiplications_a_second
from benchmarks.numerics import fitting, grid, growth, match, prediction, screening

SECTIONS = {
    each.__name__: each
    for each in (screening, grid, prediction, fitting, match, growth, library, commands, features, hard)
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("sections", nargs="*", help=", ".join(SECTIONS))
chosen = parser.parse_args().sections or list(SECTIONS)
if unknown := set(chosen) - set(SECTIONS):
    parser.error(f"unknown section {unknown.pop()!r}")

with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=UserWarning):
    kernels = {pool.get("architecture") for pool in threadpool_info() if pool["user_api"] == "blas"}
    print(f"{platform.machine()}, BLAS kernels {kernels}: {2e-9 * multiplications_a_second():.0f} GFLOP/s in float64")
    for section in chosen:
        SECTIONS[section]()
