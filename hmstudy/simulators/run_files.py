"""The outputs in one run's own file, where some of them are arrays."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.arrays import holds_arrays, read_arrays, read_numbers, squeezed
from hmstudy.files.decoding import open_text
from hmstudy.files.reading import read_table
from hmstudy.problem import find_column
from hmstudy.problem.coordinates import as_numbers
from hmstudy.problem.fields import MAX_CELLS
from hmstudy.problem.layouts import Layout
from hmstudy.simulators.field_values import with_wide_fields
from hmstudy.simulators.long_tables import of_one_run
from hmstudy.simulators.program_output import read_outputs


def read_run(path: Path, names: Sequence[str], layouts: Mapping[str, Layout | None]) -> dict[str, Any]:
    """Return a number or an array for each of `names` that a file gives, and any other numbers that it names.

    `layouts` has the names that may be arrays. The file may be NumPy's, NetCDF, JSON, a table, or bare numbers.
    """
    found = _by_name(path, names, layouts) if layouts or holds_arrays(path) else None
    if found is None:
        return read_outputs(path, names)
    outputs = {}
    for name in names:
        if (label := find_column(found, name)) is not None:
            value = found[label]
            if layout := layouts.get(name):
                outputs[name] = layout.of_one(name, value)
            elif (numbers := as_numbers(name, value)).size == 1 or name in layouts:
                outputs[name] = numbers.item() if numbers.size == 1 else numbers
            else:
                raise InputError(f"{name} has {numbers.size:,} values in {path.name}. To match them, use an hm.Field")
    if not outputs:
        raise InputError(f"{path.name} has no {', '.join(names[:10])}; it has {', '.join(map(str, list(found)[:20]))}")
    return {str(name): value for name, value in found.items() if isinstance(value, float | int)} | outputs


def _by_name(path: Path, names: Sequence[str], layouts: Mapping[str, Layout | None]) -> Mapping[Any, Any] | None:
    """Return what a file holds, or None if it holds no array."""
    fields = [name for name, layout in layouts.items() if layout]
    if holds_arrays(path):
        held = read_arrays(path)
        return _only(path, fields or names, held) if isinstance(held, np.ndarray) else held
    if not path.is_file():
        return None
    with suppress(ValueError), open_text(path) as file:
        held = json.load(file)
        if isinstance(held, list) and fields:
            return _only(path, fields, held)
        if isinstance(held, dict) and (fields or any(np.size(held.get(name, 0)) > 1 for name in layouts)):
            return held
    if not fields:
        return None
    with suppress(InputError):
        bare = read_numbers(path)
        layout = layouts[fields[0]]
        if layout and layout.placed and len(layout.cells.columns) == 1 and bare.shape[1] == 2 < len(bare):
            return _only(path, fields, pd.Series(bare[:, 1], pd.Index(bare[:, 0], name="at")))
        return _only(path, fields, bare if layout and len(layout.cells.shape) > 1 else squeezed(bare))
    table = read_table(path, [], names, others=None, max_rows=MAX_CELLS)
    if len(table) > 1:
        return of_one_run(table, layouts, names)
    return {name: column[0] for name, column in with_wide_fields(table.to_dict("list"), layouts, names).items()}


def _only(path: Path, names: Sequence[str], array: Any) -> dict[str, Any]:
    if len(names) > 1:
        raise InputError(f"{path.name} holds one array with no name, which could be any of {', '.join(names[:10])}")
    return {names[0]: array}
