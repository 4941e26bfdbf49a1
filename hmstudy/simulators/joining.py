"""The joining of a design to outputs that were kept apart from it."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.errors import InputError
from hmstudy.files.arrays import holds_arrays, read_arrays, read_numbers, squeezed
from hmstudy.problem import Array, find_column, name_key
from hmstudy.problem.cells import as_column
from hmstudy.simulators.run_files import read_run
from hmstudy.simulators.run_tables import Wanted, run_table

FILE_NUMBER = "file number"


def with_outputs(design: pd.DataFrame, outputs: Any, wanted: Wanted) -> pd.DataFrame:
    """Return the design with the outputs beside it, joined by a label that both have, or else by position."""
    wanted = replace(wanted, required=[], optional=wanted.names)
    for table in _tables(outputs, len(design), wanted):
        if not any(name in table for name in wanted.names if name not in wanted.inputs):
            names = ", ".join(name for name in wanted.names if name not in wanted.inputs)
            raise InputError(f"the outputs have no {names[:200]}; they have {', '.join(map(str, table.columns[:30]))}")
        table = table.reset_index(drop=True).reindex(_rows_for(design, table, wanted)).set_axis(design.index)
        for name in (name for name in wanted.inputs if name in table and name in design):
            if not _agree(design[name], table[name].fillna(design[name]), name in wanted.texts):
                raise InputError(f"the design and the outputs both have the input {name!r}, and its values differ")
        if twice := [name for name in wanted.names if name in table and name in design and name not in wanted.inputs]:
            raise InputError(f"{twice[0]!r} is given twice; keep one")
        design = design.join(table[[label for label in table if find_column(design, str(label)) is None]])
    return design


def _agree(first: pd.Series, second: pd.Series, are_text: bool) -> bool:
    if are_text:
        return first.map(name_key).tolist() == second.map(name_key).tolist()
    return np.allclose(second, first, 1e-3, 1e-3 * np.ptp(first))


def refuse_reordered(design: Any, outputs: Any) -> None:
    """Raise InputError if two DataFrames, which no column `run` joins, have one index in two orders."""
    tables = outputs.values() if isinstance(outputs, dict) else [outputs]
    for table in (each for each in tables if isinstance(each, pd.DataFrame | pd.Series)):
        if not isinstance(design, pd.DataFrame) or (_has_run(design) and _has_run(table)):
            continue
        if design.index.equals(table.index) or set(design.index) != set(table.index):
            continue
        raise InputError(
            "the design and the outputs have one index in two orders, so their rows could pair by index or by "
            "position. Use sort_index() on both for the first, or reset_index(drop=True) for the second"
        )


def _has_run(table: pd.DataFrame | pd.Series) -> bool:
    return "run" in (*getattr(table, "columns", ()), *table.index.names)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | PathLike)


def _are_paths(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_path, value))


def _tables(outputs: Any, runs: int, wanted: Wanted) -> list[pd.DataFrame]:
    if _are_paths(outputs) and len(outputs) > 1 and (len(outputs) == runs or _numbers_in(outputs)):
        return [_of_each_run(outputs, wanted)]
    if _are_paths(outputs):
        return [table for path in outputs for table in _tables(path, runs, wanted)]
    fields = [name for name, layout in wanted.layouts.items() if layout]
    if _is_path(outputs) and len(fields) == 1 and not holds_arrays(outputs):
        with suppress(InputError):  # With a row more, the first is a header of coordinates.
            if len(bare := read_numbers(outputs)) == runs:
                return [run_table({fields[0]: bare}, wanted)]
    if not isinstance(outputs, Mapping) or hasattr(outputs, "dims"):
        return [run_table(outputs, wanted)]
    tables, rest = [], dict(outputs)
    for label, value in outputs.items():
        name = str(find_column(wanted.names, str(label)) or label)
        layouts = {name: wanted.layouts[name]} if name in wanted.layouts else {}
        alone = replace(wanted, optional=[name, *wanted.inputs], layouts=layouts)
        if _are_paths(value):
            tables.append(_of_each_run(rest.pop(label), alone))
        elif isinstance(value, pd.DataFrame | pd.Series) and value.index.name == "run":
            tables.append(run_table({"run": value.index, name: rest.pop(label).reset_index(drop=True)}, alone))
        elif _is_path(value) or hasattr(value, "dims"):
            tables.append(run_table(_one_output(name, rest.pop(label)), alone))
    return tables + ([run_table(rest, wanted)] if rest else [])


def _one_output(name: str, value: Any) -> Any:
    """Return what holds one output of all runs, in a form that says its name."""
    if hasattr(value, "dims"):
        return value if hasattr(value, "data_vars") else value.rename(name)
    if holds_arrays(value):
        held = read_arrays(value)
        return {name: squeezed(held)} if isinstance(held, np.ndarray) else held
    try:
        return {name: squeezed(read_numbers(value))}
    except InputError:
        return value


def _of_each_run(paths: Any, wanted: Wanted) -> pd.DataFrame:
    """Read a file for each run. Numbers in the files' names say which run each is of."""
    names, rows = [name for name in wanted.names if name not in wanted.inputs], []
    for path in paths:
        try:
            rows.append(read_run(Path(path), names, wanted.layouts))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    labels = dict.fromkeys(label for row in rows for label in row)
    table = pd.DataFrame({label: as_column(row.get(label) for row in rows) for label in labels}).infer_objects()
    return table.assign(**{FILE_NUMBER: numbers}) if (numbers := _numbers_in(paths)) else table


def _numbers_in(names: Sequence[Any]) -> list[int]:
    """Return the number at which each name begins to differ from the others, or none unless all have one."""
    start = len(os.path.commonprefix([str(name) for name in names]).rstrip("0123456789"))  # noqa: RUF071
    found = [re.match(r"\d+", str(name)[start:]) for name in names]
    return [int(each[0]) for each in found if each] if all(found) else []


def _rows_for(design: pd.DataFrame, table: pd.DataFrame, wanted: Wanted) -> Array:
    """Return the row of the outputs for each row of the design, or -1 where there is none."""
    shared = [(ours, find_column(table, str(ours))) for ours in design if ours and ours not in wanted.names]
    pairs = [(find_column(design, "run"), FILE_NUMBER if FILE_NUMBER in table else find_column(table, "run")), *shared]
    for ours, theirs in pairs:
        if ours is not None and theirs is not None and (own := labels_of(design[ours])).is_unique:
            if not (given := labels_of(table[theirs])).is_unique:
                raise InputError(f"the outputs have {theirs} {given[given.duplicated()][0]} twice")
            if len(unknown := given[~given.isin(own)]):
                raise InputError(f"the outputs have {theirs} {unknown[0]}, and the design has no such {ours}")
            return given.get_indexer(own)
    if len(table) != len(design):
        raise InputError(
            f"the design has {len(design):,} runs and the outputs have {len(table):,}. Give both a column `run`"
        )
    for label in (FILE_NUMBER, find_column(table, "run")):
        if label in table and not pd.Index(_numbers_in(labels_of(table[label]))).is_monotonic_increasing:
            raise InputError(f"the outputs are not in the order of their {label}. Give the design a column `run`")
    return np.arange(len(table))


def labels_of(column: pd.Series) -> pd.Index:
    """Return runs' numbers or names as text, in which 7, 007 and 7.0 are the same. It is empty where there is none."""
    text = column.astype("str").fillna("").str.strip()
    return pd.Index(text.str.replace(r"^0*(\d+)(\.0)?$", r"\1", regex=True))
