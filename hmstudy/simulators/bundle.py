"""A user's files, packed for workers that cannot see the user's disk."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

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
