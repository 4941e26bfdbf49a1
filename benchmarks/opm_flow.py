"""Compare `ic_fault_like` with OPM Flow, an independent, fully implicit reservoir simulator.

    python benchmarks/opm_flow.py [--random N] [--keep DIR]

Needs `flow` and `summary` on the path (Debian: libopm-simulators-bin and libopm-common-bin). The deck gives Flow
the cells' corners and the rock, so it works out the connections across the fault for itself.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from hmstudy.problem import Array, Space
from hmstudy.simulators import reservoir as model

CASES = [
    model.TRUTH_CASE,
    {"h": 2.0, "kg": 190.0, "kp": 45.0},
    {"h": 20.0, "kg": 110.0, "kp": 10.0},
    {"h": 30.0, "kg": 150.0, "kp": 25.0},
    {"h": 45.0, "kg": 170.0, "kp": 5.0},
]
ROWS = len(model.ROW_THICKNESS)
DEPTH = 8000.0
PRODUCER_PRESSURE = 4000.0
REPORTS_PER_MONTH = 10  # Flow's steps end at reports, and short ones keep its implicit fronts sharp.


def keyword(name: str, values: Array) -> str:
    return "\n".join([name, *(f"{value:.10g}" for value in np.ravel(values)), "/"])


def grid_section(h: float, kg: float, kp: float) -> str:
    pillars = [
        (x, y, DEPTH, x, y, DEPTH + 200)
        for y in (0, model.WIDTH)
        for x in (model.LENGTH / model.COLUMNS) * np.arange(model.COLUMNS + 1)
    ]
    surfaces = DEPTH + np.cumsum([0, *model.ROW_THICKNESS])
    # Corners run over a row's top and bottom, then front and back, then each cell's left and right.
    throw = np.tile(np.repeat([0, h], model.COLUMNS), 2)
    corners = np.add.outer(np.repeat(surfaces, 2)[1:-1], throw)
    permeability = np.repeat(np.where(model.ROW_IS_GOOD, kg, kp), model.COLUMNS)
    arrays = {
        "COORD": np.array(pillars),
        "ZCORN": corners,
        "PORO": np.repeat(model.ROW_POROSITY, model.COLUMNS),
        "PERMX": permeability,
        "PERMY": permeability,
        "PERMZ": permeability * model.VERTICAL_TO_HORIZONTAL,
    }
    return "\n".join(keyword(name, values) for name, values in arrays.items())


def relative_permeabilities() -> str:
    share = np.linspace(0, 1, 101)
    water = model.CONNATE_WATER + share * (1 - model.CONNATE_WATER - model.RESIDUAL_OIL)
    return keyword("SWOF", np.column_stack([water, share**2, (1 - share) ** 2, 0 * share]))


def completions(kg: float, kp: float) -> str:
    """Each well holds a whole end face at its pressure, half a cell from the cell's centre."""
    area = model.WIDTH * model.ROW_THICKNESS
    factors = model.DARCY * np.where(model.ROW_IS_GOOD, kg, kp) * area / ((model.LENGTH / model.COLUMNS) / 2)
    return "\n".join(
        f"{well} {column} 1 {row} {row} OPEN 1* {factor:.10g} 0.5 /"
        for well, column in (("INJ", 1), ("PROD", model.COLUMNS))
        for row, factor in enumerate(factors, 1)
    )


def deck(h: float, kg: float, kp: float) -> str:
    """Both fluids have one density, so gravity moves nothing, and are all but incompressible."""
    return f"""RUNSPEC
DIMENS
{model.COLUMNS} 1 {ROWS} /
OIL
WATER
FIELD
START
1 JAN 2000 /
WELLDIMS
2 {ROWS} 1 2 /
TABDIMS
1 1 101 /
UNIFOUT
GRID
{grid_section(h, kg, kp)}
PROPS
{relative_permeabilities()}
PVTW
{PRODUCER_PRESSURE} 1 1e-8 {model.WATER_VISCOSITY} 0 /
PVCDO
{PRODUCER_PRESSURE} 1 1e-8 {model.OIL_VISCOSITY} 0 /
ROCK
{PRODUCER_PRESSURE} 1e-8 /
DENSITY
62.4 62.4 0.06 /
SOLUTION
PRESSURE
{model.COLUMNS * ROWS}*{PRODUCER_PRESSURE + model.DRAWDOWN / 2} /
SWAT
{model.COLUMNS * ROWS}*{model.CONNATE_WATER} /
SUMMARY
FOPR
FWIR
FWCT
SCHEDULE
WELSPECS
INJ G 1 1 {DEPTH} WATER /
PROD G {model.COLUMNS} 1 {DEPTH} OIL /
/
COMPDAT
{completions(kg, kp)}
/
WCONINJE
INJ WATER OPEN BHP 2* {PRODUCER_PRESSURE + model.DRAWDOWN} /
/
WCONPROD
PROD OPEN BHP 5* {PRODUCER_PRESSURE} /
/
TSTEP
{len(model.MONTHS) * REPORTS_PER_MONTH}*{model.DAYS_PER_MONTH / REPORTS_PER_MONTH} /
END
"""


def run_flow(case: dict[str, float], folder: Path) -> pd.Series:
    """Flow's three monthly series, under the names that `simulate` uses."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "FAULT.DATA").write_text(deck(**case))
    with (folder / "flow.log").open("w") as log:
        subprocess.run(["flow", "FAULT.DATA", "--threads-per-process=1"], cwd=folder, stdout=log, check=True)
    table = subprocess.check_output(["summary", "-r", "FAULT", "FOPR", "FWIR", "FWCT"], cwd=folder, text=True)
    reports = np.loadtxt(table.strip().splitlines()[1:])
    monthly = reports[REPORTS_PER_MONTH - 1 :: REPORTS_PER_MONTH]
    return pd.Series(monthly.T.ravel(), model.OUTPUTS)


def compare(case: dict[str, float], folder: Path) -> pd.DataFrame:
    ours, theirs = model.simulate(pd.DataFrame([case])).iloc[0], run_flow(case, folder)
    table = pd.DataFrame({**case, "ours": ours, "flow": theirs}).loc[list(model.STATISTICS)]
    return table.assign(percent=100 * (table["ours"] / table["flow"] - 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the decks, Flow's logs and its results here")
    parser.add_argument("--random", type=int, default=15, metavar="N", help="random inputs to add to the five fixed")
    options = parser.parse_args()
    space = Space(model.INPUTS)
    cases = CASES + space.from_cube(space.uniform(options.random, np.random.default_rng(0))).to_dict("records")
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        table = pd.concat([compare(case, root / f"case{number}") for number, case in enumerate(cases, 1)])
    print(table.round(1).to_string())
    sizes = table["percent"].abs().groupby(level=0, sort=False)
    print("\nSize of the differences, in percent")
    print(sizes.agg(median="median", largest="max", over_5=lambda size: (size > 5).sum()).round(1).to_string())


if __name__ == "__main__":
    main()
