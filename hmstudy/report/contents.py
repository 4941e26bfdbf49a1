"""The choice of a report's sections, which differ for a single match, a study and several studies."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hmstudy.analysis.comparison import MATCH, compare, waves_with_endings
from hmstudy.errors import HmstudyError
from hmstudy.matching.history import History
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Section, Text
from hmstudy.report.sections import findings, methods, paper
from hmstudy.report.sections.chapter import Chapter, match_sections, reality_section
from hmstudy.report.sections.effort import Effort
from hmstudy.report.sections.match import Match
from hmstudy.report.sections.provenance import match_provenance, provenance
from hmstudy.report.sections.study import StudySections, notes_table, wave_table
from hmstudy.report.sections.study_findings import state_of, study_findings
from hmstudy.report.wording import counted, listed
from hmstudy.store.results import Results

SECONDS_A_STEP = 0.4
MAX_CHAPTERS = 4
METHODS_AND_TERMS = "Methods and terms"
NO_WAVES = Text("No wave has finished yet, so there is nothing to show.", "warning")
APART = Text("These folders differ in their inputs or targets, so their sizes are not compared.", "warning", "Apart.")


@dataclass(frozen=True)
class Contents:
    title: str
    subtitle: str
    sections: list[Section]


def match_summary(history: History, waves: pd.DataFrame) -> list[Block]:
    return list(findings.match_findings(Match(history, Effort(SECONDS_A_STEP)), waves.iloc[-1]))


def of_match(history: History, title: str, waves: pd.DataFrame, versions: Mapping[str, Any]) -> Contents:
    problem, match, conflicts = history.problem, Match(history, Effort(SECONDS_A_STEP)), None
    with suppress(HmstudyError):  # the section on targets gives the reason
        conflicts = match.conflicts if len(match.subject.judged) > 1 else None
    plots = [next(StudySections(waves).sizes())] if len(waves) > 1 else []
    sizes = Section("Size by wave", [*plots, wave_table(waves), notes_table(history)])
    counts = [counted(len(problem.space.varying), "input"), counted(len(problem.targets), "target")]
    strategy = history.settings.strategy.name
    subtitle = f"One match of {listed(counts)}. Its strategy ({strategy}) uses {methods.describe_strategy(strategy)}."
    opening = Section("Findings", list(findings.match_findings(match, waves.iloc[-1], conflicts)))
    how = Section.of(METHODS_AND_TERMS, methods.of_match(history, versions))
    return Contents(title, subtitle, [opening, reality_section(match), sizes, *match_sections(match), how])


def of_history(history: History) -> Contents:
    contents = of_match(history, listed(history.problem.targets, 3), views.waves_of(history), {})
    contents.sections.append(Section.of("Provenance", match_provenance(history)))
    return contents


def is_one_match(results: Results) -> bool:
    return results.planned <= 1 and len(results.waves.drop_duplicates(MATCH)) == 1


def only_history(results: Results) -> History:
    return results.history(**results.waves.iloc[0][MATCH].to_dict())


def study_summary(all_results: Sequence[Results], study: StudySections) -> Iterator[Block]:
    valid = pd.concat([results.table("diagnostics", ["valid"]) for results in all_results])
    valid = valid[valid["branch"].isin(study.waves["branch"].unique())].set_index("branch")
    yield methods.what_is_compared(all_results, study.waves, study.condition)
    yield from study_findings(study, valid.get("valid", pd.Series()))


def study_of(results: Results) -> StudySections:
    """Return the sections that compare a study's branches, leaving out any repaired branch.

    A repaired branch is the best of many draws, so it is no fair rival to the others, and has its own section.
    """
    waves = waves_with_endings(results)
    return StudySections(
        waves[~waves["branch"].isin([arm.branch for arm in results.arms if arm.repairs])], results.swept
    )


def of_results(results: Results) -> Contents:
    state, last = list[Block](state_of(results)), Section.of("Provenance", provenance(results))
    if results.waves.empty:
        return Contents(results.name, "", [Section("Findings", [*state, NO_WAVES]), last])
    study = study_of(results)
    published = Section.of("Beside the paper", paper.published_tables(results, study.summary))
    if is_one_match(results):
        contents = of_match(only_history(results), results.name, results.waves, results.manifest.versions)
        contents.sections[0].blocks[:0] = state
        causes = results.table("stops").query("not failed")["cause"]
        contents.sections[0].blocks.extend(Text(f"{cause[0].upper()}{cause[1:]}.", lead="Stopped.") for cause in causes)
        chapter = Chapter(results, results.waves["problem"].iloc[0])
        if chapter.problem in results.builtins or chapter.has_database:
            contents.sections.append(Section.of("Against the truth", chapter.make_up()))
        contents.sections.extend([published, last])
        return contents
    opening = Section.of("Findings", study_summary([results], study))
    opening.blocks[:0] = state
    opening.blocks[-1:-1] = paper.redraw_finding(results)
    problems = list(results.waves["problem"].unique())
    chapters = [Chapter(results, problem) for problem in problems[:MAX_CHAPTERS]]
    topics = [
        Section(
            title, subsections=[Section.of(chapter.heading, blocks(chapter), chapter.heading) for chapter in chapters]
        )
        for title, blocks in (("Inside NROY space", Chapter.make_up), ("Emulators compared", Chapter.emulators))
    ]
    matches = [chapter.one_match(Effort(SECONDS_A_STEP / 2 / len(chapters))) for chapter in chapters]
    if rest := problems[MAX_CHAPTERS:]:
        text = f"For as close a look at {listed(rest)}, use hm.write_report(results.history(problem), path)."
        matches.append(Section("Other problems", [Text(text)]))
    redrawn = Section.of("Sensitivity to the design", paper.redraws(results))
    how = Section.of(METHODS_AND_TERMS, methods.of_study([results], study.waves))
    sections = [opening, redrawn, *study.all(), published, *topics, *matches, how, last]
    return Contents(results.name, _extent(study.waves), sections)


def _extent(waves: pd.DataFrame) -> str:
    nouns = {
        "problem": ("problem",),
        "condition": ("condition",),
        "branch": ("branch", "branches"),
        "replicate": ("replicate",),
    }
    counts = [
        counted(waves[key].nunique(), *noun)
        for key, noun in nouns.items()
        if key != "condition" or waves[key].nunique() > 1
    ]
    return listed([*counts, counted(waves["wave"].max(), "wave")]) + "."


def of_several(all_results: Sequence[Results]) -> Contents:
    """Return the contents of a report that compares several results folders, treating each as a condition."""
    labelled = _by_label(all_results)
    state = [text for results in all_results for text in state_of(results)]
    last = Section(
        "Provenance", subsections=[Section.of(label, provenance(results), label) for label, results in labelled.items()]
    )
    title, waves = listed(labelled), _merged_waves(labelled)
    if waves.empty:
        return Contents(title, "", [Section("Findings", [*state, NO_WAVES]), last])
    study = StudySections(waves, condition="Condition" if any(each.swept for each in all_results) else "Folder")
    if not study.comparisons and not waves.duplicated(["problem", "branch", "replicate", "wave"]).any():
        # Folders that share no branch differ by just that.
        by_branch = compare(waves.assign(condition=""))
        study.comparisons.update({"branch": by_branch} if len(by_branch) else {})
    opening = Section.of("Findings", study_summary(all_results, study))
    opening.blocks[:0] = state
    if waves.groupby("problem")["folder"].nunique().max() == 1 < len(labelled):
        opening.blocks.insert(0, APART)
    ranges = Section.of("What is left", _ranges_side_by_side(labelled))
    return Contents(
        title,
        f"{counted(len(labelled), 'folder')}: {_extent(waves.assign(condition=''))}",
        [opening, *study.all(), ranges, Section.of(METHODS_AND_TERMS, methods.of_study(all_results, waves)), last],
    )


def _by_label(all_results: Sequence[Results]) -> dict[str, Results]:
    """Return the results labelled by the shortest ends of their folders' paths that tell them apart."""
    folders = {str(results.folder): results for results in all_results}
    for depth in range(1, max(map(len, folders))):
        labelled = {"/".join(path.split("/")[-depth:]): results for path, results in folders.items()}
        if len(labelled) == len(folders):
            break
    return labelled


def _merged_waves(labelled: dict[str, Results]) -> pd.DataFrame:
    """Return one table of all the folders' waves, with each folder's label in its conditions.

    Problems count as one if they have the same inputs, constraints and targets, whatever they are called. They then
    take the first one's name. Different problems of one name are told apart by their folders.
    """
    known: dict[str, object] = {}
    tables = []
    for label, results in labelled.items():
        renamed: dict[str, str] = {}
        swept = {
            (key, str(value)) for arm in results.arms for key, value in arm.swept.items() if key.startswith("targets.")
        }
        for name, problem in results.problems.items():
            posed = results.builtins.get(name), problem.inputs, problem.constraints, problem.targets, swept
            same = (other for other, theirs in known.items() if theirs == posed and other not in renamed.values())
            renamed[name] = next(same, f"{name} ({label})" if name in known else name)
            known[renamed[name]] = posed
        waves = waves_with_endings(results)
        conditions = [f"{label}: {condition}" if condition else label for condition in waves["condition"]]
        tables.append(waves.assign(problem=waves["problem"].map(renamed), condition=conditions, folder=label))
    return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)


def _ranges_side_by_side(labelled: dict[str, Results]) -> Iterator[Block]:
    matches = {label: only_history(results) for label, results in labelled.items() if is_one_match(results)}
    spaces = [history.problem.space for history in matches.values()]
    if len(spaces) > 1 and all(space == spaces[0] for space in spaces):
        caption = "Lines run from the lowest to the highest value in a sample of NROY space. Bars hold 90% of it."
        yield Plot("Each input's range", caption, {"": views.ranges(matches)})
