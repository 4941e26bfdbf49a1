"""History matching of slow simulators. Names load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hmstudy.emulators.emulator import Emulator as Emulator
    from hmstudy.emulators.fitting import fit_emulator as fit_emulator
    from hmstudy.errors import HmstudyError as HmstudyError
    from hmstudy.errors import InputError as InputError
    from hmstudy.nroy.region import NROY as NROY
    from hmstudy.problem import Input as Input
    from hmstudy.problem import Problem as Problem
    from hmstudy.problem import Target as Target
    from hmstudy.simulators.builtin import builtin_problem as builtin_problem

_HOMES = {
    "Emulator": "emulators.emulator",
    "HmstudyError": "errors",
    "Input": "problem",
    "InputError": "errors",
    "NROY": "nroy.region",
    "Problem": "problem",
    "Target": "problem",
    "builtin_problem": "simulators.builtin",
    "fit_emulator": "emulators.fitting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hmstudy' has no attribute {name!r}")
    return getattr(import_module(f"hmstudy.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
