"""A user's files, packed for workers that cannot see the user's disk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from hmstudy.errors import InputError
from hmstudy.simulators.fingerprint import digest_of
from hmstudy.simulators.sources import imports_in, module_files, source_digests

MAX_BUNDLE_BYTES = 10**8
CODE_SUFFIXES = {".py", ".r", ".jl", ".m", ".sh", ".pl", ".rb", ".js", ".awk", ".jar", ".so", ".exe"}


@dataclass(frozen=True)
class Bundle:
    """The contents of files, by their paths under `origin`."""

    origin: Path
    files: tuple[tuple[str, bytes], ...] = field(repr=False)
    listed: tuple[Path, ...] = field(compare=False)
    """The files and folders that were asked for."""

    @classmethod
    def of(cls, origin: Path, paths: Sequence[Path]) -> "Bundle":
        """Pack these files and folders, and every module under `origin` that their Python files import."""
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
                waiting += _imported_files(file, files[name], origin) if file.suffix == ".py" else ()
        return cls(origin, tuple(sorted(files.items())), tuple(paths))

    @cached_property
    def digest(self) -> str:
        return sha256(b"".join(name.encode() + sha256(content).digest() for name, content in self.files)).hexdigest()

    def fingerprint(self) -> dict[str, str]:
        """Digest the files, and the user's modules elsewhere that they import.

        Code counts as it was packed. Data counts as it is on disk now, which shows whether the simulator writes it.
        """
        python = [content for name, content in self.files if name.endswith(".py")]
        parts = source_digests(
            {".".join(parts) for source in python for level, parts in imports_in(source) if not level}
        )
        for name, content in self.files:
            on_disk = not is_code(name, content) and (self.origin / name).is_file()
            parts |= file_part(name, (self.origin / name).read_bytes() if on_disk else content)
        for folder in filter(Path.is_dir, self.listed):
            names = sorted(
                file.relative_to(folder).as_posix() for file in folder.rglob("*") if "__pycache__" not in file.parts
            )
            parts[f"the data folder {folder.name}"] = digest_of(repr(names).encode())
        return parts

    def folder(self) -> Path:
        """Return the original folder, where it is to be seen unchanged, or else a copy of the files."""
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


def _imported_files(file: Path, source: bytes, origin: Path) -> Iterator[Path]:
    for level, parts in imports_in(source):
        for root in {file.parents[level - 1]} if level else {origin, file.parent}:
            yield from (path for path in module_files(root, parts) if path.is_relative_to(origin))


def is_code(name: str, content: bytes) -> bool:
    """Return whether a file is a program or its source, which a simulator does not write as it may write data."""
    return Path(name).suffix.lower() in CODE_SUFFIXES or content.startswith((b"#!", b"\x7fELF"))


def file_part(name: str, content: bytes) -> dict[str, str]:
    """Return a file's entry in a fingerprint."""
    return {f"the {'' if is_code(name, content) else 'data '}file {name}": digest_of(content)}
