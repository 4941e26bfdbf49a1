"""Detection of the text encoding of tables and study files."""

from pathlib import Path
from typing import TextIO

import chardet

SAMPLE_BYTES = 10**6
ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]


def open_text(path: Path) -> TextIO:
    """Open a file as text, in the encoding that its first bytes suggest. Bytes that do not decode are replaced."""
    with path.open("rb") as file:
        found = chardet.detect(file.read(SAMPLE_BYTES), max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)["encoding"]
    return path.open(encoding="utf-8" if found in ("ascii", None) else found, errors="replace")
