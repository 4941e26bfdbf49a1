"""Runs of a design, straight from a simulator."""

from hmstudy.seeds import Seed
from hmstudy.simulators.running import make_runs
from hmstudy.simulators.runs import no_runs


def simulate(problem, design, record=lambda runs: None, **options):
    return make_runs(problem, design, Seed(1), no_runs(), record, **options)
