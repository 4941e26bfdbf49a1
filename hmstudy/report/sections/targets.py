"""The section on one match's runs and failures, and on what each of its targets does."""

from collections.abc import Iterator

from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Table
from hmstudy.report.charts import outputs
from hmstudy.report.sections import fields
from hmstudy.report.sections.match import Match, left_out, on_failures, pages_of
from hmstudy.report.wording import listed


def targets_and_runs(match: Match) -> Iterator[Block]:
    runs = match.history.runs
    yield from fields.against_observations(match)
    numbers = views.numbers_of(match.history)
    pages = pages_of(numbers)
    caption = "A dot for each run. Later waves should gather on the target."
    caption += left_out(sum(map(len, pages.values())), numbers, "hm.plot_runs")
    specs = {label: views.runs(match.history, names) for label, names in pages.items()}
    if specs:
        yield Plot("Runs against targets", caption, specs, "Outputs")
    failed = runs[runs["status"] != "ok"]
    if len(failed):
        caption = f"Along the inputs that best tell them from the rest. {on_failures(match.history.problem)}"
        yield Plot("Failed runs", caption, {"": views.failures(match.history)})
        causes = failed.groupby(failed["failure"].fillna("").str.slice(0, 300))["run"]
        yield Table.of(
            "Why runs failed",
            "",
            causes.agg(runs="size", ids=listed).sort_values("runs", ascending=False),
            {"Message": "Index", "Which runs": "ids"},
            {"Runs": lambda row: f"{row.runs:,}"},
        )
    if len(match.subject.judged) > 1:
        caption = "What a target rules out alone is what dropping it would give back, under the maximum rule."
        caption += left_out(outputs.MAX_BARS, list(match.subject.judged), "hm.ruled_out_by_target")
        yield Plot(
            "What each target rules out", caption, {"": outputs.ruled_out(match.verdicts.by_target(), match.colour)}
        )
        caption = (
            "The space that two targets both keep, over what they would if they were independent. Purple pairs "
            "pull apart, and green pairs say much the same. A blank means too little is kept to tell."
        )
        caption += left_out(outputs.MAX_MATRIX_NAMES, list(match.subject.judged), "hm.target_conflicts")
        yield Plot("Which targets conflict", caption, {"": outputs.conflicts(match.conflicts)})
