"""One match in a results folder, for matches that are carried on by hand."""

from dataclasses import asdict, replace

from hmstudy.analysis.truth import score
from hmstudy.errors import InputError
from hmstudy.matching.history import History, Wave, match_seed
from hmstudy.matching.settings import Settings
from hmstudy.problem import Problem
from hmstudy.store import lock
from hmstudy.store.folder import Folder, Location
from hmstudy.store.manifest import MANIFEST, Arm, Manifest, refusal
from hmstudy.store.problems import describe, keep_database
from hmstudy.store.records import pack
from hmstudy.store.results import Results
from hmstudy.store.tables import Slot, Tables
from hmstudy.store.waves import wave_record
from hmstudy.store.writing import adopt, stored_manifest


def load_history(location: Location | Folder, problem: Problem, settings: Settings, seed: int) -> History:
    """The stored match, which must be of this problem. It has no waves if nothing is stored yet."""
    folder, history = Folder.of(location), History(problem, settings, match_seed(seed, problem))
    if not folder.exists(MANIFEST):
        return history
    return replace(history, waves=_stored_waves(folder, Manifest.read(folder), history))


def save_history(
    location: Location | Folder,
    history: History,
    name: str = "match",
    study_text: str = "",
    *,
    overwrite: bool = False,
    shorter: bool = False,
) -> None:
    """Store the waves that the folder lacks. With `shorter`, stored waves past the history's last are taken back."""
    folder = Folder.of(location)
    with lock.writing(folder):
        stored = stored_manifest(folder, overwrite)
        kept = _stored_waves(folder, stored, history) if stored else ()
        _require_continuation(folder, kept, history.waves, shorter)
        wanted = _manifest(history, name, stored)
        manifest = adopt(folder, stored, replace(wanted, study_text=study_text or wanted.study_text))
        keep_database(folder, history.problem)
        tables = Tables(folder, manifest)
        for wave in range(len(kept), len(history.waves), -1):
            tables.undo(Slot(1, 0, wave))
        for wave in range(len(kept) + 1, len(history.waves) + 1):
            so_far = history.until(wave)
            scored = score(so_far, None)
            tables.put(Slot(1, 0, wave), "wave", pack(wave_record(so_far, scored.truth_kept, scored.perfect)))
        tables.compact()


def _manifest(history: History, name: str, stored: Manifest | None) -> Manifest:
    """A folder keeps the names that it was given first."""
    arm = stored.arms[0] if stored else Arm(problem=name, branch=history.settings.strategy, waves=0, settings={})
    return Manifest(
        name=stored.name if stored else name,
        seed=history.seed.entropy,
        study_text=stored.study_text if stored else "",
        problems={arm.problem: describe(history.problem)},
        arms=(replace(arm, waves=len(history.waves), settings=asdict(history.settings)),),
    )


def _stored_waves(folder: Folder, stored: Manifest, history: History) -> tuple[Wave, ...]:
    if len(stored.arms) > 1 or stored.replicates > 1:
        raise InputError(f"{folder} holds a study of several matches, not a single one. Choose another folder.")
    if changes := stored.conflicts(_manifest(history, stored.name, stored)):
        raise refusal(folder, changes)
    return Results(folder).history().waves


def _require_continuation(folder: Folder, stored: tuple[Wave, ...], waves: tuple[Wave, ...], shorter: bool) -> None:
    for old, new in zip(stored, waves, strict=False):
        if not old.runs.equals(new.runs.reset_index(drop=True)):
            raise refusal(folder, [f"wave {old.number} has other runs"])
    if len(stored) > len(waves) and not shorter:
        raise refusal(folder, [f"it has {len(stored)} waves, and this match has {len(waves)}"])
