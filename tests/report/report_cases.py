"""Small matches and studies to report on, each made once."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import loguniform

import hmstudy as hm

SCRIPT, LESS, TEX, CO2, FIELD = "</script><b>x", "a<b & c", "$x$", "CO₂ (µatm)", "%{y} &amp; <br>"
QUICK = {"seed": 1, "survivors": 200}


def _awkward_model(points):
    first, second = points[SCRIPT], np.log10(points[LESS])
    outputs = pd.DataFrame({CO2: 400 + 30 * first + points[TEX], FIELD: first**2 + second, "2100": first * second})
    return outputs.mask(first > 0.8)


@cache
def awkward_match():
    """With names that could be read as markup, every kind of input and target, a forecast, and failed runs."""
    inputs = {SCRIPT: hm.Input(-1, 1), LESS: hm.Input(1e-5, 0.1, "log"), TEX: hm.Input(1, 6, integer=True)}
    targets = {CO2: hm.Target.between(408, np.inf, sd=0.5), FIELD: hm.Target(-2, 0.1, from_wave=2)}
    problem = hm.Problem(inputs | {"held": hm.Input(2, 2)}, targets, _awkward_model, forecasts=["2100"])
    with warnings.catch_warnings(action="ignore"):
        return hm.history_match(problem, waves=2, runs_per_wave=30, **QUICK)


@cache
def one_input(observed=0.5, strategy="adaptive"):
    problem = hm.Problem({"x": hm.Input(0, 1)}, {"y": hm.Target(observed, 0.01)}, lambda points: {"y": points.x})
    with warnings.catch_warnings(action="ignore"):
        return hm.history_match(problem, waves=2, runs_per_wave=12, strategy=strategy, **QUICK)


def run(folder, text):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(f"survivors = 100\n{text}", encoding="utf-8")
    return hm.run_study(folder / "study.toml", out=folder / "out", cpus=0)


PAPER = """
problems = ["f1", "borehole"]
branches = ["regression", "gp1", "adaptive"]
waves = 4
runs_per_wave = 40
replicates = 2
[redraw]
branches = ["gp1"]
waves = [4]
draws = 2
"""
SWEEP = """
problems = ["ishigami"]
branches = ["regression", "gp1"]
replicates = 2
[sweep]
waves = [1]
runs_per_wave = [20, 30]
design = ["random", "lhs", "sobol"]
"""
RESERVOIR = """
problems = ["ic_fault_like"]
branches = ["regression", "gp1"]
waves = 1
runs_per_wave = 25
nth = 2
[targets]
oil_24 = { value = 568, sd = 25 }
oil_36 = { value = 386, sd = 25 }
injection_36 = { value = 917, sd = 25 }
[database]
runs = 80
"""


@cache
def field_match():
    """A series with a gap and a learned discrepancy, a map with a mask, and a series that is only forecast."""
    days, east, north = np.linspace(0, 30, 60), np.linspace(0, 3, 24), np.linspace(50, 52, 16)

    def simulate(points):
        a, b = points[["a", "b"]].to_numpy().T[..., None]
        plume = a[..., None] * np.exp(-((east - 1 - b[..., None]) ** 2) - (north[:, None] - 51) ** 2)
        return {CO2: 4 * a * np.sin(days / (4 + b)), LESS: plume, "later": a * np.exp(-b * days[:10] / 5)}

    true, rng = simulate(pd.DataFrame({"a": [0.6], "b": [0.4]})), np.random.default_rng(0)
    curve = np.where(days < 24, true[CO2][0] + days / 50 + 0.2 * rng.standard_normal(60), np.nan)
    image = np.ma.masked_where(east + north[:, None] > 54, true[LESS][0] + 0.15 * rng.standard_normal((16, 24)))
    targets = {
        CO2: hm.Field(curve, at={SCRIPT: days}, sd=0.2, discrepancy_sd=loguniform(0.05, 2), discrepancy_length=20),
        LESS: hm.Field(image, at={"north": north, TEX: east}, sd=0.15),
    }
    problem = hm.Problem({"a": hm.Input(0, 1), "b": hm.Input(0, 1)}, targets, simulate, forecasts=["later"])
    return hm.history_match(problem, 2, 24, 1, survivors=300)
