"""Subset simulation against balls of known volume in 10 dimensions: python -m benchmarks.tiny_spaces [SEEDS]"""

import sys
from pathlib import Path

import numpy as np
from scipy.stats import kstest

from hmstudy.seeds import Seed

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from balls import Balls

seeds = [Seed(number) for number in range(100, 100 + int(sys.argv[1] if sys.argv[1:] else 40))]
one, two = Balls(10, [1e-11], [0.2]), Balls(10, [0.75e-8, 0.25e-8], [-0.4, 0.5])

surveys = [one.nroy.survey(1000, seed) for seed in seeds]
ratios = [survey.volume.value / 1e-11 for survey in surveys]
covered = sum(survey.volume.low < 1e-11 < survey.volume.high for survey in surveys)
uniform = sum(kstest(one.distances(survey.cube)[:, 0] ** 10, "uniform").pvalue > 0.05 for survey in surveys)
print(f"A ball of 1e-11, {len(seeds)} seeds: {min(ratios):.2f} to {max(ratios):.2f} times its volume")
print(f"  and {np.mean(ratios):.3f} times on average")
print(f"  the interval covers it in {covered}, and the radii pass a Kolmogorov-Smirnov test at 5% in {uniform}")
shares = [two.distances(two.nroy.sample(1000, seed)).argmin(axis=1).mean() for seed in seeds[:10]]
print(f"Balls of 3:1 and 1e-8 in all, 10 seeds: the smaller gets {min(shares):.0%} to {max(shares):.0%} of the points")
