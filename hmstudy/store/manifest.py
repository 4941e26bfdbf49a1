"""What a results folder holds and is meant to hold, and which changes to that would mix unlike results."""

import json
import platform
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import Any

from hmstudy.errors import HmstudyError, InputError
from hmstudy.store.folder import Folder

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
STUDY_COPY = "study.toml"
PACKAGES = ("hmstudy", "numba", "numpy", "pandas", "pyarrow", "ray", "scipy")

Label = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One branch of one problem under one condition of a sweep. Each replicate of it is a match."""

    problem: str
    condition: str = ""
    branch: str
    waves: int
    """How many are planned. 0 for an arm that the study file no longer asks for."""
    runs_per_wave: int | None = None
    """None when the runs are made elsewhere."""
    settings: dict[str, Any]
    noise: float = 1.0
    swept: dict[str, Any] = field(default_factory=dict)
    repairs: dict[str, Any] | None = None
    """For a branch that carries on from a redrawn wave: `branch`, `wave`, `draws` and `what`."""

    @property
    def label(self) -> Label:
        return self.problem, self.condition, self.branch

    def __str__(self) -> str:
        return " ".join(filter(None, (self.problem, self.branch, self.condition and f"({self.condition})")))


def installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {package: version(package) for package in PACKAGES}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    name: str
    seed: int
    replicates: int = 1
    study_text: str = ""
    problems: dict[str, dict[str, Any]]
    """By name, as `store.problems.describe` gives them."""
    builtins: dict[str, str] = field(default_factory=dict)
    simulators: dict[str, str] = field(default_factory=dict)
    """A fingerprint for each problem that has one."""
    arms: tuple[Arm, ...]
    """Only ever added to, for files are named by an arm's position."""
    versions: dict[str, str] = field(default_factory=installed_versions)

    @classmethod
    def read(cls, folder: Folder) -> "Manifest":
        if not folder.exists(MANIFEST):
            raise InputError(f"{folder} holds no results: it has no {MANIFEST}")
        with folder.reading(MANIFEST) as file:
            fields = json.loads(file.read())
            if (found := fields["format_version"]) > FORMAT_VERSION:
                raise HmstudyError(
                    f"{folder} has format version {found}, which is newer than this hmstudy reads "
                    f"(format version {FORMAT_VERSION}). Upgrade hmstudy to open it."
                )
            del fields["format_version"]
            return cls(**fields | {"arms": tuple(Arm(**arm) for arm in fields["arms"])})

    def write(self, folder: Folder) -> None:
        fields = {"format_version": FORMAT_VERSION} | asdict(self)
        text = json.dumps(fields, indent=1, ensure_ascii=False, default=lambda number: number.item())
        folder.write(MANIFEST, text.encode())
        if self.study_text:
            folder.write(STUDY_COPY, self.study_text.encode())

    def conflicts(self, new: "Manifest") -> list[str]:
        """Changes that give stored results another meaning. Further waves, replicates and arms are not among them."""
        changes = list(_changes("seed", self.seed, new.seed))
        if not self.problems.keys() & new.problems.keys():
            changes += _changes("problems", list(self.problems), list(new.problems))
        for name in filter(self.problems.__contains__, new.problems):
            before, after = self.problems[name], new.problems[name]
            changes += _changes("", before, after)
            if before == after:
                for part in ("inputs", "targets"):
                    changes += _changes(f"the order of {part}", list(before[part]), list(after[part]))
        stored = {arm.label: arm for arm in self.arms}
        for arm in new.arms:
            if old := stored.get(arm.label):
                changes += _changes("", old.settings, arm.settings)
                changes += _changes("redraw", old.repairs, arm.repairs)
                if old.runs_per_wave and arm.runs_per_wave:
                    changes += _changes("runs_per_wave", old.runs_per_wave, arm.runs_per_wave)
        return list(dict.fromkeys(changes))

    def extended(self, new: "Manifest") -> "Manifest":
        """The new plan, with room for everything stored under this one."""
        arms = {arm.label: replace(arm, waves=0) for arm in self.arms} | {arm.label: arm for arm in new.arms}
        return replace(
            new,
            problems=self.problems | new.problems,
            builtins=self.builtins | new.builtins,
            simulators=self.simulators | new.simulators,
            arms=tuple(arms.values()),
            versions=self.versions | {name: _both(self.versions.get(name), now) for name, now in new.versions.items()},
        )


def refusal(folder: Folder, changes: list[str]) -> InputError:
    return InputError(
        f"{folder} holds results of a different study: {'; '.join(changes[:8])}. "
        "Undo the change, choose another folder, or ask to overwrite what is there."
    )


def _both(before: str | None, now: str) -> str:
    """Every version that has written to the folder stays on record."""
    return ", ".join(dict.fromkeys([*(before or now).split(", "), now]))


def _changes(key: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _changes(f"{key}.{name}" if key else name, before.get(name), after.get(name))
    elif isinstance(before, dict) or isinstance(after, dict):
        yield f"{key} was {'removed' if after is None else 'added'}"
    elif before != after:
        yield f"{key} was {'not set' if before is None else before} and is now {'not set' if after is None else after}"
