"""A parser of TOML as people type it. It mends only lines that are rejected, and only where they have one meaning."""

import re
from typing import Any

import tomli

from hmstudy.errors import InputError

LOOKALIKES = str.maketrans("“”„‘’−–＝\xa0\u202f\u3000", '"""\'\'--=   ', "\u200b\ufeff")
QUOTED_OR_COMMENT = r"""("[^"]*"|'[^']*'|#.*)"""
VALUE_START = r"([=\[,]\s*[-+]?)"
BARE_WORD = r"((?:=\s*\[|[=,])\s*)(?!(?:true|false|inf|nan)\b)([^\W\d][\w./:\\-]*)(?=\s*(?:[,}\]]|$))"
OUTSIDE_QUOTES = (
    (r"^\s*```.*", ""),
    (VALUE_START + r"\.(?=\d)", r"\g<1>0."),
    (VALUE_START + r"(\d+)\.(?!\d)", r"\1\2.0"),
    (VALUE_START + r"(\d+(?:\.\d+)?)[dD](?=[-+]?\d)", r"\1\2e"),
    (r"(?i)(?<==)\s*[-+]?(true|false|inf(inity)?)\b", lambda word: word[0].lower().removesuffix("inity")),
    (r"(^\s*|[{,]\s*)(?![A-Za-z0-9_.-]+\s*=)([^\s=\[{,][^={,]*?)(\s*=)", r'\1"\2"\3'),  # a name with spaces or accents
    (r";\s*$", " "),
    (BARE_WORD, r"\1'\2'"),
)
HINTS = (
    (r"=\s*(#.*)?$", "The value is missing"),
    (r"=\s*-?\d+,\d", "Write decimals with a point, and no thousands separators"),
    (r"^\s*[\w\"]+\s*:|\{\s*[\w\"]+\s*:", "Write key = value, not key: value"),
    (r"\[\s*[A-Za-z].*,", "Text needs quotes round it"),
)


def parse_toml(text: str) -> dict[str, Any]:
    typed = text.split("\n")
    lines = list(typed)
    while True:
        try:
            return tomli.loads("\n".join(lines) + "\n")
        except tomli.TOMLDecodeError as error:
            at = min(error.lineno, len(lines)) - 1
            if lines[at] != typed[at] or (mended := _mend(typed[at])) == typed[at]:
                raise InputError(f"line {at + 1}, {typed[at].strip()[:100]!r}: {_cause(error, typed[at])}") from None
            lines[at] = mended


def _mend(line: str) -> str:
    parts = re.split(QUOTED_OR_COMMENT, line.translate(LOOKALIKES))
    for index, part in enumerate(parts):
        if index % 2:  # a Windows path in double quotes
            parts[index] = re.sub(r"\\+", r"\\\\", part) if part[0] == '"' else part
        else:
            for pattern, replacement in OUTSIDE_QUOTES:
                parts[index] = re.sub(pattern, replacement, parts[index])
    return "".join(parts)


def _cause(error: tomli.TOMLDecodeError, line: str) -> str:
    if "overwrite" in error.msg or "twice" in error.msg or "Duplicate" in error.msg:
        return "this is given twice; keep one"
    return next((hint for pattern, hint in HINTS if re.search(pattern, line)), f"this is not TOML ({error.msg})")
