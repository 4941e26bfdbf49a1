"""History matching of slow simulators. Names load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hmstudy.analysis.calibration import best_fit as best_fit
    from hmstudy.analysis.calibration import posterior as posterior
    from hmstudy.analysis.comparison import compare as compare
    from hmstudy.analysis.comparison import summarise as summarise
    from hmstudy.analysis.composition import composition as composition
    from hmstudy.analysis.line import along_line as along_line
    from hmstudy.analysis.ranges import nroy_ranges as nroy_ranges
    from hmstudy.analysis.redraws import design_sensitivity as design_sensitivity
    from hmstudy.analysis.redraws import redrawn_waves as redrawn_waves
    from hmstudy.analysis.sensitivity import main_effects as main_effects
    from hmstudy.analysis.sensitivity import sobol as sobol
    from hmstudy.analysis.sensitivity import sobol_pairs as sobol_pairs
    from hmstudy.analysis.targets import ruled_out_by_target as ruled_out_by_target
    from hmstudy.analysis.targets import target_conflicts as target_conflicts
    from hmstudy.analysis.uncertainty import uncertainty as uncertainty
    from hmstudy.cluster.run import run_study as run_study
    from hmstudy.emulators.emulator import Emulator as Emulator
    from hmstudy.emulators.fitting import fit_emulator as fit_emulator
    from hmstudy.errors import HmstudyError as HmstudyError
    from hmstudy.errors import InputError as InputError
    from hmstudy.match import HistoryMatch as HistoryMatch
    from hmstudy.match import MatchWarning as MatchWarning
    from hmstudy.match import history_match as history_match
    from hmstudy.nroy.region import NROY as NROY
    from hmstudy.problem import Input as Input
    from hmstudy.problem import Problem as Problem
    from hmstudy.problem import Target as Target
    from hmstudy.report.figures import plot_comparison as plot_comparison
    from hmstudy.report.figures import plot_composition as plot_composition
    from hmstudy.report.figures import plot_conflicts as plot_conflicts
    from hmstudy.report.figures import plot_cost as plot_cost
    from hmstudy.report.figures import plot_failures as plot_failures
    from hmstudy.report.figures import plot_line as plot_line
    from hmstudy.report.figures import plot_main_effects as plot_main_effects
    from hmstudy.report.figures import plot_observed_series as plot_observed_series
    from hmstudy.report.figures import plot_pairs as plot_pairs
    from hmstudy.report.figures import plot_posterior as plot_posterior
    from hmstudy.report.figures import plot_ranges as plot_ranges
    from hmstudy.report.figures import plot_redraws as plot_redraws
    from hmstudy.report.figures import plot_replicates as plot_replicates
    from hmstudy.report.figures import plot_ruled_out as plot_ruled_out
    from hmstudy.report.figures import plot_runs as plot_runs
    from hmstudy.report.figures import plot_sizes as plot_sizes
    from hmstudy.report.figures import plot_sobol as plot_sobol
    from hmstudy.report.figures import plot_sobol_pairs as plot_sobol_pairs
    from hmstudy.report.figures import plot_sweep as plot_sweep
    from hmstudy.report.figures import plot_true_space as plot_true_space
    from hmstudy.report.figures import plot_uncertainty as plot_uncertainty
    from hmstudy.report.figures import plot_validation as plot_validation
    from hmstudy.report.page import write_report as write_report
    from hmstudy.simulators.builtin import builtin_problem as builtin_problem
    from hmstudy.simulators.command import Command as Command
    from hmstudy.simulators.database import Database as Database
    from hmstudy.simulators.function import Function as Function
    from hmstudy.store.results import Results as Results
    from hmstudy.store.results import load as load
    from hmstudy.tables import read_table as read_table

_HOMES = {
    "Command": "simulators.command",
    "Database": "simulators.database",
    "Emulator": "emulators.emulator",
    "Function": "simulators.function",
    "HistoryMatch": "match",
    "HmstudyError": "errors",
    "Input": "problem",
    "InputError": "errors",
    "MatchWarning": "match",
    "NROY": "nroy.region",
    "Problem": "problem",
    "Results": "store.results",
    "Target": "problem",
    "along_line": "analysis.line",
    "best_fit": "analysis.calibration",
    "builtin_problem": "simulators.builtin",
    "compare": "analysis.comparison",
    "composition": "analysis.composition",
    "design_sensitivity": "analysis.redraws",
    "fit_emulator": "emulators.fitting",
    "history_match": "match",
    "load": "store.results",
    "main_effects": "analysis.sensitivity",
    "nroy_ranges": "analysis.ranges",
    "plot_comparison": "report.figures",
    "plot_composition": "report.figures",
    "plot_conflicts": "report.figures",
    "plot_cost": "report.figures",
    "plot_failures": "report.figures",
    "plot_line": "report.figures",
    "plot_main_effects": "report.figures",
    "plot_observed_series": "report.figures",
    "plot_pairs": "report.figures",
    "plot_posterior": "report.figures",
    "plot_ranges": "report.figures",
    "plot_redraws": "report.figures",
    "plot_replicates": "report.figures",
    "plot_ruled_out": "report.figures",
    "plot_runs": "report.figures",
    "plot_sizes": "report.figures",
    "plot_sobol": "report.figures",
    "plot_sobol_pairs": "report.figures",
    "plot_sweep": "report.figures",
    "plot_true_space": "report.figures",
    "plot_uncertainty": "report.figures",
    "plot_validation": "report.figures",
    "posterior": "analysis.calibration",
    "read_table": "tables",
    "redrawn_waves": "analysis.redraws",
    "ruled_out_by_target": "analysis.targets",
    "run_study": "cluster.run",
    "sobol": "analysis.sensitivity",
    "sobol_pairs": "analysis.sensitivity",
    "summarise": "analysis.comparison",
    "target_conflicts": "analysis.targets",
    "uncertainty": "analysis.uncertainty",
    "write_report": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hmstudy' has no attribute {name!r}")
    return getattr(import_module(f"hmstudy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
