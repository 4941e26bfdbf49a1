"""Telling whether a simulator is still the one that made a match's runs."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import NamedTuple
from uuid import uuid4

from hmstudy.errors import InputError

PARTS_SHOWN = 4


class Origin(NamedTuple):
    """Random names by which runs that outlive hmstudy, such as batch jobs, are known again."""

    owner: str = ""
    """It stands for one problem of one results folder."""
    lineage: str = ""
    """It changes when the simulator is edited, unless the user vouches that its outputs are the same."""


NO_ORIGIN = Origin()


@dataclass(frozen=True)
class Fingerprint:
    """A digest of each part of a simulator: its files, its functions, and the values that they use."""

    parts: Mapping[str, str] = field(default_factory=dict)
    written: tuple[str, ...] = ()
    """Parts that changed while runs were being made. The simulator writes those itself, so they never count."""
    origin: Origin = NO_ORIGIN

    @property
    def digest(self) -> str:
        """One short text for all the parts that count. It is empty if the simulator is unknown."""
        counting = sorted(item for item in self.parts.items() if item[0] not in self.written)
        return sha256(repr(counting).encode()).hexdigest()[:16] if counting else ""

    def changes(self, now: Mapping[str, str]) -> list[str]:
        """Name the parts that differ. One that only one side has shows as a change to the part that uses it."""
        return [
            name for name, digest in self.parts.items() if now.get(name, digest) != digest and name not in self.written
        ]

    def require_same(self, now: Mapping[str, str], whose: str, advice: str) -> None:
        """Raise InputError, with `advice`, if any part differs."""
        if changes := self.changes(now):
            more = f" and {len(changes) - PARTS_SHOWN} more" * (len(changes) > PARTS_SHOWN)
            raise InputError(
                f"{whose} has changed since its runs were made (see {', '.join(changes[:PARTS_SHOWN])}{more}). {advice}"
            )

    def edits(self, now: Mapping[str, str]) -> list[str]:
        """Name the parts that differ and are code, which a simulator cannot have written itself."""
        return [name for name in self.changes(now) if not name.startswith(DATA)]

    def before_runs(self, now: Mapping[str, str], vouched_for: bool) -> "Fingerprint":
        """Return the fingerprint that new runs are made under."""
        lineage = self.origin.lineage if vouched_for or not self.changes(now) else ""
        return Fingerprint(now, self.written, Origin(self.origin.owner or uuid4().hex, lineage or uuid4().hex))

    def after_runs(self, now: Mapping[str, str]) -> "Fingerprint":
        """Return this fingerprint without the data that the simulator has been seen to write. Code always counts."""
        return replace(self, written=(*self.written, *(name for name in self.changes(now) if name.startswith(DATA))))


DATA = ("the data ", "the value ")
"""How the names of parts begin that a simulator may itself write to."""


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:32]
