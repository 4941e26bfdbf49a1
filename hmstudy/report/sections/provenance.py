"""The section on where the results came from, and how to get them again."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.matching.history import History
from hmstudy.problem import Field, Problem, Target
from hmstudy.problem.fields import Prior
from hmstudy.report.blocks import Block, Code, Table
from hmstudy.report.sections.match import describe_target
from hmstudy.report.wording import number, when
from hmstudy.store.results import Results


def _targets(problems: dict[str, Problem]) -> Table:
    rows = [
        {"problem": when(len(problems) > 1, name), "output": output, "target": target}
        for name, problem in problems.items()
        for output, target in problem.targets.items()
    ]
    late = any(target.from_wave > 1 for problem in problems.values() for target in problem.targets.values())
    return Table.of(
        "Targets",
        "",
        pd.DataFrame(rows),
        {"Problem": "problem", "Output": "output"},
        {
            "Target": lambda row: describe_target(row.target),
            "Observation sd": lambda row: _sd(row.target, "sd", "length"),
            "Discrepancy sd": lambda row: _sd(row.target, "discrepancy_sd", "discrepancy_length"),
            "From wave": lambda row: row.target.from_wave if late else "",
        },
    )


def _sd(target: Target | Field, sd: str, length: str) -> str:
    if sd == "sd" and getattr(target, "covariance", None) is not None:
        return "a covariance matrix"
    lengths = getattr(target, length, None)
    return _span(getattr(target, sd)) + ("" if lengths is None else f", with length {_span(lengths)}")


def _span(values: Any) -> str:
    if isinstance(values, Prior):
        return "learned"
    return " to ".join(dict.fromkeys(number(float(end)) for end in (np.nanmin(values), np.nanmax(values))))


def _record(facts: dict[str, object]) -> Table:
    facts = facts | {"Report made with": f"hmstudy {version('hmstudy')}, plotly {version('plotly')}"}
    return Table("The record", "", ["Item", "Value"], [[item, str(value)] for item, value in facts.items() if value], 2)


def _settings(settings: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {value}" for key, value in settings.items() if value is not None)


def match_provenance(history: History) -> Iterator[Block]:
    yield _record({"Seed": str(history.seed.entropy), "Settings": _settings(history.settings.plain())})
    yield _targets({"": history.problem})


def _as_run(results: Results) -> str:
    """Return the study file with the number of replicates that was run, which an argument may have set."""
    top, *tables = re.split(r"(?m)^(?=\s*\[)", results.study_text, maxsplit=1)
    stated = re.search(r"(?m)^[ \t]*replicates\s*=\s*([\d_]+).*\n?", top)
    if (int(stated[1]) if stated else 1) == results.replicates:
        return results.study_text
    rest = top.replace(stated[0], "") if stated else top
    return "".join([f"replicates = {results.replicates}  # Set when the study was run.\n", rest, *tables])


def provenance(results: Results) -> Iterator[Block]:
    """Yield the blocks on how a study's results were made, without the folder's path, as the report may be sent on."""
    record: dict[str, Any] = results.provenance
    versions = ", ".join(f"{package} {numbers}" for package, numbers in record["versions"].items())
    facts: dict[str, object] = {
        "Seed": str(record["seed"]),
        "Replicates": f"{results.replicates:,}",
        "Matches finished": f"{results.finished:,} of {results.planned:,}",
        "Settings": when(not results.study_text, _settings(results.arm().settings | {"strategy": None})),
        "Rule": "; ".join(results.waves["rule"].unique()[:8]),
        "Size found by": ", ".join(results.waves["method"].unique()),
        "Computed with": versions,
        "Results format": f"version {record['format_version']}",
    }
    yield _record(facts)
    yield _targets(results.problems)
    yield Table.of(
        "Matches that failed for good",
        "",
        results.failures,
        {heading.capitalize(): heading for heading in ("problem", "condition", "branch", "replicate", "wave", "cause")},
        {},
    )
    if results.study_text:
        yield Code("The study file, as it was run", _as_run(results))
