"""Digests of a live Python function, and of the user's code and values that it reaches. They hold across processes."""

import dis
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.util import resolve_name
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.simulators.fingerprint import digest_of
from hmstudy.simulators.sources import is_installed, source_digests

PLAIN = (type(None), bool, int, float, complex, str, bytes, range, PurePath, np.generic)
MOST_KEYS = 200


def function_digests(function: Any) -> dict[str, str]:
    """Return a digest for each of the user's functions, global values and source files that `function` depends on."""
    walk = _Walk(function)
    walk.digest(function)
    name = getattr(function, "__name__", type(function).__name__)
    return {"the simulator": name} | walk.parts | source_digests(walk.modules, walk.package)


def code_digest(code: Any, settings: Any = None) -> str:
    """Return one digest of a plug-in and its settings. Edits to the rest of its file leave it as it is."""
    if hasattr(code, "get_params") and not isinstance(code, type):
        code, settings = type(code), (settings, code.get_params())
    walk = _Walk(None)
    own = walk.digest([code, settings])
    module = getattr(getattr(code, "func", code), "__module__", "")
    parts = walk.parts | source_digests(walk.modules - {module})
    return digest_of(repr([own, sorted(parts.items())]).encode())


class _Walk:
    def __init__(self, start: Any) -> None:
        self.parts: dict[str, str] = {}
        self.modules: set[str] = set()
        self.package = str(getattr(getattr(start, "func", start), "__module__", "")).partition(".")[0]
        """The simulator's own package, which is the user's even if it is installed."""
        self._seen: dict[int, Any] = {}

    def _is_users(self, module: str | None) -> bool:
        top, file = (module or "").partition(".")[0], getattr(sys.modules.get(module or ""), "__file__", None)
        if top == "hmstudy" or top in sys.stdlib_module_names:
            return False
        return top == self.package or file is None or not is_installed(Path(file))

    def digest(self, value: Any) -> str:
        """Digest data by its contents. Code goes into `parts` under its own name, and other objects count by type."""
        if isinstance(value, PLAIN):
            return repr(value)
        if isinstance(value, np.ndarray) and value.dtype != object:
            return digest_of(repr(value.shape).encode() + value.tobytes())
        if id(value) in self._seen:
            return "seen"
        self._seen[id(value)] = value  # Holding it keeps its id from being used again.
        digest = digest_of(repr(self._contents(value)).encode())
        if isinstance(value, list | tuple | Mapping | set | frozenset | pd.DataFrame | pd.Series):
            del self._seen[id(value)]  # Whether equal data is one object or two is chance.
        return digest

    def _contents(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [self.digest(item) for item in value.items()]
        if isinstance(value, list | tuple | np.ndarray):
            return [self.digest(item) for item in (value.flat if isinstance(value, np.ndarray) else value)]
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, value))
        if isinstance(value, pd.DataFrame | pd.Series):
            return [(str(name), self.digest(column.to_numpy())) for name, column in pd.DataFrame(value).items()]
        if isinstance(value, partial):
            self._add_value("the arguments of partial", (value.args, value.keywords))
            return self.digest(value.func)
        if isinstance(value, MethodType):
            return self.digest(value.__func__), self.digest(value.__self__)
        if isinstance(value, FunctionType | type):
            if self._is_users(value.__module__):
                self.modules.add(value.__module__ or "")
                (self._add_function if isinstance(value, FunctionType) else self._add_class)(value)
            return value.__qualname__
        if isinstance(value, ModuleType):
            self.modules.update([value.__name__] if self._is_users(value.__name__) else [])
            return value.__name__
        attributes = getattr(value, "__dict__", {})
        if isinstance(value, SimpleNamespace):
            return self.digest(attributes)
        if self._is_users(type(value).__module__):
            for name, attribute in attributes.items():
                self._add_value(f"{type(value).__name__}.{name}", attribute)
            return self.digest(type(value))
        if re.match(r"numpy(?!\.random)|scipy\.(interpolate|stats|sparse)", type(value).__module__):
            # A spline, a polynomial or a distribution is data. A random generator changes by being used.
            return type(value).__qualname__, self.digest(object.__getstate__(value))
        # Numba, NumPy and functools keep the function that they wrap under one of these names.
        wrapped = [attributes.get(name) for name in ("__wrapped__", "py_func", "pyfunc")]
        return type(value).__qualname__, self.digest([*wrapped, value.fget if isinstance(value, property) else None])

    def _add(self, name: str, digest: str) -> None:
        self.parts[name] = digest_of((self.parts.get(name, "") + digest).encode())

    def _add_value(self, name: str, value: Any) -> None:
        if isinstance(value, dict) and len(value) <= MOST_KEYS and id(value) not in self._seen:
            # Each entry is a part, as a model may write its inputs into the dict that holds its constants.
            self._seen[id(value)] = value
            for key in (key for key in value if isinstance(key, str)):
                self._add_value(f"{name}[{key!r}]", value[key])
            del self._seen[id(value)]
            value = [key if isinstance(key, str) else (key, each) for key, each in value.items()]
        self._add(f"the value of {name}", self.digest(value))

    def _add_class(self, kind: Any) -> None:
        for name, member in vars(kind).items():
            if not name.startswith(("__", "_abc")) or isinstance(member, FunctionType):
                self._add_value(f"{kind.__name__}.{name}", member)
        self.digest(kind.__bases__)

    def _add_function(self, function: Any) -> None:
        codes = list(_nested_code(function.__code__))
        constants = [[each for each in code.co_consts if not isinstance(each, CodeType)] for code in codes]
        if function.__doc__ and constants[0][:1] == [function.__doc__]:
            del constants[0][0]
        self._add(
            f"the code of {function.__name__}", self.digest([[(c.co_code, c.co_names) for c in codes], constants])
        )
        self._add_value(f"the defaults of {function.__name__}", (function.__defaults__, function.__kwdefaults__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        used = {step.argval: function.__globals__.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                used[name] = cell.cell_contents
        for name, value in used.items():
            self._add_value(name, value)
            if isinstance(value, ModuleType) and self._is_users(value.__name__):
                for attribute in sorted({name for code in codes for name in code.co_names} & vars(value).keys()):
                    self._add_value(f"{name}.{attribute}", vars(value)[attribute])
        for at, step in enumerate(steps):
            if step.opname == "IMPORT_NAME":
                with suppress(ImportError, TypeError):
                    level, members = steps[at - 2].argval, steps[at - 1].argval or ()
                    module = resolve_name("." * level + step.argval, function.__globals__.get("__package__"))
                    self.modules.update([module, *(f"{module}.{member}" for member in members)])


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)
