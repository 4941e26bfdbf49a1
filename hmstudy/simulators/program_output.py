"""The outputs of one run, from what its program printed or wrote. Only an exact name with a plain number is taken."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from hmstudy.errors import InputError
from hmstudy.files.decoding import open_text
from hmstudy.files.numbers import MISSING, NUMBER, as_numbers_or_text
from hmstudy.files.reading import read_table
from hmstudy.problem import MAX_OUTPUTS

# A second number, or a sum, is taken in with the first, so that `1 2 3` and `1.5 x 10^3` are not cut short.
VALUE = r"""["']?[ \t]*[=:][ \t]*((?:[^\s,;|}]|,(?=\d))*(?:(?:,?[ \t]+|[ \t]+[-+*/^x×eE][ \t]*)[-+.]?\d\S*)?)"""
# What may stand before a name that is the whole of its label: nothing, a mark, or the value of another pair.
LABEL_START = re.compile(r"""(^|[,;:{|\]#>]|=\s*[^\s=]+\s|:\s*[-+]?\d\S*\s)\s*["']?\Z""")
ANY_PAIR = re.compile(
    r"""(?:^|[,;{|]|(?<=\d) )[ \t"']*([^\W\d][\w./()%-]*(?: [^\W\d][\w./()%-]*){0,4})""" + VALUE, re.M
)
NAME_AND_VALUE = r"^[ \t]*(?P<name>{0})[ \t,;]+(?P<value>\S+)[ \t]*$"
VALUE_AND_NAME = r"^[ \t]*(?P<value>[-+.\d]\S*|(?i:nan|inf))[ \t]+(?P<name>{0})[ \t]*$"
COLOURS = re.compile(r"\x1b\[[\d;]*m")
SEARCHED_FOR_OTHERS = 10**5
"""Outputs that the problem does not name are looked for in so many characters at the end of a log."""


def read_outputs(path: Path, names: Sequence[str]) -> dict[str, Any]:
    """Return the number for each of `names` that a file gives, and whatever else it names.

    The file may be JSON, `name = value` pairs, a table of one row, lines of a name and a value, or a single number.
    Raises InputError, quoting the line, if it gives none or gives one in a way that could be misread.
    """
    if not path.is_file():
        raise InputError(f"the program wrote no {path.name}")
    with open_text(path) as file:
        text = COLOURS.sub("", file.read())
    found = _from_json(text, names) or _from_pairs(text, names) or _from_table(path, names) or _from_lines(text, names)
    if (
        not found
        and len(names) == 1
        and text.strip()
        and (number := _plain_number(text.removeprefix("[1]"))) is not None
    ):
        found = {names[0]: number}
    for name in (name for name in names if name not in found):
        _refuse_near_miss(text, name, names)
    if not found:
        raise InputError(
            f"{path.name} has no number for {', '.join(names[:10])}; it ends {text.strip()[-80:]!r}. "
            f"Write JSON, lines like '{names[0]} = 1.5', or a table of one row"
        )
    return found


def _plain_number(cell: str) -> float | None:
    """Read a number that has one reading. Fortran's exponents and a decimal comma do; 1,234 does not."""
    cell = cell.strip().strip("\"')]").lower().replace("−", "-")
    if cell and cell in MISSING:
        return float("nan")
    if not re.match(r"[-+]?[1-9]\d{0,2},\d{3}(?!\d)", cell):
        cell = cell.replace(",", ".")
    cell = re.sub(r"(?<=[\d.])d(?=[-+]?\d+$)|(?<=\d)(?=[-+]\d{3}$)" if "." in cell else r"(?<=\d)d", "e", cell)
    return float(cell) if re.fullmatch(NUMBER, cell, re.ASCII) else None


def _line_of(found: re.Match[str]) -> str:
    text = found.string
    return text[text.rfind("\n", 0, found.start()) + 1 : found.end() + 200].partition("\n")[0].strip()[-200:]


def _required_number(name: str, cell: str, quoted: str) -> float:
    if (number := _plain_number(cell)) is None:
        raise InputError(f"the value of {name!r} is not one plain number: {quoted!r}")
    return number


def _from_json(text: str, names: Sequence[str]) -> dict[str, Any]:
    values = None
    with suppress(ValueError):
        values = json.loads(text)
    if not isinstance(values, dict):
        return {}
    for name in filter(values.__contains__, names):
        cell = json.dumps(values[name])  # R writes a number as a list of one.
        values[name] = _required_number(name, cell.lstrip("["), f'"{name}": {cell[:80]}')
    return values if values.keys() & set(names) else {}


def _before(pair: re.Match[str]) -> str:
    return pair.string[max(pair.start() - 200, 0) : pair.start()].rpartition("\n")[2]


def _from_pairs(text: str, names: Sequence[str]) -> dict[str, Any]:
    found = {}
    for name in names:
        if pairs := [each for each in re.finditer(re.escape(name) + VALUE, text) if LABEL_START.search(_before(each))]:
            _refuse_rivals(name, pairs)
            found[name] = _required_number(name, pairs[-1][1], _line_of(pairs[-1]))
    others = {pair[1]: pair[2] for pair in ANY_PAIR.finditer(text[-SEARCHED_FOR_OTHERS:])} if found else {}
    return found | _other_numbers(others, names)


def _other_numbers(cells: dict[str, str], names: Sequence[str]) -> dict[str, float]:
    numbers = ((label, _plain_number(cell)) for label, cell in cells.items() if label not in names)
    return dict(islice(((label, number) for label, number in numbers if number is not None), MAX_OUTPUTS))


def _setting(pair: re.Match[str]) -> list[str]:
    """Return the words and comment marks that stand before a pair, and the key that it is nested under, if any."""
    line = re.sub(r"""[\w"']+\s*(=\s*|:\s*(?=[-+.\d]))[^\s,;]+""", "", before := _before(pair))
    indent, above = len(before) - len(before.lstrip()), pair.string[max(pair.start() - 2000, 0) : pair.start()]
    outer = re.findall(rf"^[ \t]{{0,{indent - 1}}}(\S.*)\n", above, re.M)[-1:] if indent else []
    keys = [key for text in outer for key in re.findall(r"""^"?(\w+)"?: *\{?\s*$""", text)]
    return re.findall(r"[^\W\d]+|#", " ".join([*keys, line]))


def _refuse_rivals(name: str, pairs: list[re.Match[str]]) -> None:
    """Raise InputError if other words set an output's last value apart from another, as in `y = 1`, `error: y = 2`."""
    last = pairs[-1]
    for rival in pairs[:-1] if (setting := _setting(last)) else ():
        if rival[1] != last[1] and _setting(rival) != setting:
            raise InputError(
                f"both {_line_of(rival)!r} and {_line_of(last)!r} give {name!r}; "
                "print the output last, by its name alone"
            )


def _from_table(path: Path, names: Sequence[str]) -> dict[str, Any]:
    try:
        table = read_table(path, [], names, others=None, exact=True)
    except InputError:
        return {}
    if not table.columns.isin(names).any():
        return {}
    if len(table) > 1:
        raise InputError(f"{path.name} is a table of {len(table):,} rows; a run gives one value for each output")
    return {str(name): as_numbers_or_text(column)[0] for name, column in table.items() if name}


def _from_lines(text: str, names: Sequence[str]) -> dict[str, Any]:
    """Read lines such as `y 1.5`, or `1.5 y` as Dakota's programs write them."""
    for form in (NAME_AND_VALUE, VALUE_AND_NAME):
        lines = {line["name"]: line for line in re.finditer(form.format("|".join(map(re.escape, names))), text, re.M)}
        if lines:
            others = re.finditer(form.format(r"[^\W\d][\w.-]*"), text[-SEARCHED_FOR_OTHERS:], re.M)
            found = {name: _required_number(name, line["value"], line[0].strip()) for name, line in lines.items()}
            return found | _other_numbers({line["name"]: line["value"] for line in others}, names)
    return {}


def _refuse_near_miss(text: str, name: str, names: Sequence[str]) -> None:
    """Raise InputError if a line gives a value to a longer label with this name in it, or to it in another case."""
    for other in names:
        if other != name and name.casefold() in other.casefold():
            text = text.replace(other, "")
    if near := re.search(rf"(?<!\w){re.escape(name)}(?!\w)[^\n=:]{{0,30}}[=:][ \t]*[-+.]?\d", text, re.I):
        raise InputError(
            f"no line gives {name!r} by exactly that name; the nearest is {_line_of(near)!r}. "
            "If that is the output, give its label in `columns` and run again: what was printed is read again"
        )
