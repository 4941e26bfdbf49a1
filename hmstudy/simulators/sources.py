"""Finding the user's own source files from the imports that they hold, without running them."""

import ast
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from functools import lru_cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path

from hmstudy.simulators.fingerprint import digest_of

HOMES = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]))

Import = tuple[int, tuple[str, ...]]
"""How many dots an import starts with, and the parts of its name."""


def is_installed(file: Path) -> bool:
    """Return whether a file belongs to Python, to hmstudy or to an installed package."""
    return str(file).startswith(HOMES) or "-packages" in str(file)


@lru_cache(maxsize=256)
def imports_in(source: bytes) -> tuple[Import, ...]:
    """Return every import in a Python file, those inside functions too."""
    try:
        nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Import | ast.ImportFrom)]
    except (SyntaxError, ValueError):  # Running it gives the better message.
        return ()
    return tuple(
        (getattr(node, "level", 0), tuple(filter(None, f"{getattr(node, 'module', '') or ''}.{alias.name}".split("."))))
        for node in nodes
        for alias in node.names
    )


def module_files(root: Path, parts: tuple[str, ...], suffixes: Iterable[str] = (".py",)) -> Iterator[Path]:
    """Yield the files under `root` that importing a dotted name would run."""
    for end in range(len(parts)):
        stem = root.joinpath(*parts[: end + 1])
        paths = [stem / "__init__.py", *(stem.with_name(stem.name + suffix) for suffix in suffixes)]
        yield from filter(Path.is_file, paths)


def source_digests(modules: Iterable[str], package: str = "") -> dict[str, str]:
    """Digest the files of the user's modules, and of those that they import. `package` counts even if installed."""
    waiting = [(root, file) for name in modules for root, file in _files_of(tuple(name.split(".")), package)]
    digests: dict[str, str] = {}
    while waiting:
        root, file = waiting.pop()
        if (name := f"the file {file.relative_to(root).as_posix()}") in digests:
            continue
        digests[name] = digest_of(source := file.read_bytes())
        for level, parts in imports_in(source) if file.suffix == ".py" else ():
            waiting += _files_of((*file.relative_to(root).parts[:-level], *parts) if level else parts, package)
    return digests


def _files_of(parts: tuple[str, ...], package: str) -> list[tuple[Path, Path]]:
    # A script also holds what drives the match, which may change freely.
    if not parts or parts[0] in ("", "__main__", "hmstudy") or parts[0] in sys.stdlib_module_names:
        return []
    try:
        spec = find_spec(parts[0])
    except (ImportError, ValueError):
        return []
    places = [] if spec is None else list(spec.submodule_search_locations or filter(None, [spec.origin]))
    roots = [Path(place).parent for place in places if parts[0] == package or not is_installed(Path(place))]
    return [(root, file) for root in roots for file in module_files(root, parts, all_suffixes())]
