"""Recovery from the loss of a table. Everything follows from the runs, so they go back to the journal."""

from hmstudy.store.folder import Folder
from hmstudy.store.journal import JOURNAL, Journal, pack_runs
from hmstudy.store.manifest import Manifest
from hmstudy.store.records import KEYS
from hmstudy.store.results import Results
from hmstudy.store.tables import Tables
from hmstudy.study.plan import steps_of


def salvage_runs(folder: Folder, manifest: Manifest) -> None:
    if not (tables := Tables(folder, manifest)).incomplete:
        return
    results, journal = Results(folder), Journal(folder.subfolder(JOURNAL))
    for arm in manifest.arms:
        runs = results.table("runs", problem=arm.problem, condition=arm.condition, branch=arm.branch)
        for (replicate, wave), rows in runs.groupby(["replicate", "wave"]):
            if (name := steps_of(arm, wave)[-1].journal_name(replicate)) not in journal.designs:
                journal.add(name, pack_runs(rows.drop(columns=[*KEYS.names, "held_back"])))
    tables.clear()
