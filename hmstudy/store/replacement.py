"""Overwriting a results folder. New results are made in a subfolder, and take the old ones' place once they exist."""

from itertools import count, takewhile
from shutil import copyfileobj

from hmstudy.store.folder import Folder
from hmstudy.store.layout import FILES, MANIFEST, RECORD, REPLACED_BY, REPLACEMENT, SUBFOLDERS, log_files

DONE = "done"


def replacements(folder: Folder) -> list[str]:
    """Name the subfolders in which new results were begun, oldest first, and then one that is free."""
    begun = list(takewhile(folder.exists, (f"{REPLACEMENT}{number}" for number in count(1))))
    return [*begun, f"{REPLACEMENT}{len(begun) + 1}"]


def _chosen(folder: Folder) -> str | None:
    return folder.read(REPLACED_BY).decode() if folder.exists(REPLACED_BY) else None


def current(folder: Folder) -> Folder:
    """Return where a folder's results are to be read: in a subfolder, while those are being moved up."""
    return folder if (name := _chosen(folder)) in (None, DONE) else folder.subfolder(str(name))


def replace_by(folder: Folder, name: str) -> None:
    """Make the results in a subfolder the folder's own. The first write decides it. The caller holds the lock."""
    folder.write(REPLACED_BY, name.encode())
    finish_replacing(folder)


def finish_replacing(folder: Folder) -> None:
    """Carry out a replacement that has been decided, if there is one. This can be cut short and done again."""
    if (name := _chosen(folder)) is None:
        return
    if name != DONE:
        new, record = folder.subfolder(name), folder.subfolder(RECORD)
        for file in log_files(record):
            record.delete(file)
        for subfolder in SUBFOLDERS:
            folder.subfolder(subfolder).remove()
        for file in (*FILES, MANIFEST):
            folder.delete(file)
        for subfolder in (RECORD, *SUBFOLDERS):
            _copy(new.subfolder(subfolder), folder.subfolder(subfolder))
        _copy(new, folder)
        folder.write(REPLACED_BY, DONE.encode())
    for begun in reversed(replacements(folder)):
        folder.subfolder(begun).remove()
    folder.delete(REPLACED_BY)


def _copy(source: Folder, target: Folder) -> None:
    for name in source.names():
        target.create()
        with source.reading(name) as file, target.writing(name) as stream:
            copyfileobj(file, stream, 1 << 22)
