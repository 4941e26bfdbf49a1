"""Bytes to text, for tables and study files alike."""

from pathlib import Path
from typing import TextIO

import chardet

SAMPLE_BYTES = 10**6
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        found = chardet.detect(file.read(SAMPLE_BYTES), max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)["encoding"]
    return path.open(encoding="utf-8" if found in ("ascii", None) else found, errors="replace")
