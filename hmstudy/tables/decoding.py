"""Bytes to text, for tables and study files alike."""

from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

SAMPLE_BYTES = 1 << 16
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        sample = b"".join(file.readlines(SAMPLE_BYTES))
    guess = from_bytes(sample, cp_isolation=ENCODINGS, threshold=1).best()
    return path.open(encoding=guess.encoding.replace("utf_8", "utf_8_sig") if guess else "utf_8", errors="replace")
