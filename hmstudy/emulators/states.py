"""The making of a built-in emulator of a single number from its stored state."""

from typing import Any

from hmstudy.emulators.adaptive.average import Average
from hmstudy.emulators.adaptive.two_modes import TwoModes
from hmstudy.emulators.gp.process import GaussianProcess
from hmstudy.emulators.linked.model import Linked
from hmstudy.problem import Array

KIND_WITH_KEY: dict[str, Any] = {"members": Average, "upper": TwoModes, "parts": Linked, "kernel": GaussianProcess}


def emulator_from_state(meta: dict[str, Any], arrays: dict[str, Array]) -> Any:
    return next(kind for key, kind in KIND_WITH_KEY.items() if key in meta).from_state(meta, arrays)
