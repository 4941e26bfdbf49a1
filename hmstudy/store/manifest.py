"""What a results folder holds and is meant to hold, and which changes to that would mix unlike results."""

import json
import platform
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from importlib.metadata import version
from typing import Any, NamedTuple

from hmstudy.errors import DamagedError, HmstudyError, InputError
from hmstudy.store.folder import Folder
from hmstudy.store.layout import MANIFEST, holds_results

FORMAT_VERSION = 2
LATER_DESIGN, TRUTH_OF = "later design", "truth of "
LONGEST_SHOWN = 150
PACKAGES = ("hmstudy", "numba", "numpy", "pandas", "pyarrow", "ray", "scipy")

Label = tuple[str, str, str]


@dataclass(frozen=True, kw_only=True)
class Arm:
    """One branch of one problem under one condition of a sweep. Each replicate of it is a match."""

    problem: str
    condition: str = ""
    branch: str
    waves: int
    """How many are planned, which is 0 for an arm that the study file no longer asks for."""
    runs_per_wave: int | None = None
    """The planned size of a wave, or None when the runs are made elsewhere."""
    earlier_sizes: list[int] = field(default_factory=list)
    """The sizes of the first waves, where they were planned apart or were made before `runs_per_wave` changed."""
    settings: dict[str, Any]
    budget: dict[str, Any] = field(default_factory=dict)
    """The arguments of `matching.budget.Budget`."""
    approximated: bool = False
    """Whether its first design has runs of approximations, and so is not that of the other branches."""
    plugins: dict[str, str] = field(default_factory=dict)
    """A digest of the user's own `emulator` and `design`, where it has them.

    A design that leaves the first wave to the default is under LATER_DESIGN.
    """
    scores: dict[str, str] = field(default_factory=dict)
    """The entries of the manifest's `scores` with which this arm's waves were scored."""
    perfect_model: bool = False
    noise: float = 1.0
    swept: dict[str, Any] = field(default_factory=dict)
    repairs: dict[str, Any] | None = None
    """For a branch that carries on from a redrawn wave: `branch`, `wave`, `draws` and `what`."""

    @property
    def label(self) -> Label:
        return self.problem, self.condition, self.branch

    def size(self, wave: int) -> int:
        """Return how many design points a wave has. Revisions do not count as waves here."""
        return self.earlier_sizes[wave - 1] if wave <= len(self.earlier_sizes) else self.runs_per_wave or 0

    @property
    def size_group(self) -> tuple[str, Any]:
        """Arms that have this in common have waves of the same sizes."""
        return self.problem, self.swept.get("runs_per_wave")

    @property
    def has_own_problem(self) -> bool:
        """Whether its observations or errors are not those that the plan's problem has, so that its waves must say."""
        return self.perfect_model or any(key.startswith("targets.") for key in self.swept)

    def edited(self, new: "Arm") -> bool:
        """Return whether a user's own code for this arm has changed, so that its waves must be made again."""
        own = bool(self.plugins and new.plugins)
        return own and (self.plugins, self.settings["strategy"]) != (new.plugins, new.settings["strategy"])

    def after_sizes(self, made: list[int]) -> "Arm":
        sizes = made + self.earlier_sizes[len(made) :]
        return replace(self, earlier_sizes=[] if set(sizes) <= {self.runs_per_wave} else sizes)

    def __str__(self) -> str:
        return " ".join(filter(None, (self.problem, self.branch, self.condition and f"({self.condition})")))


class Revised(NamedTuple):
    """The versions of its problem that one match goes through. The first is 0, and each revision makes the next."""

    first: int = 0
    waves: tuple[int, ...] = ()
    """The number of the wave at which it takes on each later version."""

    def of_runs(self, waves: int) -> int:
        """Count those of a match's first so many waves that are not revisions."""
        return waves - sum(wave <= waves for wave in self.waves)

    def in_all(self, waves_of_runs: int) -> int:
        """Return how many waves a match has in all when it has so many of runs, and all its revisions."""
        return max((waves_of_runs + len(self.waves), *self.waves))


def installed_versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {package: version(package) for package in PACKAGES}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The plan of a study: its problems and its arms."""

    format_version: int = FORMAT_VERSION
    name: str
    seed: int
    replicates: int = 1
    first_replicate: int = 1
    """Whose random numbers the folder's replicate 1 has. It differs when one match of a study is saved alone."""
    study_text: str = ""
    problems: dict[str, dict[str, Any]]
    """Each problem by name, as `store.problems.describe` gives it."""
    builtins: dict[str, str] = field(default_factory=dict)
    arms: tuple[Arm, ...]
    """Every arm that was ever planned. None is removed or moved, because waves are filed by an arm's position."""
    versions: dict[str, str] = field(default_factory=installed_versions)
    scores: dict[str, str] = field(default_factory=dict)
    """A digest of each of the user's own scores, and of each problem's `truth` under TRUTH_OF and its name."""
    revisions: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """The revisions of each problem. Each has the problem `before` it, the values `earlier`, its `date`, and `waves`.

    The last has a list for each arm's position, with the revision's wave in each replicate, or 0 if that had no runs.
    """

    def revised(self, replicate: int, arm: int) -> Revised:
        listed = (each["waves"].get(str(arm), ()) for each in self.revisions.get(self.arms[arm].problem, ()))
        waves = [each[replicate - 1] if replicate <= len(each) else 0 for each in listed]
        return Revised(waves.count(0), tuple(filter(None, waves)))

    @classmethod
    def read(cls, folder: Folder) -> "Manifest":
        """Read a folder's manifest. Raises DamagedError if it is lost, and InputError if there never was one."""
        if not folder.exists(MANIFEST):
            if holds_results(folder):
                raise DamagedError(f"{folder.locate(MANIFEST)} is missing")
            raise InputError(f"{folder} holds no results: it has no {MANIFEST}")
        with folder.reading(MANIFEST) as file:
            fields = json.loads(file.read())
            if (found := fields["format_version"]) > FORMAT_VERSION:
                raise HmstudyError(
                    f"{folder} has format version {found}, which is newer than this hmstudy reads "
                    f"(format version {FORMAT_VERSION}). Upgrade hmstudy to open it."
                )
            fields.pop("simulators", None)  # Format 1 kept fingerprints here.
            return cls.of_plain(fields)

    @classmethod
    def of_plain(cls, fields: dict[str, Any]) -> "Manifest":
        return replace(cls(**fields), arms=tuple(Arm(**arm) for arm in fields["arms"]))

    def text(self) -> str:
        return json.dumps(asdict(self), indent=1, ensure_ascii=False, default=lambda number: number.item())

    def conflicts(self, new: "Manifest") -> list[str]:
        """List the changes that would give stored results another meaning. More waves, replicates or arms do not."""
        changes = list(_changes("seed", self.seed, new.seed))
        changes += _changes("the replicate", self.first_replicate, new.first_replicate)
        if not self.problems.keys() & new.problems.keys():
            changes += _changes("problems", list(self.problems), list(new.problems))
        for name in filter(self.problems.__contains__, new.problems):
            before, after = (binding(each.problems[name]) for each in (self, new))
            changes += _changes("", before, after)
            if before == after:
                for part in ("inputs", "targets"):
                    changes += _changes(f"the order of {part}", list(before[part]), list(after[part]))
        stored = {arm.label: arm for arm in self.arms}
        changes += _changes("perfect_model", self.arms[0].perfect_model, new.arms[0].perfect_model)
        for arm in new.arms:
            if old := stored.get(arm.label):
                same = {"strategy": arm.settings["strategy"]} if old.edited(arm) else {}
                before, after = old.settings | same, arm.settings
                changes += _changes(f"in the branch {arm.branch}, the strategy", before["strategy"], after["strategy"])
                changes += _changes("", before | {"strategy": after["strategy"]}, after)
                changes += _changes("redraw", old.repairs, arm.repairs)
        return list(dict.fromkeys(changes))

    def edited_in(self, plan: "Manifest") -> set[int]:
        """Return the positions of the arms whose own code is different in a plan that extends this one."""
        return {at for at, (old, new) in enumerate(zip(self.arms, plan.arms, strict=False)) if old.edited(new)}

    def require_no_conflict(self, new: "Manifest", folder: Folder) -> None:
        if changes := self.conflicts(new):
            raise refusal(folder, changes, can_revise=not replace(self, problems=new.problems).conflicts(new))

    def extended(self, new: "Manifest", stored_waves: Mapping[int, int]) -> "Manifest":
        """Return the new plan, with room for everything stored under this one.

        `stored_waves` gives the most waves of runs that any replicate of each arm has. Those waves keep their sizes, in
        new replicates and branches too, so that like is compared with like.
        """
        sizes: dict[tuple[str, Any], list[int]] = {}
        for position, arm in enumerate(self.arms):
            made = [arm.size(wave) for wave in range(1, stored_waves.get(position, 0) + 1) if arm.runs_per_wave]
            sizes[arm.size_group] = max(made, sizes.get(arm.size_group, []), key=len)
        arms = {arm.label: replace(arm, waves=0) for arm in self.arms}
        for arm in new.arms:  # A revision may have added an approximation, and the runs keep the names that they have.
            approximated = arms.get(arm.label, arm).approximated
            arms[arm.label] = replace(arm.after_sizes(sizes.get(arm.size_group, [])), approximated=approximated)
        return replace(
            new,
            problems=self.problems | new.problems,
            builtins=self.builtins | new.builtins,
            arms=tuple(arms.values()),
            revisions=self.revisions,
            scores=self.scores | new.scores,
            versions=self.versions | {name: _both(self.versions.get(name), now) for name, now in new.versions.items()},
        )


def binding(described: dict[str, Any]) -> dict[str, Any]:
    """Return a stored problem without the keys that change no wave."""
    return {key: value for key, value in described.items() if key not in ("priors", "candidates")}


def refusal(folder: Folder, changes: list[str], can_revise: bool = False) -> InputError:
    revise = "To keep the runs and change the problem, use `hmstudy revise`, or `revise` on the match. Otherwise, undo"
    return InputError(
        f"{folder} holds results of a different study: {'; '.join(changes[:8])}. "
        f"{revise if can_revise else 'Undo'} the change, choose another folder, or ask to overwrite what is there."
    )


def _both(before: str | None, now: str) -> str:
    """Add a version to a list of those that have written to the folder."""
    return ", ".join(dict.fromkeys([*(before or now).split(", "), now]))


def _changes(key: str, before: Any, after: Any) -> Iterator[str]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in before | after:
            yield from _changes(f"{key}.{name}" if key else name, before.get(name), after.get(name))
    elif isinstance(before, dict) or isinstance(after, dict):
        yield f"{key} was {'removed' if after is None else 'added'}"
    elif before != after and max(len(str(before)), len(str(after))) > LONGEST_SHOWN:
        yield f"{key} has changed"
    elif before != after:
        yield f"{key} was {'not set' if before is None else before} and is now {'not set' if after is None else after}"
