"""Making whatever a results folder has lost again, from its record of runs alone."""

from hmstudy.errors import DamagedError, HmstudyError
from hmstudy.progress import stage
from hmstudy.store.databases import stored_problems
from hmstudy.store.folder import Folder
from hmstudy.store.writer import writing
from hmstudy.study.schedule import Schedule


@stage("mending the folder")
def repair(folder: Folder, damage: DamagedError) -> None:
    """Mend a folder in which a reader has met `damage`. No simulator is called. Raises DamagedError if it cannot."""
    try:
        with writing(folder) as writer:
            if writer.is_new:
                raise HmstudyError("it has no record of runs")
            Schedule(writer, stored_problems(folder, writer.manifest, in_use=False), chosen=()).run_in_process()
            writer.tables.compact()
            if unmade := writer.record.waves.keys() & writer.record.stops.keys():
                raise HmstudyError(writer.record.stops[min(unmade)][0])
    except (HmstudyError, OSError) as error:
        raise DamagedError(f"{damage}\nIt cannot be made again here: {error}") from None
