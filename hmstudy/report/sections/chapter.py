"""The sections about a single match, alone or as a study's example of one problem."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from hmstudy.analysis.comparison import MATCH
from hmstudy.errors import HmstudyError
from hmstudy.examples.builtin import RESERVOIR, builtin
from hmstudy.matching.history import History
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Section, Text, not_shown
from hmstudy.report.charts.style import original_of
from hmstudy.report.sections import campaign, fields, inference, paper, sensitivity, space, targets, trust
from hmstudy.report.sections.effort import Effort
from hmstudy.report.sections.match import Match
from hmstudy.report.wording import when
from hmstudy.simulators.running import all_runs_of
from hmstudy.store.results import Results
from hmstudy.strategies import roles


def reality_section(match: Match) -> Section:
    return Section.of("Forecasts of reality", fields.forecasts_of_reality(match))


def match_sections(match: Match) -> list[Section]:
    parts = {
        "The course of the campaign": campaign.course,
        "What is left": space.what_is_left,
        "Targets and runs": targets.targets_and_runs,
        "Can the emulators be trusted?": trust.trust,
    }
    if match.subject.judged:
        parts["Which inputs matter"] = sensitivity.what_matters
        parts |= {"Outputs over NROY space": inference.forecasts, "Calibration": inference.calibrated}
        parts["What to do next"] = campaign.what_next
    return [Section.of(title, blocks(match)) for title, blocks in parts.items()]


@dataclass(frozen=True)
class Chapter:
    """The report's sections on one problem of a study, most of which show a single replicate."""

    results: Results
    problem: str

    @cached_property
    def match(self) -> dict[str, Any]:
        """The keys of the match to show: that of the preferred branch, under the first condition, with most waves."""
        waves = self.results.waves[self.results.waves["problem"] == self.problem]
        order = waves.assign(
            preferred=-waves["branch"].map(roles.preference),
            first=waves["condition"] == waves["condition"].iloc[0],
        )
        return (
            order.sort_values(["first", "preferred", "wave"], ascending=False, kind="stable").iloc[0][MATCH].to_dict()
        )

    @cached_property
    def histories(self) -> dict[str, History]:
        keys = {key: value for key, value in self.match.items() if key != "branch"}
        stored = self.results.table("waves", ["wave"], **keys)["branch"].unique()
        wanted = [
            b
            for b in stored
            if b in (*roles.FEATURED, self.match["branch"]) or (self.has_database and original_of(b) == b)
        ]
        return {branch: self.results.history(branch=branch, **keys) for branch in wanted}

    @property
    def has_database(self) -> bool:
        return all_runs_of(self.results.problems[self.problem]) is not None

    @property
    def heading(self) -> str:
        return ", ".join(filter(None, (when(len(self.results.problems) > 1, self.problem), self.match["condition"])))

    def make_up(self) -> Iterator[Block]:
        if self.results.builtins.get(self.problem) == RESERVOIR:
            caption = "The series at our reservoir's truth case, and the three values matched (the paper's figure 6)."
            yield Plot("The observations", caption, {"": views.observed_series(self.results.problems[self.problem])})
            yield Text(paper.PUBLISHED_RESERVOIR)
        if self.has_database:
            yield from paper.true_spaces(self.histories, self.match["replicate"])
        yield from paper.make_up(self.results, self.problem, self.match["condition"])

    def emulators(self) -> Iterator[Block]:
        name, chosen = self.results.builtins.get(self.problem), (*roles.FEATURED, self.match["branch"])
        featured = {branch: history for branch, history in self.histories.items() if branch in chosen}
        if len(featured) > 1:
            firsts = {branch: history.until(1) for branch, history in featured.items()}
            truth = builtin(name).truth if name else None
            yield from trust.line_plot(firsts, f"The emulators of wave 1 in replicate {self.match['replicate']}", truth)
            yield from paper.branch_validation(featured)

    def one_match(self, effort: Effort) -> Section:
        title, branch = f"One match of {self.problem}", self.match["branch"]
        under = when(self.match["condition"], f" under {self.match['condition']}")
        try:
            parts = match_sections(match := Match(self.histories[branch], effort, brief=True))
        except HmstudyError as error:
            return Section(title, [not_shown(error)])
        parts.insert(0, reality_section(match))
        return Section(
            title,
            [Text(f"Replicate {self.match['replicate']} of {branch}{under}, in full.")],
            parts,
            f"{self.problem}, {branch}",
        )
