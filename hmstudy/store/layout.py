"""The names of the files in a results folder."""

from hmstudy.store.folder import Folder

RECORD, LOG_SUFFIX = "record", ".arrows"
MANIFEST, STUDY_COPY, DATABASE, REPORT = "manifest.json", "study.toml", "database.parquet", "report.html"
PENDING = "pending"
TABLES = ("runs", "samples", "diagnostics", "validation", "timings", "emulators", "redraws", "stops", "waves")
REPLACEMENT, REPLACED_BY = "replacement-", ".replaced-by"
FORMAT_1_JOURNAL, FORMAT_1_UNFINISHED = "journal", "unfinished-wave.parquet"


def file_of(table: str) -> str:
    return f"{table}.parquet"


def parts_of(name: str) -> str:
    """Name the folder beside a database that holds its runs while it is being built."""
    return f"{name}.parts"


FILES = (*map(file_of, TABLES), DATABASE, REPORT, STUDY_COPY, FORMAT_1_UNFINISHED)
SUBFOLDERS = (PENDING, FORMAT_1_JOURNAL, parts_of(DATABASE))


def log_files(folder: Folder) -> list[str]:
    return [name for name in folder.names() if name.endswith(LOG_SUFFIX)]


def holds_results(folder: Folder) -> bool:
    return folder.exists(MANIFEST) or bool(log_files(folder.subfolder(RECORD)))
