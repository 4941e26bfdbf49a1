"""A user's function, found by name and made ready to run in another process."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from hmstudy.errors import InputError
from hmstudy.simulators.bundle import Bundle
from hmstudy.simulators.code_digests import function_digests
from hmstudy.simulators.sources import is_installed


class Shipped(ABC):
    """A function in a form that can be sent to a worker."""

    @abstractmethod
    def load(self) -> Callable[..., Any]: ...

    def as_given(self) -> Callable[..., Any]:
        """Return the user's own object where that is at hand. A copy of it may have been changed by being used."""
        return self.load()

    def fingerprint(self) -> dict[str, str]:
        return function_digests(self.as_given())


@dataclass(frozen=True)
class LiveFunction(Shipped):
    """A function that was handed over as it is."""

    function: Callable[..., Any]

    def load(self) -> Callable[..., Any]:
        return self.function


@dataclass(frozen=True)
class FileFunction(Shipped):
    """A function in a file, which travels with the files that it needs."""

    bundle: Bundle
    file: str
    name: str

    def load(self) -> Callable[..., Any]:
        return _function_in(_executed(self.bundle, self.file), self.name, self.file)

    def fingerprint(self) -> dict[str, str]:
        return self.bundle.fingerprint() | {"the simulator": self.name.rpartition(".")[2]}


_executing: set[Bundle] = set()
_loaded: dict[tuple[Bundle, str], ModuleType] = {}


def _executed(bundle: Bundle, file: str) -> ModuleType:
    """Import a file, once in each process, unless other versions of its files have been imported since."""
    if (bundle, file) not in _loaded:
        contents = dict(bundle.files)
        for other in [key for key in _loaded if any(contents.get(name, old) != old for name, old in key[0].files)]:
            del _loaded[other]
        _loaded[bundle, file] = _execute(bundle, file)
    return _loaded[bundle, file]


def _execute(bundle: Bundle, file: str) -> ModuleType:
    """Run a file as a module. Other modules that have the names of the bundle's are put out first."""
    if bundle in _executing:
        raise InputError(f'importing {file} starts the study again; put that line under if __name__ == "__main__":')
    folder = bundle.folder()
    for name, _ in bundle.files:
        if name.endswith(".py") and name != file:
            sys.modules.pop(_module_name(name), None)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    invalidate_caches()
    spec = spec_from_file_location(f"{_module_name(file)}_{bundle.digest[:8]}", folder / file)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    _executing.add(bundle)
    try:
        exec(compile(dict(bundle.files)[file], folder / file, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} cannot be imported: {type(error).__name__}: {error}") from error
    finally:
        _executing.remove(bundle)
    return module


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace(".", "_").replace("/", ".")


@dataclass(frozen=True)
class PickledFunction(Shipped):
    """A function of a notebook or a module. The pickle goes to workers, never to disk."""

    name: str
    pickled: bytes = field(repr=False)
    original: Callable[..., Any] | None = field(repr=False, compare=False)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "PickledFunction":
        name = getattr(function, "__qualname__", type(function).__qualname__)
        return cls(name, pickled_whole(function, name), function)

    def load(self) -> Callable[..., Any]:
        return _unpickled(self.pickled)

    def as_given(self) -> Callable[..., Any]:
        return self.load() if self.original is None else self.original

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"original": None}


_unpickled = cache(cloudpickle.loads)


def pickled_whole(value: Any, name: str) -> bytes:
    """Pickle something together with the user's code that it needs. Raises InputError if that cannot be done."""
    local = _uninstalled_modules()
    for module in local:
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise InputError(f"{name} cannot be sent to workers ({error}); put it in a file of its own") from error
    finally:
        for module in local:
            cloudpickle.unregister_pickle_by_value(module)


def shipped(code: Any, folder: Path) -> Shipped:
    """Return a user's code in a form that can be sent, from the code itself or from text that `find_function` takes."""
    if isinstance(code, Shipped) and not isinstance(code, LiveFunction):
        return code
    return (
        find_function(code, folder)
        if isinstance(code, str)
        else PickledFunction.of(code.function if isinstance(code, LiveFunction) else code)
    )


def _uninstalled_modules() -> list[ModuleType]:
    """Return the loaded modules that a worker with the same packages would still lack."""
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := vars(module).get("__file__") if isinstance(module, ModuleType) else None, str)
        and module.__name__ == name
        and not is_installed(Path(file))
    ]


def find_function(reference: str, folder: Path, files: Iterable[Path] = ()) -> Shipped:
    """Find `model.py:name` from `folder`, or `package.module:name`. A notebook's module is `__main__`."""
    place, _, name = (part.strip() for part in reference.rpartition(":"))
    if not place or not name:
        raise InputError(f'{reference!r} must name a file or module and a function, such as "model.py:simulate"')
    is_file = place.endswith(".py")
    path = (folder / (place if is_file else place.replace(".", "/") + ".py")).absolute()
    if path.is_file():
        origin = folder.absolute() if path.resolve().is_relative_to(folder.resolve()) and not is_file else path.parent
        if outside := [file for file in files if not file.is_relative_to(origin)]:
            raise InputError(f"{outside[0]} must be in or under {origin}, the function's folder")
        return FileFunction(Bundle.of(origin, [path, *files]), path.relative_to(origin).as_posix(), name)
    if is_file:
        raise InputError(f"there is no file {path}; the path starts from the study file's folder")
    try:
        module = import_module(place)
    except Exception as error:
        raise InputError(f"{place} cannot be imported: {type(error).__name__}: {error}") from error
    return PickledFunction.of(_function_in(module, name, place))


def _function_in(module: ModuleType, name: str, place: str) -> Callable[..., Any]:
    function: Any = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not (callable(function) or hasattr(function, "fit")):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        close = get_close_matches(name, known, n=5, cutoff=0)
        raise InputError(f"{place} has no function {name!r}" + f"; it has {', '.join(close)}" * bool(close))
    return function
