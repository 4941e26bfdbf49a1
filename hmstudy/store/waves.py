"""A wave as rows of the tables, and back. Emulators are JSON and `.npy` arrays: nothing is pickled."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import pandas as pd
import pyarrow as pa

from hmstudy.emulators.field.model import FieldModel
from hmstudy.emulators.protocol import State, UsersEmulator
from hmstudy.emulators.states import emulator_from_state
from hmstudy.errors import InputError
from hmstudy.files.frames import from_frame, to_frame
from hmstudy.matching.history import History, Wave
from hmstudy.nroy.fields.test import FieldTest
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.volume import Volume
from hmstudy.problem import Problem
from hmstudy.simulators.runs import by_model, runs_as_arrow
from hmstudy.store.problems import describe, from_npy, npy_bytes, restore
from hmstudy.store.wave_tables import TEXT, TIMINGS, WAVES, WaveTables

FRAMES = {"runs": "runs", "samples": "sample", "validation": "validation", "diagnostics": "diagnostics"}
"""The field of `Wave` that each of these tables holds."""
EMULATORS = pa.schema({"metadata": TEXT, "arrays": pa.large_list(pa.large_binary())})


def tables_of(history: History, scores: Mapping[str, Any]) -> WaveTables:
    """Return the rows of a history's last wave, with `truth_kept`, `perfect` and any further `scores`."""
    wave = history.waves[-1]
    summary = {
        "kind": wave.kind,
        "runs": len(wave.runs),
        "failed": int((wave.runs["status"] == "failed").sum()),
        "total_runs": sum(len(each.runs) for each in history.every_wave),
        "cheap_runs": len(wave.cheap_runs),
        "total_cost": history.cost,
        "nroy": wave.volume.value,
        "nroy_low": wave.volume.low,
        "nroy_high": wave.volume.high,
        "method": wave.volume.method,
        "points": wave.volume.points,
        "rule": str(wave.rule),
        "cutoff": wave.rule.cutoff,
        "nth": wave.rule.nth,
        "status": wave.status,
        "message": wave.message,
        "parts": wave.parts,
        "notes": "\n".join(wave.notes),
        "seconds": sum(wave.seconds.values()),
    }
    further = [(name, pa.scalar(value).type) for name, value in scores.items() if name not in WAVES.names]
    return {table: from_frame(getattr(wave, field)) for table, field in FRAMES.items() if table != "runs"} | {
        "runs": runs_as_arrow(wave.every_run),
        "waves": pa.Table.from_pylist([summary | dict(scores)], pa.schema([*WAVES, *further])),
        "timings": pa.table([list(wave.seconds), list(wave.seconds.values())], schema=TIMINGS),
        "emulators": _emulators_row(wave),
    }


def _emulators_row(wave: Wave) -> pa.Table:
    # Outputs often share their training inputs, so each distinct array is kept once.
    positions: dict[bytes, int] = {}

    def stored(state: State | None) -> dict[str, Any]:
        meta, arrays = state or (None, {})
        return {
            "state": meta,
            "arrays": {k: positions.setdefault(npy_bytes(v), len(positions)) for k, v in arrays.items()},
        }

    emulators = {output: stored(emulator.state()) for output, emulator in wave.emulators.items()}
    fields = {"field_models": [stored(model.state()) for model in wave.field_models]}
    fields |= {"field_test": [stored(wave.field_test.state())] if wave.field_test else []}
    fields |= {"crashes": [stored(wave.crashes.state())] if wave.crashes else []}
    columns = {table: _types(getattr(wave, field)) for table, field in FRAMES.items()}
    columns["runs"] = _types(wave.every_run)
    metadata = json.dumps(
        {"emulators": emulators, "columns": columns, "notes": wave.notes}
        | fields
        | {"ensemble_notes": wave.ensemble_notes, "problem": describe(wave.problem)}
        | {"wants_repeats": wave.wants_repeats, "wants_search": wave.wants_search},
        default=lambda number: number.item(),
    )
    return pa.table([[metadata], [list(positions)]], schema=EMULATORS)


def _types(frame: pd.DataFrame) -> dict[str, str]:
    return {name: str(kind) for name, kind in frame.dtypes.items()}


class NotStored:
    """Stands for an emulator of the user's own, which is code and so is never stored."""

    def predict(self, points: pd.DataFrame) -> NoReturn:
        raise InputError(
            "an emulator of your own is code, so it is not stored. In a study, ask it from a score. For a match of the "
            "library, give its strategy to hm.HistoryMatch with folder="
        )


def wave_from(number: int, tables: WaveTables, problem: Problem) -> Wave:
    """Return a stored wave. `problem` is the one that it was judged under, unless its rows name another."""
    (summary,), (stored,) = tables["waves"].to_pylist(), tables["emulators"].to_pylist()
    metadata = json.loads(stored["metadata"])
    arrays = [from_npy(array) for array in stored["arrays"]]
    timings = tables["timings"].to_pylist() if "timings" in tables else []
    problem = restore(metadata["problem"]) if "problem" in metadata else problem.without_simulator

    def state(saved: dict[str, Any]) -> State:
        return saved["state"], {name: arrays[at] for name, at in saved["arrays"].items()}

    models = tuple(FieldModel.from_state(*state(saved)) for saved in metadata.get("field_models", ()))
    tests = [FieldTest.from_state(models[0], *state(saved)) for saved in metadata.get("field_test", ())]
    frames = {field: _frame(tables.get(table), metadata["columns"][table]) for table, field in FRAMES.items()}
    frames["runs"], frames["cheap_runs"] = by_model(frames["runs"], problem)
    return Wave(
        crashes=next((emulator_from_state(*state(saved)) for saved in metadata.get("crashes", ())), None),
        field_models=models,
        field_test=tests[0] if tests else None,
        number=number,
        problem=problem,
        **{wish: metadata.get(wish, False) for wish in ("wants_repeats", "wants_search")},
        ensemble_notes=tuple(metadata.get("ensemble_notes", ())),
        emulators={
            output: emulator_from_state(*state(saved))
            if saved["state"]
            else UsersEmulator(NotStored(), problem.space, output)
            for output, saved in metadata["emulators"].items()
        },
        rule=Rule(summary["cutoff"], summary["nth"]),
        volume=Volume(*(summary[column] for column in ("nroy", "nroy_low", "nroy_high", "method", "points"))),
        notes=tuple(metadata["notes"]),
        seconds={row["step"]: row["seconds"] for row in timings},
        **{column: summary[column] for column in ("kind", "status", "message", "parts")},
        **frames,
    )


def _frame(rows: pa.Table | None, types: dict[str, str]) -> pd.DataFrame:
    """Return a wave's own columns and types, out of a table that other problems share."""
    frame = to_frame(rows.select(list(types))) if rows else pd.DataFrame(columns=list(types))
    return (
        frame
        if _types(frame) == types
        else frame.astype({name: kind for name, kind in types.items() if kind != "object"})
    )
