"""The joining of Arrow tables whose columns differ."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return a schema with every column of the others. A column whose types have nothing in common becomes text."""
    types: dict[str, dict[pa.DataType, None]] = defaultdict(dict)
    for schema in dict.fromkeys(each.remove_metadata() for each in schemas):
        for column in schema:
            types[column.name][column.type] = None
    return pa.schema({name: _common_type(list(found)) for name, found in types.items()})


def _common_type(types: list[pa.DataType]) -> pa.DataType:
    try:
        return pa.unify_schemas([pa.schema({"": each}) for each in types], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.large_string()


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables end to end. A column that some of them lack is null there."""
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException:
        schema = common_schema(table.schema for table in tables)
        return pa.concat_tables([_with_text(table, schema) for table in tables], promote_options="permissive")


def _with_text(table: pa.Table, schema: pa.Schema) -> pa.Table:
    for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if schema.field(name).type == pa.large_string() != column.type:
            cells = [None if cell is None or cell != cell else str(cell) for cell in column.to_pylist()]
            table = table.set_column(at, name, pa.array(cells, pa.large_string()))
    return table
