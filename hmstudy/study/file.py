"""The reading of a study file."""

from os import PathLike
from pathlib import Path
from typing import Any
from unicodedata import normalize

from hmstudy.errors import InputError
from hmstudy.files.decoding import open_text
from hmstudy.study.definition import Study
from hmstudy.study.forgiving_toml import parse_toml
from hmstudy.study.keys import naming
from hmstudy.study.schema import SimulatorKeys, StudyKeys

MAX_BYTES = 10**6
TABLES_OF_NAMES = ("inputs", "targets", "declared", "simulator", "priors", "candidates", "earlier")


def load_study(path: str | PathLike[str], *, simulator: bool = True) -> Study:
    """Read a study file. With `simulator=False` its function or command, which may be elsewhere, is not opened."""
    path = Path(path)
    with naming(str(path)):
        if not path.is_file():
            raise InputError("there is no such study file; `hmstudy init` writes one to start from")
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"this is past the limit of {MAX_BYTES / 1e6:g} MB for a study file")
        with open_text(path) as file:
            return parse_study(file.read(), path.absolute().parent, path.stem, simulator=simulator)


def parse_study(text: str, folder: Path, default_name: str = "study", *, simulator: bool = True) -> Study:
    typed = parse_toml(normalize("NFC", text))
    _refuse_stray_keys(typed)
    return Study.of_keys(typed, text, folder, default_name, simulator)


def _refuse_stray_keys(typed: dict[str, Any]) -> None:
    """Name a top-level key that was added at the end of the file, where TOML puts it in the last table."""
    for table, entries in typed.items():
        if table.lower() in TABLES_OF_NAMES and isinstance(entries, dict):
            for key, value in entries.items():
                is_range = isinstance(value, dict) or (
                    table.lower() == "inputs" and isinstance(value, list) and key != "constraints"
                )
                if key in StudyKeys.model_fields and key not in SimulatorKeys.model_fields and not is_range:
                    raise InputError(f"{key} is under [{table}]; move it to the top of the file, above every table")
