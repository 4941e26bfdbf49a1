"""Taking a folder over for writing, without ever overwriting results unasked."""

from hmstudy.errors import InputError
from hmstudy.store.databases import parts_of
from hmstudy.store.folder import Folder
from hmstudy.store.journal import JOURNAL
from hmstudy.store.manifest import MANIFEST, STUDY_COPY, Manifest, refusal
from hmstudy.store.records import TABLES
from hmstudy.store.tables import PENDING, Tables, file_of

DATABASE = "database.parquet"
REPORT = "report.html"
# `waves` goes first, so that a clearing that is cut short leaves no wave that looks whole.
FILES = (*map(file_of, reversed(TABLES)), DATABASE, REPORT, STUDY_COPY)
SUBFOLDERS = (PENDING, JOURNAL, parts_of(DATABASE))


def stored_manifest(folder: Folder, overwrite: bool = False) -> Manifest | None:
    """What the folder holds, after clearing it if that is asked for. The caller holds the lock."""
    if not folder.exists(MANIFEST):
        if taken := [name for name in (*FILES, *SUBFOLDERS) if folder.exists(name)]:
            raise InputError(
                f"{folder} is not a results folder, and results would overwrite its {', '.join(taken)}. "
                "Choose another folder."
            )
        return None
    if not overwrite:
        return Manifest.read(folder)
    for name in SUBFOLDERS:
        folder.subfolder(name).remove()
    for name in (*FILES, MANIFEST):
        folder.delete(name)
    return None


def holds_work(folder: Folder, manifest: Manifest) -> bool:
    """False after a first try that came to nothing, so that mending the study file needs no overwriting."""
    kept = (DATABASE, parts_of(DATABASE), JOURNAL)
    tables = Tables(folder, manifest)
    return any(map(folder.exists, kept)) or tables.incomplete or any(match.waves for match in tables.reached().values())


def adopt(folder: Folder, stored: Manifest | None, wanted: Manifest) -> Manifest:
    """Make `wanted` the folder's plan, unless it conflicts with what is stored."""
    if stored and (changes := stored.conflicts(wanted)):
        raise refusal(folder, changes)
    manifest = stored.extended(wanted) if stored else wanted
    if manifest != stored:
        manifest.write(folder)
    return manifest
