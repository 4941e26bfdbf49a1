"""One table with a row for each run, from a DataFrame, a file, or arrays by name. A field's cells hold arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.errors import InputError
from hmstudy.files.arrays import holds_arrays, read_arrays
from hmstudy.files.frames import to_frame
from hmstudy.files.header import locate, tidy
from hmstudy.files.reading import on_disk, read_table, stream_table
from hmstudy.files.summaries import refuse_summaries
from hmstudy.problem import Array, find_column, numeric_columns
from hmstudy.problem.fields import MAX_FIELD_VALUES
from hmstudy.problem.layouts import Layout
from hmstudy.simulators.field_values import arrays_of_runs
from hmstudy.simulators.long_tables import from_long
from hmstudy.simulators.wide_columns import from_wide, wide_labels

MAX_LONG_ROWS = MAX_FIELD_VALUES // 10


@dataclass(frozen=True)
class Wanted:
    """The columns that are looked for, as the table spells them."""

    required: Sequence[str]
    optional: Sequence[str]
    layouts: Mapping[str, Layout | None]
    """The layout of each column that may hold arrays, or None where that is not known."""
    inputs: Sequence[str]
    switches: Sequence[str]
    max_rows: int
    texts: Sequence[str] = ()
    """The names of the columns that hold text, such as a choice."""

    @property
    def names(self) -> list[str]:
        return [*self.required, *self.optional]


def run_table(source: Any, wanted: Wanted) -> pd.DataFrame:
    """Return the runs, indexed by their rows in the source. The wanted columns hold floats, arrays or text."""
    is_path = isinstance(source, str | PathLike)
    if is_path and not holds_arrays(source):
        table = _from_file(source, wanted)
    else:
        held = read_arrays(source) if is_path else source
        table = _from_frame(held if isinstance(held, pd.DataFrame) else _as_frame(held, wanted), wanted)
    try:
        table = _with_arrays(table, wanted)
        locate([str(label) for label in table], wanted.required, [])
        if not 0 < len(table) <= wanted.max_rows:
            raise InputError(f"the table has {len(table):,} rows; the limit is 1 to {wanted.max_rows:,}")
    except InputError as error:
        raise InputError(f"{source}: {error}" if is_path else str(error)) from None
    return table


def _from_file(path: str | PathLike[str], wanted: Wanted) -> pd.DataFrame:
    required = [name for name in wanted.required if name not in wanted.layouts]
    words: dict[str, Any] = {"switches": wanted.switches, "texts": wanted.texts}
    if not wanted.layouts:
        return read_table(path, required, wanted.optional, **words, others=None, max_rows=wanted.max_rows)
    with on_disk(Path(path)) as file:
        singles = [name for name in wanted.names if name not in wanted.layouts]
        head = next(stream_table(file, required, singles, **words, hints=list(wanted.layouts)))
        lists = [label for label, column in head.items() if _holds_lists(column)]
        wide = [label for places in wide_labels(head, wanted.layouts, singles).values() for label in places]
        numeric = [name for name in wanted.names if name not in required and find_column(lists, name) is None]
        most = max(MAX_LONG_ROWS if any(wanted.layouts.values()) else 0, wanted.max_rows)
        table = read_table(file, required, numeric + wide, **words, others=None, max_rows=most)
    for label in lists:
        table[label] = to_frame(pa.table({label: pa.array(table[label])}))[label].to_numpy()
    return table.rename(columns={find_column(lists, name): name for name in wanted.layouts})


def _holds_lists(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_nested(column.dtype.pyarrow_dtype)


def _as_frame(held: Any, wanted: Wanted) -> pd.DataFrame:
    """Make a table of arrays by name, whose first axis is the runs, or of a list of records."""
    if hasattr(held, "dims"):
        held = _dataset_columns(held if hasattr(held, "data_vars") else _named(held, wanted), wanted)
    elif isinstance(held, np.ndarray):
        held = {_only_name(wanted): held}
    if isinstance(held, list):
        return pd.DataFrame(held)
    if not isinstance(held, Mapping):
        raise InputError(f"runs must be a DataFrame or the path of a table, not {type(held).__name__}")
    columns = dict(held)
    for name, layout in wanted.layouts.items():
        label = find_column(held, name)
        if label is not None and (layout or np.ndim(held[label]) > 1) and not _is_flat(held[label]):
            columns[label] = arrays_of_runs(name, layout, held[label], None)
    counts = {label: len(column) for label, column in columns.items() if not pd.api.types.is_scalar(column)}
    if not counts:
        raise InputError(f"runs by name need an array of values for each name, not {str(held)[:100]}")
    if len({count for label, count in counts.items() if find_column(wanted.names, str(label))}) > 1:
        raise InputError(f"the arrays differ in their numbers of runs: {counts}")
    count = next((count for label, count in counts.items() if find_column(wanted.names, str(label))), None)
    # An array of another length, such as a field's coordinates, tells nothing of any one run.
    kept = {label: column for label, column in columns.items() if counts.get(label, count) == count or count is None}
    return pd.DataFrame({label: list(each) if getattr(each, "ndim", 1) > 1 else each for label, each in kept.items()})


def _is_flat(values: Any) -> bool:
    return (
        getattr(values, "ndim", 1) == 1
        and not hasattr(values, "dims")
        and len(values) > 0
        and all(map(np.isscalar, list(values[:1])))
    )


def _only_name(wanted: Wanted) -> str:
    outputs = [name for name in wanted.names if name not in wanted.inputs]
    if len(fields := [name for name in outputs if wanted.layouts.get(name)] or outputs) != 1:
        raise InputError(f"an array with no name could be any of {', '.join(fields[:10])}. Give it as {{name: array}}")
    return fields[0]


def _named(array: Any, wanted: Wanted) -> Any:
    return array.to_dataset(name=find_column(wanted.names, str(array.name)) or _only_name(wanted))


def _dataset_columns(dataset: Any, wanted: Wanted) -> dict[str, Any]:
    """Return the variables of a Dataset that have an entry for each run, with the runs first."""
    named = [label for name in wanted.names if (label := find_column(dataset.variables, name)) is not None]
    if not named:
        raise InputError(f"no variable is named {', '.join(wanted.names[:10])}; there are {list(dataset.data_vars)}")
    layouts = {label: wanted.layouts.get(str(find_column(wanted.layouts, str(label)))) for label in named}
    places = [key for label, layout in layouts.items() if layout for key in layout.coordinates_in(dataset[label])]
    of_cells = {dim for key in places for dim in dataset[key].dims}
    shared = [
        dim for dim in dataset[named[0]].dims if dim not in of_cells and all(dim in dataset[n].dims for n in named)
    ]
    if (
        runs := find_column(shared, "run") or max(shared, key=lambda dim: dataset.sizes[dim] > 1, default=None)
    ) is None:
        raise InputError(f"{', '.join(map(str, named[:10]))} have no dimension in common for the runs")
    return {
        str(label): dataset[label].transpose(runs, ...) if dataset[label].ndim > 1 else dataset[label].values
        for label in dataset.variables
        if dataset[label].dims == (runs,) or label in named
    }


def _from_frame(source: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    if "run" in source.index.names and "run" not in source:
        source = source.reset_index()
    rows = pd.RangeIndex(1, len(source) + 1)
    table = source.iloc[:, ~_echoes(source)].set_axis(rows)
    arrays = np.array([_holds_arrays(column) for _, column in table.items()], bool)
    singles = (column for label, column in table.iloc[:, ~arrays].items() if not find_column(wanted.texts, str(label)))
    texts = [each for each in (source.index, *singles) if each.dtype.kind == "O"]
    refuse_summaries([pa.array(column.astype("str")) for column in texts if column.ndim == 1], rows.to_numpy())
    labels = [tidy(str(label)) for label in table.columns]
    positions = locate(labels, [name for name in wanted.required if name not in wanted.layouts], wanted.names)
    for name, place in positions.items():
        labels[place] = name
    table = table.set_axis(labels, axis=1)
    numeric = [name for name, place in positions.items() if not (name in wanted.layouts and arrays[place])]
    numeric = [name for name in numeric if name not in wanted.texts]
    if numeric and len(table):
        table[numeric] = np.column_stack(numeric_columns(table, numeric))
    return table


def _holds_arrays(column: pd.Series) -> bool:
    return column.dtype == object and any(map(pd.api.types.is_list_like, column.dropna()[:1]))


def _echoes(table: pd.DataFrame) -> Array:
    """Return which columns repeat an earlier one, as when a design is joined to results that hold its inputs too."""
    echoes = table.columns.duplicated()
    for at in np.flatnonzero(echoes).tolist():
        echoes[at] = table.iloc[:, at].equals(table[table.columns[at]].iloc[:, 0])
    return echoes


def _with_arrays(table: pd.DataFrame, wanted: Wanted) -> pd.DataFrame:
    """Gather each field's cells into one column of arrays, whether they came as columns or as rows."""
    arrays = {
        name: arrays_of_runs(name, layout, list(table[name]), None)
        for name, layout in wanted.layouts.items()
        if name in table and table[name].dtype == object
    }
    for name, places in wide_labels(table, wanted.layouts, wanted.names).items() if wanted.layouts else ():
        values = np.column_stack(numeric_columns(table, list(places)))
        arrays[name], table = from_wide(name, wanted.layouts[name], places, values), table.drop(columns=list(places))
    table = table.assign(**arrays)
    plain = [name for name in wanted.layouts if name in table and name not in arrays and table[name].notna().any()]
    return _one_row_each(table, plain, wanted) if any(wanted.layouts[name] for name in plain) else table


def _one_row_each(table: pd.DataFrame, names: list[str], wanted: Wanted) -> pd.DataFrame:
    """Gather the rows of a long table that have one run's number, or else one run's inputs."""
    keys = [label for label in (find_column(table, "run"), *wanted.inputs) if label in table]
    if not keys:
        raise InputError(f"{names[0]} has a row for each value, so a column `run` must say which run each is of")
    groups = table.groupby(keys, sort=False, dropna=False)
    run, varies = groups.ngroup().to_numpy(), groups.nunique().max() > 1
    arrays = [name for name in names if wanted.layouts[name] or varies[name]]
    if unsteady := [name for name in wanted.names if name not in arrays and varies.get(name)]:
        raise InputError(f"{unsteady[0]} has several values in one run. To match a series, make it an hm.Field")
    columns = {name: from_long(name, wanted.layouts[name], table, run, [*keys, *wanted.names]) for name in arrays}
    firsts = groups.first().reset_index().set_axis(table.index[np.unique(run, return_index=True)[1]])
    return firsts.drop(columns=list(varies.index[varies])).assign(**columns)
