"""The tables of a results folder.

Each wave is first written as one packed file in `pending/`. Compaction moves pending waves into one plain Parquet
file for each table. A pending file overrides whatever the tables say about its wave, so readers are right at every
moment, and a compaction that is cut short is simply done again.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Literal, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hmstudy.errors import DamagedError, InputError
from hmstudy.files.arrow import common_schema, stacked
from hmstudy.store import wave_tables
from hmstudy.store.folder import Folder
from hmstudy.store.layout import PENDING, TABLES, file_of
from hmstudy.store.lock import has_writer
from hmstudy.store.manifest import Manifest
from hmstudy.store.parquet import RowGroups, is_sound, row_groups
from hmstudy.store.wave_tables import KEYS, TEXT, WHOLE, WaveTables

LEAST_TO_COMPACT = 500
MOST_TO_GLANCE_AT = 100
LABEL = KEYS.names[:3]

Outcome = Literal["wave", "ended", "failed", "undone"]


class WaveId(NamedTuple):
    """Names one wave of one match. `arm` is a position in the manifest."""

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


class Tables:
    """Reading takes no lock. Whoever calls `put` or `compact` holds the folder's."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self.folder = folder
        self.arms = manifest.arms
        self._inbox = folder.subfolder(PENDING)
        names = self._inbox.names()
        self._pending: dict[WaveId, Pending] = {}
        for name in names:
            _, replicate, arm, wave, outcome = name.removesuffix(".parquet").split("-")
            # A reader's manifest may be older than the writer's.
            if int(arm) < len(self.arms):
                self._pending[WaveId(int(replicate), int(arm), int(wave))] = Pending(name, cast(Outcome, outcome))
        self._serial = int(names[-1].split("-")[0]) if names else 0
        self._compacted = 0

    def put(self, wave: WaveId, outcome: Outcome, packed: bytes) -> None:
        if not self._pending:
            self._inbox.create()
        self._serial += 1
        file = f"{self._serial:09d}-{wave.replicate}-{wave.arm}-{wave.wave}-{outcome}.parquet"
        self._inbox.write(file, packed)
        self._pending[wave] = Pending(file, outcome)

    def stop(self, wave: WaveId, cause: str, failed: bool) -> None:
        """Record why a match has no such wave: it failed, or it came to a natural end."""
        row = pa.table({"failed": [failed], "cause": [cause]}, wave_tables.STOPS)
        self.put(wave, "failed" if failed else "ended", wave_tables.pack({"stops": row}))

    def undo(self, wave: WaveId) -> None:
        self.put(wave, "undone", wave_tables.pack({}))

    def outcomes(self) -> dict[WaveId, Outcome]:
        """Say what became of each wave. It opens no pending file and needs no pandas, so `status` is quick."""
        outcomes: dict[WaveId, Outcome] = {wave: "wave" for wave, _ in self._compacted_rows("waves", [])}
        self._compacted = len(outcomes)
        outcomes |= {
            wave: "failed" if row["failed"] else "ended" for wave, row in self._compacted_rows("stops", ["failed"])
        }
        outcomes |= {wave: pending.outcome for wave, pending in self._pending.items()}
        return {wave: outcome for wave, outcome in outcomes.items() if outcome != "undone"}

    def reached(self) -> dict[tuple[int, int], Reached]:
        """Say how far each match has come, by its replicate and arm."""
        outcomes, reached = self.outcomes(), {}
        for replicate, arm in {wave[:2] for wave in outcomes}:
            waves = 0
            while (outcome := outcomes.get(WaveId(replicate, arm, waves + 1))) == "wave":
                waves += 1
            reached[replicate, arm] = Reached(waves, outcome)
        return reached

    def glance(self, table: str, columns: list[str], waves: set[WaveId]) -> dict[WaveId, dict[str, Any]]:
        """Return rows of a table that has one for each wave, without pandas. Only so many pending files are opened."""
        few = sorted(waves & self._pending.keys())[:MOST_TO_GLANCE_AT]
        fresh = {wave: tables[table].to_pylist()[0] for wave, tables in self._unpacked(few, [table]) if tables}
        compacted = self._compacted_rows(table, columns)
        return {wave: row for wave, row in compacted if wave in waves and wave not in self._pending} | fresh

    def read(
        self,
        name: str,
        columns: list[str] | None = None,
        more: Mapping[WaveId, pa.Table] = {},
        /,
        **equal_to: list[Any],
    ) -> pa.Table:
        """Return the rows that have one of the given values in each named column, in the order of the plan.

        `more` has rows of waves that are not stored yet.
        """
        keys_wanted = {key: values for key, values in equal_to.items() if key in KEYS.names}
        waves = {
            wave for wave in (*self._pending, *more) if all(self._keys(wave)[k] in v for k, v in keys_wanted.items())
        }
        # Pending files first: one that has vanished is already in the table's file, which is opened afterwards.
        fresh = dict(self._unpacked(waves, [name]))
        parts = [wave_tables.empty_table(name)]
        self._require_file(name)
        with suppress(FileNotFoundError), self.folder.reading(file_of(name)) as file:
            held = pq.read_schema(file).names
            table = pq.read_table(
                file,
                columns=[column for column in held if columns is None or column in [*KEYS.names, *columns, *equal_to]],
                filters=[(key, "in", pa.array(v, KEYS.field(key).type)) for key, v in keys_wanted.items()] or None,
                page_checksum_verification=True,
            )
            parts.append(self._without(table, self._codes_of(fresh)))
        parts += [self._labelled(wave, name, tables[name]) for wave, tables in fresh.items() if tables]
        parts += [self._labelled(wave, name, rows) for wave, rows in more.items() if wave in waves]
        table = stacked(parts)
        return self._select(table, columns, equal_to)

    def whole(self, waves: Iterable[WaveId]) -> dict[WaveId, WaveTables]:
        """Return each wave's rows of every table, without the columns that say whose they are."""
        wanted = set(waves)
        found = dict(self._unpacked(wanted, TABLES))
        if rest := wanted - found.keys():
            keys = {key: list({self._keys(wave)[key] for wave in rest}) for key in KEYS.names}
            found |= {wave: {} for wave in rest}
            for name in TABLES:
                table = self.read(name, None, **keys)
                codes = self._codes(table)
                own = table.drop_columns(KEYS.names)
                if name == "waves":
                    swept = {key for arm in self.arms for key in arm.swept} - set(wave_tables.WAVES.names)
                    own = own.select([column for column in own.column_names if column not in swept])
                for wave in rest:
                    start, stop = codes.searchsorted([_code(*wave), _code(*wave) + 1])
                    found[wave][name] = own[start:stop]
        return found

    def _require_file(self, table: str) -> None:
        """Raise DamagedError if a table has lost its file. None has one until the first compaction is over."""
        if not self.folder.exists(file_of(table)) and self.missing() and not has_writer(self.folder):
            raise DamagedError(f"{self.folder.locate(file_of(table))} is missing")

    def require_files(self) -> None:
        """Raise DamagedError if any table has lost its file, or the end of it."""
        for table in TABLES:
            self._require_file(table)
            with suppress(FileNotFoundError), self.folder.reading(file_of(table)) as file:
                pq.read_schema(file)

    def missing(self) -> list[str]:
        """Name the tables that have no file although others have one."""
        absent = [name for name in map(file_of, TABLES) if not self.folder.exists(name)]
        return absent if len(absent) < len(TABLES) else []

    def damaged(self) -> list[str]:
        """Read every file through, and name those that are damaged."""
        return [name for name in (*map(file_of, TABLES), *self.pending_files()) if not is_sound(self.folder, name)]

    def pending_files(self) -> list[str]:
        return [f"{PENDING}/{name}" for name in self._inbox.names()]

    def waves_with_runs(self) -> set[WaveId]:
        """Return the stored waves, as the table of runs shows them."""
        positions = {arm.label: position for position, arm in enumerate(self.arms)}
        keys = (
            row
            for rows in row_groups(self.folder, file_of("runs"), KEYS.names)
            for row in rows.group_by(KEYS.names, use_threads=False).aggregate([]).to_pylist()
        )
        found = {
            WaveId(row["replicate"], positions[row["problem"], row["condition"], row["branch"]], row["wave"])
            for row in keys
        }
        return found - self._pending.keys() | {
            wave for wave, pending in self._pending.items() if pending.outcome == "wave"
        }

    def discard(self, names: list[str]) -> None:
        """Delete these files. A wave is in all the tables or in none, so if one table goes, all do."""
        pending = [name for name in names if name.startswith(PENDING)]
        # A lost mark that a wave was undone would bring it back from the tables.
        if len(pending) < len(names) or any(name.endswith("undone.parquet") for name in pending):
            for table in reversed(TABLES):
                self.folder.delete(file_of(table))
        for name in pending:
            self.folder.delete(name)

    def compact_if_due(self) -> None:
        """Compact once the tables would double, which keeps the total cost of rewriting them linear."""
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
            for wave, tables in self._unpacked(self._pending, TABLES):
                for name, rows in tables.items():
                    writers[name].add(self._labelled(wave, name, rows))
        # Oldest first, so that a file never outlives the one that overrode it.
        for name in self._inbox.names():
            self._inbox.delete(name)
        self._inbox.remove()
        self._compacted += len(self._pending)
        self._pending.clear()

    def _merged_schemas(self) -> dict[str, pa.Schema]:
        """Return each table's columns. Problems differ in theirs, so a table has those of all."""
        found: dict[str, dict[pa.Schema, None]] = defaultdict(dict)
        for name in TABLES:
            found[name][wave_tables.empty_table(name).schema] = None
            with suppress(FileNotFoundError), self.folder.reading(file_of(name)) as file:
                found[name][pq.read_schema(file)] = None
        for _, pending in sorted(self._pending.items()):
            with self._inbox.reading(pending.file) as file:
                for name, schema in wave_tables.packed_schemas(file).items():
                    found[name][schema] = None
        for arm in self.arms:
            found["waves"][pa.Table.from_pylist([arm.swept]).schema] = None
        return {name: common_schema(found[name]) for name in TABLES}

    def _unpacked(self, waves: Iterable[WaveId], names: Iterable[str]) -> Iterator[tuple[WaveId, WaveTables]]:
        for wave in sorted(self._pending.keys() & waves):
            try:
                with self._inbox.reading(self._pending[wave].file) as file:
                    tables = wave_tables.unpack(file, names)
            except FileNotFoundError:
                continue
            yield wave, tables

    def _compacted_rows(self, table: str, columns: list[str]) -> Iterator[tuple[WaveId, dict[str, Any]]]:
        positions = {arm.label: position for position, arm in enumerate(self.arms)}
        self._require_file(table)
        for rows in row_groups(self.folder, file_of(table), [*KEYS.names, *columns]):
            for row in rows.to_pylist():
                if (arm := positions.get((row["problem"], row["condition"], row["branch"]))) is not None:
                    yield WaveId(row["replicate"], arm, row["wave"]), row

    def _keys(self, wave: WaveId) -> dict[str, Any]:
        return dict(zip(KEYS.names, (*self.arms[wave.arm].label, wave.replicate, wave.wave), strict=True))

    def _labelled(self, wave: WaveId, name: str, rows: pa.Table) -> pa.Table:
        keys = {key: pa.scalar(value, KEYS.field(key).type) for key, value in self._keys(wave).items()}
        swept = self.arms[wave.arm].swept if name == "waves" else {}
        constant = {column: pa.repeat(value, len(rows)) for column, value in (keys | swept).items()}
        return pa.table(constant | dict(zip(rows.column_names, rows.columns, strict=True)))

    def _codes(self, table: pa.Table) -> Any:
        """Return each row's wave as one integer, which sorts in the order of the plan."""
        labels = pc.binary_join_element_wise(*(table[key] for key in LABEL), pa.scalar("\0", TEXT))
        arms = pc.index_in(labels, pa.array(["\0".join(arm.label) for arm in self.arms], TEXT))
        arms = arms.cast(WHOLE).fill_null(len(self.arms))
        return _code(table["replicate"].to_numpy(), arms.to_numpy(), table["wave"].to_numpy())

    @staticmethod
    def _codes_of(waves: Iterable[WaveId]) -> list[int]:
        return [_code(*wave) for wave in waves]

    def _without(self, table: pa.Table, codes: list[int]) -> pa.Table:
        return table.filter(~np.isin(self._codes(table), codes)) if codes and len(table) else table

    def _select(self, table: pa.Table, columns: list[str] | None, equal_to: dict[str, list[Any]]) -> pa.Table:
        for column in equal_to.keys() - KEYS.names:
            if column in table.column_names:
                table = table.filter(np.isin(table[column].to_numpy(), equal_to[column]))
            elif len(table):
                raise InputError(f"the table has no column {column!r} to choose rows by")
        table = table.take(np.argsort(self._codes(table), kind="stable"))
        if columns is None:
            return table
        return table.select([column for column in table.column_names if column in [*KEYS.names, *columns]])


def _code(replicate: Any, arm: Any, wave: Any) -> Any:
    return arm << 44 | replicate << 16 | wave
