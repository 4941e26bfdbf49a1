"""A wave as a record, and back. Emulators are JSON and `.npy` arrays: nothing is pickled."""

import json
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hmstudy.emulators.emulator import Emulator
from hmstudy.matching.history import History, Wave
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.volume import Volume
from hmstudy.store.parquet import from_frame
from hmstudy.store.records import TEXT, TIMINGS, WAVES, Record

FRAMES = {"runs": "runs", "samples": "sample", "validation": "validation", "diagnostics": "diagnostics"}
"""Tables, and the fields of `Wave` that they hold."""
EMULATORS = pa.schema({"metadata": TEXT, "arrays": pa.large_list(pa.large_binary())})


def wave_record(history: History, truth_kept: float | None, perfect: float | None) -> Record:
    """The last wave of a history, with its score."""
    wave = history.waves[-1]
    summary = {
        "kind": wave.kind,
        "runs": len(wave.runs),
        "failed": int((wave.runs["status"] == "failed").sum()),
        "total_runs": sum(len(each.runs) for each in history.waves),
        "nroy": wave.volume.value,
        "nroy_low": wave.volume.low,
        "nroy_high": wave.volume.high,
        "method": wave.volume.method,
        "points": wave.volume.points,
        "truth_kept": truth_kept,
        "perfect": perfect,
        "rule": str(wave.rule),
        "cutoff": wave.rule.cutoff,
        "nth": wave.rule.nth,
        "status": wave.status,
        "message": wave.message,
        "parts": wave.parts,
        "notes": "\n".join(wave.notes),
        "seconds": sum(wave.seconds.values()),
    }
    return {table: from_frame(getattr(wave, field)) for table, field in FRAMES.items()} | {
        "waves": pa.Table.from_pylist([summary], WAVES),
        "timings": pa.table([list(wave.seconds), list(wave.seconds.values())], schema=TIMINGS),
        "emulators": _emulators_row(wave),
    }


def _emulators_row(wave: Wave) -> pa.Table:
    # Outputs often share their training inputs, so each distinct array is kept once.
    positions: dict[bytes, int] = {}
    emulators = {}
    for output, emulator in wave.emulators.items():
        state, arrays = emulator.state()
        places = {name: positions.setdefault(_npy(array), len(positions)) for name, array in arrays.items()}
        emulators[output] = {"state": state, "arrays": places}
    columns = {table: _types(getattr(wave, field)) for table, field in FRAMES.items()}
    metadata = json.dumps({"emulators": emulators, "columns": columns, "notes": wave.notes})
    return pa.table([[metadata], [list(positions)]], schema=EMULATORS)


def _types(frame: pd.DataFrame) -> dict[str, str]:
    return {name: str(kind) for name, kind in frame.dtypes.items()}


def _npy(array: Any) -> bytes:
    file = BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def wave_from(number: int, record: Record) -> Wave:
    (summary,), (stored,) = record["waves"].to_pylist(), record["emulators"].to_pylist()
    metadata = json.loads(stored["metadata"])
    arrays = [np.load(BytesIO(array), allow_pickle=False) for array in stored["arrays"]]
    timings = record["timings"].to_pylist() if "timings" in record else []
    return Wave(
        number=number,
        emulators={
            output: Emulator.from_state(saved["state"], {name: arrays[at] for name, at in saved["arrays"].items()})
            for output, saved in metadata["emulators"].items()
        },
        rule=Rule(summary["cutoff"], summary["nth"]),
        volume=Volume(*(summary[column] for column in ("nroy", "nroy_low", "nroy_high", "method", "points"))),
        notes=tuple(metadata["notes"]),
        seconds={row["step"]: row["seconds"] for row in timings},
        **{column: summary[column] for column in ("kind", "status", "message", "parts")},
        **{field: _frame(record.get(table), metadata["columns"][table]) for table, field in FRAMES.items()},
    )


def runs_of(record: Record) -> pd.DataFrame:
    """A stored wave's runs as the simulator gave them."""
    types = json.loads(record["emulators"]["metadata"][0].as_py())["columns"]["runs"]
    return _frame(record["runs"], types).drop(columns="held_back")


def _frame(rows: pa.Table | None, types: dict[str, str]) -> pd.DataFrame:
    """A wave's own columns and types, out of a table that other problems share."""
    frame = rows.select(list(types)).to_pandas(use_threads=False) if rows else pd.DataFrame(columns=list(types))
    return frame if _types(frame) == types else frame.astype(types)
