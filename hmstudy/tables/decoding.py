"""Bytes to text, for tables and study files alike."""

import math
from pathlib import Path
from typing import TextIO

from charset_normalizer import from_bytes

SAMPLE_BYTES = 1 << 16
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
"""In order of preference: the library's own ranking takes short UTF-8 text with one symbol in it for cp1252."""


def open_text(path: Path) -> TextIO:
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES)
        while not sample[-1:].isascii() and (more := file.read(4)):  # not in the middle of a character
            sample += more
    fits = from_bytes(sample, cp_isolation=ENCODINGS, threshold=math.inf)
    encoding = min((name for fit in fits for name in fit.could_be_from_charset), key=ENCODINGS.index)
    return path.open(encoding=encoding.replace("utf_8", "utf_8_sig"), errors="replace")
