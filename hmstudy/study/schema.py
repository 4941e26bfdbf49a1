"""The keys of a study file."""

import math
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainValidator, field_validator, model_validator
from pydantic import Field as Key

from hmstudy.errors import InputError
from hmstudy.files.numbers import NUMBER
from hmstudy.files.observations import read_field, with_files_read
from hmstudy.matching.budget import MAX_WAVES
from hmstudy.problem import MAX_RUNS, Field, Input, Output, Problem, Target
from hmstudy.problem.outputs import Family, ScaleName
from hmstudy.problem.priors import InputPrior
from hmstudy.strategies import roles
from hmstudy.strategies.own import Region, Training
from hmstudy.strategies.protocol import BaseStrategy, Design, Lengths
from hmstudy.study.keys import WINDOWS_PATH, Caseless, Count, Keys, Number, PathText, Several, Whole

MAX_REPLICATES = 100_000
SWEPT_PARTS = ("targets", "simulator", "branches")

Runs = Annotated[Count, Key(le=MAX_RUNS)]
Waves = Annotated[Count, Key(le=MAX_WAVES)]
Positive = Annotated[Number, Key(gt=0, allow_inf_nan=False)]
Argument = Annotated[str, BeforeValidator(lambda word: str(word) if isinstance(word, int | float) else word)]


def _each_once(values: tuple[object, ...]) -> tuple[object, ...]:
    if not values or len(set(values)) < len(values):
        raise ValueError("must list one value or more, each once")
    return values


def _is_a_word(typed: object) -> bool:
    return isinstance(typed, str) and not re.fullmatch(NUMBER, typed.strip().lower().replace(",", "."))


class InputKeys(Keys):
    low: Number | None = None
    high: Number | None = None
    scale: Caseless[str] = "linear"
    integer: bool = False
    choices: Several[str] = ()

    @model_validator(mode="after")
    def _one_form(self) -> "InputKeys":
        if self.choices and self.model_fields_set != {"choices"}:
            raise ValueError("an input that has choices takes no other key")
        if not self.choices and (absent := {"low", "high"} - self.model_fields_set):
            raise ValueError(f"{max(absent)} is required")
        return self

    @classmethod
    def from_shorthand(cls, typed: Any) -> Any:
        """Spell out `[low, high]`, `"switch"`, a list of choices, or a number at which the input is held fixed."""
        if isinstance(typed, str) and typed.strip().lower() == "switch":
            return {"low": 0, "high": 1, "integer": True}
        if isinstance(typed, list) and typed and all(map(_is_a_word, typed)):
            return {"choices": typed}
        if isinstance(typed, list) and len(typed) == 2:
            return {"low": typed[0], "high": typed[1]}
        if re.fullmatch(NUMBER, str(typed).strip().lower()):
            return {"low": typed, "high": typed}
        if not isinstance(typed, dict):
            raise ValueError(
                f'must be {{ low = ..., high = ... }}, [low, high], "switch", choices or a number, not {typed!r}'
            )
        return typed

    def build(self) -> Input:
        return Input.choice(self.choices) if self.choices else Input(**self.model_dump())


class TargetKeys(Keys):
    value: Number | None = None
    low: Number | None = None
    high: Number | None = None
    sd: Number = 0.0
    discrepancy_sd: Number = 0.0
    from_wave: Count = 1

    @model_validator(mode="after")
    def _one_form(self) -> "TargetKeys":
        if (self.value is None) == (self.low is None and self.high is None):
            raise ValueError("give either value and sd, or low and high (one of them may be left out)")
        return self

    def build(self, folder: Path) -> Target:
        errors = self.model_dump(include={"sd", "discrepancy_sd", "from_wave"})
        if self.value is not None:
            return Target(self.value, **errors)
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        return Target.between(low, high, **errors)


class FieldKeys(Keys):
    """A target that is a series or a map. `hm.Field` checks the values of its keys."""

    observed: PathText | list[Any]
    column: Count | str | None = None
    at: Any = None
    sd: Any = 0.0
    length: Any = None
    covariance: PathText | list[Any] | None = None
    discrepancy_sd: Any = 0.0
    discrepancy_length: Any = None
    simulated_at: Any = None
    from_wave: Count = 1

    def build(self, folder: Path) -> Field:
        def located(given: Any) -> Any:
            if isinstance(given, dict):
                return {name: located(axis) for name, axis in given.items()}
            return folder / Path(given.translate(WINDOWS_PATH)).expanduser() if isinstance(given, str) else given

        options = self.model_dump(exclude={"observed", "column"}, exclude_unset=True)
        options |= {key: located(options[key]) for key in ("covariance", "simulated_at") if key in options}
        options |= {key: _prior(key, value) for key, value in options.items() if key.startswith("discrepancy")}
        if isinstance(self.observed, str):
            return read_field(located(self.observed), self.column, **options)
        return Field(self.observed, **with_files_read(options))


def _prior(key: str, given: Any) -> Any:
    """Read `{ low = ..., high = ... }` as a prior that is uniform on the log scale. Anything else is unchanged."""
    if not isinstance(given, dict):
        return given
    from scipy.stats import loguniform

    ends: list[Any] = [given.get(end) for end in ("low", "high")]
    if len(given) != 2 or not all(type(end) in (int, float) for end in ends) or not 0 < ends[0] < ends[1] < math.inf:
        raise InputError(f"to learn {key}, give {{ low = ..., high = ... }} with 0 < low < high")
    return loguniform(*ends)


def _target_keys(typed: Any) -> TargetKeys | FieldKeys:
    """Check a target's keys as those of a field if they include `observed`, and otherwise as those of a number."""
    is_field = isinstance(typed, dict) and any(str(key).strip().lower() == "observed" for key in typed)
    if isinstance(typed, dict) and isinstance(typed.get("value"), list):
        raise ValueError("value is one number; for a series or a map, write observed = [...]")
    return (FieldKeys if is_field else TargetKeys).model_validate(typed)


class OutputKeys(Keys):
    low: Number = -math.inf
    high: Number = math.inf
    scale: Caseless[ScaleName] | None = None
    kernel: Caseless[Family] | None = None
    noise_sd: Number | None = None

    def build(self) -> Output:
        return Output(**self.model_dump())


KEYS_OF_KIND = {
    "function": {"batch", "batch_size", "cpus", "files", "parameters"},
    "command": {"input_file", "template", "output_file", "files", "timeout", "retries", "cpus", "folder", "columns"}
    | {"parameters"},
    "database": {"columns"},
}


class SimulatorKeys(Keys):
    function: PathText | None = None
    command: tuple[Argument, ...] | None = None
    database: PathText | None = None
    batch: bool | None = None
    batch_size: Count | None = None
    cpus: Positive = 1
    files: Several[PathText] = ()
    input_file: PathText | None = None
    template: PathText | None = None
    output_file: PathText | None = None
    timeout: Positive | None = None
    retries: Whole = 0
    folder: PathText | None = None
    parameters: dict[str, Any] = Key(default_factory=dict)
    columns: dict[str, str] = Key(default_factory=dict)

    @field_validator("command", mode="before")
    @classmethod
    def _no_shell(cls, command: object) -> object:
        if isinstance(command, str):
            raise ValueError(f"must be a list of arguments, as no shell is used: {command.split()}")
        return command

    @model_validator(mode="after")
    def _one_kind(self) -> "SimulatorKeys":
        if self.model_fields_set == {"cost"}:
            return self
        kinds = self.model_fields_set & set(KEYS_OF_KIND)
        if len(kinds) != 1:
            raise ValueError("give exactly one of function, command and database")
        [kind] = kinds
        if stray := self.model_fields_set - kinds - KEYS_OF_KIND[kind] - {"cost"}:
            raise ValueError(f"{min(stray)} is not for a {kind}. Allowed: {', '.join(sorted(KEYS_OF_KIND[kind]))}")
        return self


class ApproximationKeys(SimulatorKeys):
    """The keys of a simulator, which may all be left out if the runs are only added from files, and a cost."""

    cost: Positive


def prior_of(typed: dict[str, Any]) -> InputPrior:
    """Read `{ distribution = "norm", loc = 0, scale = 1 }`, or a table with a weight for each choice."""
    arguments = dict(typed)
    return InputPrior(arguments.pop("distribution") if isinstance(typed.get("distribution"), str) else "", arguments)


class DatabaseKeys(Keys):
    path: PathText | None = None
    runs: Count = 20_000
    columns: dict[str, str] = Key(default_factory=dict)


def _schedule(sizes: tuple[int, ...]) -> int | str:
    return sizes[0] if len(sizes) == 1 else "/".join(map(str, sizes))


def _flattened(table: dict[str, Any], start: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= _flattened(value, f"{start}{key}.") if isinstance(value, dict) else {start + key: value}
    return flat


class SweepKeys(Keys):
    """Keys that have dots in them, or are tables, are gathered in `parts`."""

    runs_per_wave: Several[Annotated[Several[Runs], Key(min_length=1), AfterValidator(_schedule)]] = ()
    waves: Several[Waves] = ()
    design: Several[Caseless[Design]] = ()
    degree: Several[Count] = ()
    lengths: Several[Caseless[Lengths]] = ()
    cutoff: Several[Positive] = ()
    nth: Several[Count] = ()
    survivors: Several[Count] = ()
    repeats: Several[Count] = ()
    noise: Several[Annotated[Number, Key(ge=0, allow_inf_nan=False)]] = ()

    parts: dict[str, Annotated[Several[bool | int | float | str], AfterValidator(_each_once)]] = Key(
        default_factory=dict
    )

    _distinct = field_validator("*")(lambda values: values if isinstance(values, dict) else _each_once(values))

    @classmethod
    def gathered(cls, typed: Any) -> Any:
        if not isinstance(typed, dict):
            return typed
        parts = {key: values for key, values in _flattened(typed).items() if "." in key}
        for key in (key for key in parts if key.partition(".")[0] not in SWEPT_PARTS):
            raise ValueError(f"{key} must begin with one of {', '.join(SWEPT_PARTS)}")
        plain = {key: values for key, values in _flattened(typed).items() if key not in parts}
        return plain | ({"parts": parts} if parts else {})

    def grid(self) -> dict[str, tuple[Any, ...]]:
        return {key: getattr(self, key) for key in self.model_fields_set - {"parts"}} | self.parts


class Redraw(Keys):
    """The table `[redraw]`. If `branches` or `waves` is left out, it is all of the study's."""

    branches: Several[Caseless[str]] | None = None
    waves: Several[Count] | None = None
    draws: Count = 20
    what: Annotated[Several[Caseless[Literal["design", "fit"]]], Key(min_length=1)] = ("design", "fit")


class ProblemKeys(Keys):
    """The keys that state one problem: at the top of a study file, or in a table under `[problems]`."""

    forecasts: Several[str] = ()
    missing: Several[Number] = ()
    deterministic: bool = False
    constraints: Several[str] = ()
    crashes_rule_out: bool = False
    truth: PathText | None = None
    inputs: dict[str, Annotated[InputKeys, BeforeValidator(InputKeys.from_shorthand)]] = Key(default_factory=dict)
    targets: dict[str, Annotated[Any, PlainValidator(_target_keys)]] = Key(default_factory=dict)
    declared: dict[str, OutputKeys] = Key(default_factory=dict)
    priors: dict[str, dict[str, Any]] = Key(default_factory=dict)
    candidates: dict[str, Positive] = Key(default_factory=dict)
    simulator: SimulatorKeys | None = None
    approximations: dict[str, ApproximationKeys] = Key(default_factory=dict)


class BranchKeys(Keys):
    """The arguments of `hm.Strategy`, with each piece of code named as a simulator's function is."""

    emulator: PathText | None = None
    design: PathText | None = None
    train_on: Caseless[Training] = "all runs"
    region: Caseless[Region] | None = None
    parameters: dict[str, Any] = Key(default_factory=dict)


def _by_name(typed: Any) -> Any:
    """Spell a list of built-in names out as a table from each to itself."""
    if isinstance(typed, dict):
        return typed
    names = list(typed) if isinstance(typed, list | tuple) else [typed]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"must be a list of built-in names, or a table that gives each a name, not {typed!r}")
    return {name: name for name in _each_once(tuple(name.strip().lower() for name in names))}


def _one_of(live: type, called: str, keys: type[Keys]) -> PlainValidator:
    """Return the check of an entry that is a built-in name, a table of keys or, from Python, the thing itself."""

    def checked(typed: Any) -> Any:
        if not isinstance(typed, live | str | dict):
            raise ValueError(f"must be a built-in name, a table of keys or an {called}, not {typed!r}")
        return (
            keys.model_validate(typed)
            if isinstance(typed, dict)
            else typed.strip().lower()
            if isinstance(typed, str)
            else typed
        )

    return PlainValidator(checked)


def _code(typed: Any) -> Any:
    if not (callable(typed) or isinstance(typed, str)):
        raise ValueError(f'must be a function, or its name as in "scores.py:width", not {typed!r}')
    return typed


class StudyKeys(ProblemKeys):
    name: Argument | None = None
    seed: Whole = 1
    waves: Waves | None = None
    runs_per_wave: Several[Runs] = ()
    max_runs: Count | None = None
    max_hours: Positive | None = None
    until_converged: bool = False
    until_size: Positive | None = None
    replicates: Annotated[Count, Key(le=MAX_REPLICATES)] = 1
    branches: Annotated[
        dict[str, Annotated[Any, _one_of(BaseStrategy, "hm.Strategy", BranchKeys)]],
        BeforeValidator(_by_name),
        Key(min_length=1),
    ] = Key(default_factory=lambda: {roles.DEFAULT: roles.DEFAULT})
    problems: Annotated[
        dict[str, Annotated[Any, _one_of(Problem, "hm.Problem", ProblemKeys)]], BeforeValidator(_by_name)
    ] = Key(default_factory=dict)
    perfect_model: bool = False
    scores: dict[str, Annotated[Any, PlainValidator(_code)]] = Key(default_factory=dict)
    cutoff: Positive | None = None
    nth: Count | None = None
    design: Caseless[Design] | None = None
    degree: Count | None = None
    lengths: Caseless[Lengths] | None = None
    survivors: Count | None = None
    repeats: Count | None = None
    earlier: dict[str, Any] = Key(default_factory=dict)
    database: DatabaseKeys | None = None
    sweep: Annotated[SweepKeys, BeforeValidator(SweepKeys.gathered)] = Key(default_factory=SweepKeys)
    redraw: Redraw | None = None

    @field_validator("name")
    @classmethod
    def _folder_name(cls, name: str) -> str:
        if not name.strip(". ") or set(name) & set("/\\") or not name.replace("\u200d", "").isprintable():
            raise ValueError(f"must be fit to name a folder, with no slash, not {name!r}")
        return name.strip()
