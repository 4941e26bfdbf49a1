"""A disk that fills up, or a Ctrl-C that arrives, at a chosen write."""

import errno
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import hmstudy as hm
from hmstudy.store.folder import Folder


@contextmanager
def full_disk(after, interrupt=False):
    """Let so many writes through, and fail all later ones half-way. With `interrupt`, only the next is cut short.

    The error that this leads to ends the block, and sets `filled`.
    """
    disk, writing, open_path = SimpleNamespace(filled=False, left=after), Folder.writing, Path.open

    def spend():
        disk.left -= 1
        if disk.left == -1 or (disk.left < 0 and not interrupt):
            disk.filled = True
            raise KeyboardInterrupt if interrupt else OSError(errno.ENOSPC, "No space left on device")

    @contextmanager
    def whole_file(folder, name):
        with writing(folder, name) as stream:
            yield stream
            spend()

    class Appending:
        def __init__(self, file):
            self.file = file

        def write(self, content):
            content = bytes(content)
            self.file.write(content[: len(content) // 2])
            spend()
            self.file.write(content[len(content) // 2 :])

        def __getattr__(self, name):
            return getattr(self.file, name)

        def __enter__(self):
            return self

        def __exit__(self, *details):
            self.file.close()

    def opening(path, mode="r", *arguments, **options):
        file = open_path(path, mode, *arguments, **options)
        return Appending(file) if mode == "xb" else file

    with patch.object(Folder, "writing", whole_file), patch.object(Path, "open", opening):
        try:
            yield disk
        except (hm.HmstudyError, KeyboardInterrupt) as error:
            if not (disk.filled and (isinstance(error, KeyboardInterrupt) or "No space left" in str(error))):
                raise
