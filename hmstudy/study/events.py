"""What a job tells the schedule, which alone writes to the results folder."""

from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa


@dataclass(frozen=True)
class Ran:
    """Simulator runs have finished."""

    ensemble: str
    runs: pa.Table


@dataclass(frozen=True)
class Made:
    """The match's next wave is ready to be stored. The notes and seconds are those of its ensemble."""

    packed: bytes
    notes: tuple[str, ...]
    seconds: dict[str, float]


@dataclass(frozen=True)
class Stopped:
    """The match has no next wave: it has failed, or come to a natural end."""

    cause: str
    failed: bool


Event = Ran | Made | Stopped
Tell = Callable[[Event], None]
