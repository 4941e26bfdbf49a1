"""One common view of the things that can be analysed: a match, an NROY space or a lone emulator."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from hmstudy.emulators.protocol import Emulator, as_emulator
from hmstudy.errors import InputError
from hmstudy.matching.history import History
from hmstudy.nroy.fields.emulator import FieldEmulator
from hmstudy.nroy.region import NROY
from hmstudy.nroy.rule import Rule
from hmstudy.problem import Array, Field, Input, Space, Target, find_column
from hmstudy.problem.priors import InputPrior
from hmstudy.seeds import Seed


def history_of(match: Any, wave: int | None = None) -> History:
    """Return the history of a match as it stood after `wave`, by default the last."""
    history = getattr(match, "history", match)
    history = history() if callable(history) else history
    if not isinstance(history, History):
        raise InputError(f"expected a match, not {type(match).__name__}")
    if not history.waves:
        raise InputError("this match has no waves yet; add runs first")
    if wave is not None and wave not in range(1, history.next_wave):
        raise InputError(f"no wave {wave!r}; this match has waves 1 to {history.next_wave - 1}")
    return history if wave in (None, history.next_wave - 1) else history.until(int(wave or 0))


def pick(names: list[str], name: str | None, what: str = "output") -> str:
    """Return the one of `names` that `name` refers to. `name` may be None when there is only one."""
    found = find_column(names, name) if name is not None else names[0] if len(names) == 1 else None
    if found is None:
        mistake = f"say which {what}" if name is None else f"no {what} {name!r}"
        raise InputError(f"{mistake}; there are {', '.join(map(repr, names[:40])) or 'none'}")
    return str(found)


def pick_each(names: list[str], wanted: Iterable[str] | None, what: str = "output") -> list[str]:
    """Return the `wanted` names, or all of `names` if that is None. A single name counts as a list of one."""
    if wanted is None:
        return names
    return [pick(names, name, what) for name in ([wanted] if isinstance(wanted, str) else wanted)]


@dataclass(frozen=True)
class Subject:
    """The space, emulators, targets and NROY space that an analysis works on."""

    space: Space
    emulators: Mapping[str, Emulator]
    """The newest emulator of each output. The paper's strategies fit these to NROY space alone."""
    broad: Mapping[str, Emulator]
    """The emulator of each output that is best over the whole input space."""
    targets: Mapping[str, Target] = field(default_factory=dict)
    rule: Rule = field(default_factory=Rule)
    nroy: NROY | None = None
    stored: pd.DataFrame | None = None
    """The sample of NROY space that a match has already drawn, if the subject is a match."""

    fields: Mapping[str, FieldEmulator] = field(default_factory=dict)
    """The emulator of each series or map. `emulators`, `broad` and `targets` have only single numbers."""
    priors: Mapping[str, InputPrior] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Any, wave: int | None = None, inputs: Mapping[str, Input] | None = None) -> "Subject":
        if isinstance(source, Subject):
            return source
        if isinstance(source, NROY):
            first = {name: judge.emulator for cut in source.screen.cuts[::-1] for name, judge in cut.judges.items()}
            fields = FieldEmulator.of_judge(source.fields) if source.fields else {}
            return cls(source.space, source.emulators, first, source.targets, source.rule, source, None, fields)
        if isinstance(source, FieldEmulator):
            return cls(source.space, {}, {}, fields={source.output: source})
        if hasattr(source, "predict") and not hasattr(source, "history"):
            if inputs is None and not isinstance(source, Emulator):
                raise InputError("an emulator of your own needs inputs={name: hm.Input(...)}")
            space, output = source.space if inputs is None else Space(inputs), getattr(source, "output", "output")
            lone = {output: as_emulator(source, space, output)}
            return cls(space, lone, lone)
        history = history_of(source, wave)
        last, newest = history.waves[-1], history.emulators
        first = {output: fit for wave in reversed(history.waves) for output, fit in wave.emulators.items()}
        broad = newest if history.settings.strategy.cumulative else first
        nroy = history.nroy
        return cls(
            nroy.space,
            newest,
            broad,
            nroy.targets,
            last.rule,
            nroy,
            last.sample,
            history.field_emulators,
            history.problem.priors,
        )

    @classmethod
    def with_targets(cls, source: Any, wave: int | None = None) -> "Subject":
        """Return the subject for a source, or raise InputError if it has no emulated target."""
        subject = cls.of(source, wave)
        if not subject.judged:
            raise InputError("this needs an emulated target; pass a match, or hm.NROY(problem, emulators)")
        return subject

    @property
    def judged(self) -> dict[str, Target | Field]:
        """The numbers and the fields that points are judged against."""
        return self.nroy.judged if self.nroy else {}

    @property
    def outputs(self) -> list[str]:
        return [*self.emulators, *self.fields]

    def number(self, output: str | None, broad: bool = False) -> Emulator:
        """Return the emulator of a number: an output, a field's cell such as "flow[3]", or the mean of a field."""
        cell = re.fullmatch(r"(.+?)\s*\[([\d\s,]*\d)\s*\]", output or "")
        if cell and find_column(self.outputs, cell[0]) is None and (name := find_column(self.fields, cell[1])):
            return self.fields[str(name)].cell([int(at) for at in re.findall(r"\d+", cell[2])])
        name = pick(self.outputs, output)
        return self.fields[name].average() if name in self.fields else (self.broad if broad else self.emulators)[name]

    @property
    def region(self) -> NROY:
        if self.nroy is None:
            raise InputError("an emulator alone has no NROY space; pass a match, or hm.NROY(problem, emulators)")
        return self.nroy

    def sample(self, count: int, seed: Seed) -> Array:
        """Return up to `count` uniform points of NROY space, in the cube. An empty space gives none."""
        if self.stored is not None and (count <= len(self.stored) or self.stored.empty):
            return self.space.to_cube(self.stored.iloc[seed.rng().permutation(len(self.stored))[:count]])
        return self.space.to_cube(self.region.sample(count, seed=seed))

    def some_points(self, seed: Seed) -> Array:
        """Return the stored sample of NROY space, in the cube, or a new sample if none is stored."""
        return self.sample(1000 if self.stored is None else len(self.stored), seed)
