"""A folder on any PyArrow file system, whose files appear whole or not at all."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
from pyarrow import fs

from hmstudy.errors import DamagedError, HmstudyError, InputError

Location = str | os.PathLike[str]
OBJECT_STORES = ("s3", "gcs", "abfs")


def default_out(name: str) -> Path:
    return Path("reports") / name


class Folder:
    def __init__(self, location: Location) -> None:
        text = os.fspath(location)
        if "://" in text:
            # Messages leave out the keys and options that a URI may hold.
            self._shown = re.sub(r"(?<=://)[^?]*@|\?.*", "", text).rstrip("/")
        else:
            self._shown = text = str(Path(text).expanduser().resolve())
        if text.startswith("s3://") and "allow_delayed_open" not in text:  # A small file then takes one request.
            text += f"{'&' if '?' in text else '?'}allow_delayed_open=true"
        try:
            self.files, root = fs.FileSystem.from_uri(text)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot open {self}: {str(error).replace(text, self._shown)}") from None
        self.root: str = root.rstrip("/")

    @classmethod
    def of(cls, location: "Location | Folder") -> "Folder":
        return location if isinstance(location, Folder) else cls(location)

    def __str__(self) -> str:
        return self._shown

    @property
    def local(self) -> Path | None:
        return Path(self.root) if isinstance(self.files, fs.LocalFileSystem) else None

    def subfolder(self, name: str) -> "Folder":
        below = copy(self)
        below.root, below._shown = self._path(name), self.locate(name)
        return below

    def locate(self, name: str) -> str:
        return f"{self}/{name}"

    def _path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def exists(self, name: str) -> bool:
        return bool(self.files.get_file_info(self._path(name)).type != fs.FileType.NotFound)

    def names(self) -> list[str]:
        """Return the names of the finished files, in order."""
        found = self.files.get_file_info(fs.FileSelector(self.root, allow_not_found=True))
        return sorted(info.base_name for info in found if info.is_file and not info.base_name.startswith("."))

    def create(self) -> None:
        if self.files.type_name not in OBJECT_STORES:  # Those have no folders, only names with slashes.
            with self.explaining_failure():
                self.files.create_dir(self.root)

    @contextmanager
    def reading(self, name: str) -> Iterator[Any]:
        """Open a file. Whatever goes wrong in decoding it is blamed on the file, by name."""
        try:
            with self.files.open_input_file(self._path(name)) as file:
                yield file
        except (FileNotFoundError, HmstudyError):
            raise
        except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
            raise DamagedError(f"{self.locate(name)} is damaged or cannot be read: {error}") from None

    def read(self, name: str) -> bytes:
        with self.reading(name) as file:
            return bytes(file.read())

    def writing(self, name: str) -> AbstractContextManager[Any]:
        """Open a stream that takes the place of `name` once all of it is written."""
        return self._uploading(name) if self.files.type_name in OBJECT_STORES else self._renaming(name)

    @contextmanager
    def _uploading(self, name: str) -> Iterator[Any]:
        """Write to a local file first, because Arrow would publish an upload that an error had cut short."""
        with self.explaining_failure(), TemporaryDirectory(prefix="hmstudy-") as scratch:
            with pa.OSFile(whole := str(Path(scratch, "whole")), "wb") as stream:
                yield stream
            fs.copy_files(whole, self._path(name), destination_filesystem=self.files, use_threads=False)

    @contextmanager
    def _renaming(self, name: str) -> Iterator[Any]:
        unfinished = self._path(f".{name}.part")
        try:
            with self.explaining_failure():
                with self.files.open_output_stream(unfinished, compression=None) as stream:
                    yield stream
                if self.local:
                    # A power cut could otherwise keep the name and lose the contents. Windows syncs only a writer.
                    with Path(unfinished).open("r+b") as written:
                        os.fsync(written)
                self.files.move(unfinished, self._path(name))
                self.sync_names()
        except BaseException:
            with suppress(OSError):
                self.files.delete_file(unfinished)
            raise

    def sync_names(self) -> None:
        """Make the names of new files survive a power cut. Windows and some network disks cannot sync a folder."""
        if self.local:
            with suppress(OSError):
                descriptor = os.open(self.root, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def write(self, name: str, contents: bytes) -> None:
        with self.writing(name) as stream:
            stream.write(contents)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.files.delete_file(self._path(name))

    def remove(self) -> None:
        """Delete the folder and all that is in it."""
        with suppress(FileNotFoundError):
            self.files.delete_dir(self.root)

    @contextmanager
    def explaining_failure(self) -> Iterator[None]:
        """Turn a failure to write, such as a full disk, into a message for the user."""
        try:
            yield
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise HmstudyError(
                f"could not write to {self}: {cause}. "
                "What was stored before is intact; mend the cause and give the same command again."
            ) from None
