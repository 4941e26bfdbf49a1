"""A user's code, packed so that it runs on workers that cannot see the user's disk."""

import ast
import inspect
import sys
import sysconfig
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, cached_property, lru_cache
from hashlib import sha256
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import cloudpickle

from hmstudy.errors import InputError

MAX_BUNDLE_BYTES = 10**8


@dataclass(frozen=True)
class Bundle:
    """Files by their paths under `origin`."""

    origin: Path
    files: tuple[tuple[str, bytes], ...] = field(repr=False)

    @classmethod
    def of(cls, origin: Path, paths: Iterable[Path]) -> "Bundle":
        """These files and folders, and every module under `origin` that their Python files import."""
        waiting = [file for path in paths for file in ([path] if path.is_file() else path.rglob("*")) if file.is_file()]
        if (size := sum(file.stat().st_size for file in waiting)) > MAX_BUNDLE_BYTES:
            raise InputError(
                f"the simulator's files hold {size / 1e6:,.0f} MB, past the limit of {MAX_BUNDLE_BYTES / 1e6:,.0f} MB "
                "for sending to workers. Put large files on a disk that all of them see, and use absolute paths"
            )
        files: dict[str, bytes] = {}
        while waiting:
            file = waiting.pop()
            if (name := file.relative_to(origin).as_posix()) not in files and "__pycache__" not in file.parts:
                files[name] = file.read_bytes()
                waiting += _imported_files(file, origin) if file.suffix == ".py" else ()
        return cls(origin, tuple(sorted(files.items())))

    @cached_property
    def digest(self) -> str:
        return sha256(b"".join(name.encode() + sha256(content).digest() for name, content in self.files)).hexdigest()

    def folder(self) -> Path:
        """The original folder where it is to be seen unchanged, so that files beside these are found; else a copy."""
        paths = {self.origin / name: content for name, content in self.files}
        if self.origin.is_dir() and all(path.is_file() and path.read_bytes() == data for path, data in paths.items()):
            return self.origin
        return Path(_unpacked(self).name)


@cache
def _unpacked(bundle: Bundle) -> TemporaryDirectory[str]:
    folder = TemporaryDirectory(prefix="hmstudy-")
    for name, content in bundle.files:
        path = Path(folder.name, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(0o700)
    return folder


def _imported_files(file: Path, origin: Path) -> Iterator[Path]:
    """Read from the source, so that imports inside functions count too."""
    try:
        tree = ast.parse(file.read_bytes())
    except SyntaxError:  # running it gives the better message
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
            roots = {file.parents[level - 1]} if level else {origin, file.parent}
            for alias in node.names:
                parts = [part for part in f"{package}.{alias.name}".split(".") if part]
                stems = [root.joinpath(*parts[: end + 1]) for root in roots for end in range(len(parts))]
                paths = (path for stem in stems for path in (stem.with_suffix(".py"), stem / "__init__.py"))
                yield from (path for path in paths if path.is_relative_to(origin) and path.is_file())


class Shipped(ABC):
    @abstractmethod
    def load(self) -> Callable[..., Any]: ...

    @abstractmethod
    def fingerprint(self) -> str: ...


@dataclass(frozen=True)
class FileFunction(Shipped):
    bundle: Bundle
    file: str
    name: str

    def load(self) -> Callable[..., Any]:
        return _function_in(_executed(self.bundle, self.file), self.name, self.file)

    def fingerprint(self) -> str:
        return f"{self.name}:{self.bundle.digest}"


_executing: set[Bundle] = set()


@lru_cache(maxsize=1)
def _executed(bundle: Bundle, file: str) -> ModuleType:
    """Once a process. Another study's modules of the same names, or older versions of these, are put out first."""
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
    """For a function of a notebook or a module. The pickle goes to workers, never to disk."""

    name: str
    pickled: bytes = field(repr=False)

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "PickledFunction":
        local = _uninstalled_modules()
        for module in local:
            cloudpickle.register_pickle_by_value(module)
        try:
            return cls(getattr(function, "__qualname__", type(function).__qualname__), cloudpickle.dumps(function))
        except Exception as error:
            raise InputError(
                f"the function cannot be sent to workers ({error}); put it in a file of its own"
            ) from error
        finally:
            for module in local:
                cloudpickle.unregister_pickle_by_value(module)

    def load(self) -> Callable[..., Any]:
        return _unpickled(self.pickled)

    def fingerprint(self) -> str:
        """Of the source where there is one: a pickle differs from session to session."""
        try:
            return f"{self.name}:{sha256(inspect.getsource(self.load()).encode()).hexdigest()}"
        except (OSError, TypeError):
            return self.name


_unpickled = cache(cloudpickle.loads)


def _uninstalled_modules() -> list[ModuleType]:
    """Those that a worker with the same packages would still lack."""
    installed = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))
    return [
        module
        for name, module in list(sys.modules.items())
        if isinstance(file := vars(module).get("__file__") if isinstance(module, ModuleType) else None, str)
        and module.__name__ == name
        and not (file.startswith(installed) or "-packages" in file)
    ]


def find_function(reference: str, folder: Path, files: Iterable[Path] = ()) -> Shipped:
    """From `model.py:name`, relative to `folder`, or `package.module:name`. A notebook's module is `__main__`."""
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
    if not callable(function):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        close = get_close_matches(name, known, n=5, cutoff=0)
        raise InputError(f"{place} has no function {name!r}" + f"; it has {', '.join(close)}" * bool(close))
    return function
