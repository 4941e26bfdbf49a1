"""What is calibrated: the inputs, the targets, and the one conversion between users' units and the cube."""

from hmstudy.problem.approximations import APPROXIMATION, Approximation
from hmstudy.problem.checks import MAX_OUTPUTS, MAX_RUNS, Array, require_count, require_positive
from hmstudy.problem.columns import find_column, name_key, numeric_columns
from hmstudy.problem.fields import Field
from hmstudy.problem.inputs import Input
from hmstudy.problem.outputs import Output
from hmstudy.problem.problem import GIVEN, RESERVED_NAMES, Problem
from hmstudy.problem.scale import Limits, Prediction, Scale
from hmstudy.problem.space import Space
from hmstudy.problem.targets import Target

__all__ = [
    "APPROXIMATION",
    "GIVEN",
    "MAX_OUTPUTS",
    "MAX_RUNS",
    "RESERVED_NAMES",
    "Approximation",
    "Array",
    "Field",
    "Input",
    "Limits",
    "Output",
    "Prediction",
    "Problem",
    "Scale",
    "Space",
    "Target",
    "find_column",
    "name_key",
    "numeric_columns",
    "require_count",
    "require_positive",
]
