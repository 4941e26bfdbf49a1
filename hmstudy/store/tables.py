"""The tables of a results folder.

Each wave is first written as a packed record in `pending/`. Compaction moves pending records into one plain Parquet
file for each table. A pending record overrides whatever the tables say about its wave, so readers are right at every
moment, and a compaction that is cut short is simply done again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hmstudy.errors import HmstudyError
from hmstudy.store import records
from hmstudy.store.folder import Folder
from hmstudy.store.manifest import Manifest
from hmstudy.store.parquet import RowGroups, row_groups
from hmstudy.store.records import KEYS, TABLES, TEXT, WHOLE, Record

PENDING = "pending"
LEAST_TO_COMPACT = 500
MOST_TO_GLANCE_AT = 100
LABEL = KEYS.names[:3]

Outcome = Literal["wave", "ended", "failed", "undone"]


class Slot(NamedTuple):
    """The place of one wave. `arm` is a position in the manifest."""

    replicate: int
    arm: int
    wave: int


class Reached(NamedTuple):
    """How far a match has come: its stored waves, and what became of the next if it has been tried."""

    waves: int = 0
    stop: Outcome | None = None

    def finished(self, planned: int) -> bool:
        return self.waves >= planned or self.stop == "ended"


class Pending(NamedTuple):
    file: str
    outcome: Outcome


def file_of(table: str) -> str:
    return f"{table}.parquet"


class Tables:
    """Reading takes no lock. Whoever calls `put` or `compact` holds the folder's."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.arms = manifest.arms
        self._inbox = folder.subfolder(PENDING)
        names = self._inbox.names()
        self._pending: dict[Slot, Pending] = {}
        for name in names:
            _, replicate, arm, wave, outcome = name.removesuffix(".parquet").split("-")
            # A reader's manifest may be older than the writer's.
            if int(arm) < len(self.arms):
                self._pending[Slot(int(replicate), int(arm), int(wave))] = Pending(name, cast(Outcome, outcome))
        self._serial = int(names[-1].split("-")[0]) if names else 0
        self._compacted = 0

    def put(self, slot: Slot, outcome: Outcome, packed: bytes) -> None:
        if not self._pending:
            self._inbox.create()
        self._serial += 1
        file = f"{self._serial:09d}-{slot.replicate}-{slot.arm}-{slot.wave}-{outcome}.parquet"
        self._inbox.write(file, packed)
        self._pending[slot] = Pending(file, outcome)

    def stop(self, slot: Slot, cause: str, failed: bool) -> None:
        """Record why a match has no such wave: it failed, or it came to a natural end."""
        row = pa.table({"failed": [failed], "cause": [cause]}, records.STOPS)
        self.put(slot, "failed" if failed else "ended", records.pack({"stops": row}))

    def undo(self, slot: Slot) -> None:
        self.put(slot, "undone", records.pack({}))

    def reached(self) -> dict[tuple[int, int], Reached]:
        """By replicate and arm. This reads no pending file and needs no pandas, so `hmstudy status` is quick."""
        outcomes: dict[Slot, Outcome] = {slot: "wave" for slot, _ in self._compacted_rows("waves", [])}
        self._compacted = len(outcomes)
        outcomes |= {
            slot: "failed" if row["failed"] else "ended" for slot, row in self._compacted_rows("stops", ["failed"])
        }
        outcomes |= {slot: pending.outcome for slot, pending in self._pending.items()}
        reached = {}
        for replicate, arm in {slot[:2] for slot in outcomes}:
            waves = 0
            while (outcome := outcomes.get(Slot(replicate, arm, waves + 1))) == "wave":
                waves += 1
            reached[replicate, arm] = Reached(waves, None if outcome == "undone" else outcome)
        return reached

    def glance(self, table: str, columns: list[str], slots: set[Slot]) -> dict[Slot, dict[str, Any]]:
        """Rows of a table with one for each wave, without pandas. Only so many pending files are opened."""
        few = sorted(slots & self._pending.keys())[:MOST_TO_GLANCE_AT]
        fresh = {slot: record[table].to_pylist()[0] for slot, record in self._records(few, [table]) if record}
        compacted = self._compacted_rows(table, columns)
        return {slot: row for slot, row in compacted if slot in slots and slot not in self._pending} | fresh

    def read(self, name: str, columns: list[str] | None = None, **equal_to: list[Any]) -> pa.Table:
        """The rows that have one of the given values in each named column, in the order of the plan."""
        keys_wanted = {key: values for key, values in equal_to.items() if key in KEYS.names}
        slots = {slot for slot in self._pending if all(self._keys(slot)[k] in v for k, v in keys_wanted.items())}
        # Pending files first: one that has vanished is already in the table's file, which is opened afterwards.
        fresh = dict(self._records(slots, [name]))
        parts = [records.empty_table(name)]
        with suppress(FileNotFoundError), self.folder.reading(file_of(name)) as file:
            held = pq.read_schema(file).names
            table = pq.read_table(
                file,
                columns=[column for column in held if columns is None or column in [*KEYS.names, *columns, *equal_to]],
                filters=[(key, "in", pa.array(v, KEYS.field(key).type)) for key, v in keys_wanted.items()] or None,
                page_checksum_verification=True,
            )
            parts.append(self._without(table, self._codes_of(fresh)))
        parts += [self._labelled(slot, name, record[name]) for slot, record in fresh.items() if record]
        table = pa.concat_tables(parts, promote_options="permissive")
        return self._select(table, columns, equal_to)

    def records(self, slots: Iterable[Slot]) -> dict[Slot, Record]:
        """Whole records, without their keys."""
        wanted = set(slots)
        found = dict(self._records(wanted, TABLES))
        if rest := wanted - found.keys():
            keys = {key: list({self._keys(slot)[key] for slot in rest}) for key in KEYS.names}
            found |= {slot: {} for slot in rest}
            for name in TABLES:
                if not self.folder.exists(file_of(name)):
                    raise HmstudyError(f"{self.folder.locate(file_of(name))} is missing; `hmstudy run` makes it again")
                table = self.read(name, None, **keys)
                codes = self._codes(table)
                own = table.select(records.WAVES.names) if name == "waves" else table.drop_columns(KEYS.names)
                for slot in rest:
                    start, stop = codes.searchsorted([_code(*slot), _code(*slot) + 1])
                    found[slot][name] = own[start:stop]
        return found

    @property
    def incomplete(self) -> bool:
        """Whether some tables have a file and others none, as when a damaged one has been deleted."""
        return len({self.folder.exists(file_of(name)) for name in TABLES}) > 1

    def clear(self) -> None:
        """`runs` goes last, for all the rest can be worked out from it."""
        self._inbox.remove()
        self._pending.clear()
        for name in reversed(TABLES):
            self.folder.delete(file_of(name))

    def compact_if_due(self) -> None:
        """Waiting until the tables would double keeps the total cost of rewriting them linear."""
        if len(self._pending) >= max(LEAST_TO_COMPACT, self._compacted):
            self.compact()

    def compact(self) -> None:
        if not self._pending:
            return
        replaced, schemas = self._codes_of(self._pending), self._merged_schemas()
        with ExitStack() as stack:
            # Files take their places in the reverse of this order, and only once every one of them is written.
            streams = {name: stack.enter_context(self.folder.writing(file_of(name))) for name in reversed(TABLES)}
            writers = {name: stack.enter_context(RowGroups(streams[name], schemas[name])) for name in TABLES}
            for name, writer in writers.items():
                for rows in row_groups(self.folder, file_of(name)):
                    writer.add(self._without(rows, replaced))
            for slot, record in self._records(self._pending, TABLES):
                for name, rows in record.items():
                    writers[name].add(self._labelled(slot, name, rows))
        # Oldest first, so that a record never outlives the one that overrode it.
        for name in self._inbox.names():
            self._inbox.delete(name)
        self._inbox.remove()
        self._compacted += len(self._pending)
        self._pending.clear()

    def _merged_schemas(self) -> dict[str, pa.Schema]:
        """Problems differ in their columns, so each table has the union of all."""
        found: dict[str, dict[pa.Schema, None]] = defaultdict(dict)
        for name in TABLES:
            found[name][records.empty_table(name).schema] = None
            with suppress(FileNotFoundError), self.folder.reading(file_of(name)) as file:
                found[name][pq.read_schema(file)] = None
        for _, pending in sorted(self._pending.items()):
            with self._inbox.reading(pending.file) as file:
                for name, schema in records.packed_schemas(file).items():
                    found[name][schema] = None
        for arm in self.arms:
            found["waves"][pa.Table.from_pylist([arm.swept]).schema] = None
        return {name: pa.unify_schemas(list(found[name]), promote_options="permissive") for name in TABLES}

    def _records(self, slots: Iterable[Slot], names: Iterable[str]) -> Iterator[tuple[Slot, Record]]:
        for slot in sorted(self._pending.keys() & slots):
            try:
                with self._inbox.reading(self._pending[slot].file) as file:
                    record = records.unpack(file, names)
            except FileNotFoundError:
                continue
            yield slot, record

    def _compacted_rows(self, table: str, columns: list[str]) -> Iterator[tuple[Slot, dict[str, Any]]]:
        positions = {arm.label: position for position, arm in enumerate(self.arms)}
        for rows in row_groups(self.folder, file_of(table), [*KEYS.names, *columns]):
            for row in rows.to_pylist():
                if (arm := positions.get((row["problem"], row["condition"], row["branch"]))) is not None:
                    yield Slot(row["replicate"], arm, row["wave"]), row

    def _keys(self, slot: Slot) -> dict[str, Any]:
        return dict(zip(KEYS.names, (*self.arms[slot.arm].label, slot.replicate, slot.wave), strict=True))

    def _labelled(self, slot: Slot, name: str, rows: pa.Table) -> pa.Table:
        keys = {key: pa.scalar(value, KEYS.field(key).type) for key, value in self._keys(slot).items()}
        swept = self.arms[slot.arm].swept if name == "waves" else {}
        constant = {column: pa.repeat(value, len(rows)) for column, value in (keys | swept).items()}
        return pa.table(constant | dict(zip(rows.column_names, rows.columns, strict=True)))

    def _codes(self, table: pa.Table) -> Any:
        """Each row's slot as one integer, which sorts in the order of the plan."""
        labels = pc.binary_join_element_wise(*(table[key] for key in LABEL), pa.scalar("\0", TEXT))
        arms = pc.index_in(labels, pa.array(["\0".join(arm.label) for arm in self.arms], TEXT))
        arms = arms.cast(WHOLE).fill_null(len(self.arms))
        return _code(table["replicate"].to_numpy(), arms.to_numpy(), table["wave"].to_numpy())

    @staticmethod
    def _codes_of(slots: Iterable[Slot]) -> list[int]:
        return [_code(*slot) for slot in slots]

    def _without(self, table: pa.Table, codes: list[int]) -> pa.Table:
        return table.filter(~np.isin(self._codes(table), codes)) if codes and len(table) else table

    def _select(self, table: pa.Table, columns: list[str] | None, equal_to: dict[str, list[Any]]) -> pa.Table:
        for column in equal_to.keys() - KEYS.names:
            if column in table.column_names:
                table = table.filter(np.isin(table[column].to_numpy(), equal_to[column]))
        table = table.take(np.argsort(self._codes(table), kind="stable"))
        if columns is None:
            return table
        return table.select([column for column in table.column_names if column in [*KEYS.names, *columns]])


def _code(replicate: Any, arm: Any, wave: Any) -> Any:
    return arm << 44 | replicate << 16 | wave
