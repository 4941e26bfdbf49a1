"""One match in full: what is left, the targets, the emulators, sensitivity, forecasts and calibration."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.analysis import calibration, sensitivity
from hmstudy.analysis.ranges import most_constrained, nroy_ranges
from hmstudy.analysis.subject import Subject
from hmstudy.analysis.targets import TargetVerdicts
from hmstudy.analysis.uncertainty import uncertainty
from hmstudy.emulators.emulator import Emulator
from hmstudy.matching.history import History, Wave
from hmstudy.problem import Target
from hmstudy.report import views
from hmstudy.report.blocks import Block, Plot, Section, Table, Text
from hmstudy.report.charts import emulators, outputs
from hmstudy.report.charts.panels import thinned
from hmstudy.report.sections.effort import Effort, TooCostlyError, mean_seconds, prediction_seconds
from hmstudy.report.wording import counted, digits_for, listed, number, percent, share, when

MAX_WAVES, MAX_PAGES, MAX_VALIDATION_PLOTS, MAX_SENSITIVITIES = 5, 4, 24, 8
# A realisation of an emulator costs this much more a point than its mean.
REALISATION_SECONDS = 1e-5
SEARCHED_CELLS = 500
CALL_SECONDS = 1e-4


def _pages(names: list[str]) -> dict[str, list[str]]:
    pages = [names[start : start + views.PANELS] for start in range(0, len(names), views.PANELS)][:MAX_PAGES]
    return {f"{page[0]} to {page[-1]}": page for page in pages}


def _left_out(shown: int, names: list[str], function: str) -> str:
    return f" {shown} of the {len(names):,} are shown; {function} gives any other." if shown < len(names) else ""


def describe_target(target: Target | None) -> str:
    if target is None:
        return "forecast"
    if target.low == target.high:
        return f"{target.value:.8g}"
    if target.high == float("inf"):
        return f"at least {target.low:.8g}"
    return f"at most {target.high:.8g}" if target.low == -float("inf") else f"{target.low:.8g} to {target.high:.8g}"


def checked_outputs(wave: Wave) -> list[str]:
    """Those that fail validation come first."""
    return [row.output for row in sorted(wave.diagnostics.itertuples(), key=lambda row: row.valid)]


def line_plot(histories: dict[str, History], whose: str, truth: Any = None) -> Iterator[Block]:
    """From the run of wave 1 that is nearest its target to that run's nearest neighbour, or across a lone input."""
    history = next(iter(histories.values()))
    space, runs, specs = history.problem.space, history.waves[0].runs, {}
    shared = [name for name in history.problem.targets if all(name in each.nroy.targets for each in histories.values())]
    for output in shared[:MAX_SENSITIVITIES]:
        made = runs[np.isfinite(runs[output]) & ~runs["held_back"]].drop_duplicates(space.names)
        if space.dimension == 1 or len(made) < 2:
            ends = space.from_cube(np.outer([-1.0, 1.0], np.ones(space.dimension)))
        else:
            cube, misses = space.to_cube(made), history.problem.targets[output].distance(made[output].to_numpy())
            ends = made.iloc[np.argsort(np.linalg.norm(cube - cube[np.argmin(misses)], axis=1))[:2]]
        specs[output] = views.along_line(histories, ends[:1], ends[1:], output, truth=truth)
    if specs:
        where = when(space.dimension > 1, ", from the run of wave 1 that came nearest the target to its neighbour")
        yield Plot("Along a line", f"{whose}, with 99% bounds{where} (the paper's figures 1 and 2).", specs, "Output")


def _figure(column: str, low: str, high: str, row: Any) -> str:
    """With enough digits to tell the row's limits apart."""
    value = getattr(row, column)
    return number(value, digits_for(value, getattr(row, high) - getattr(row, low)))


@dataclass(frozen=True)
class MatchSections:
    history: History
    effort: Effort
    brief: bool = False
    """As one of several in a study: only its first and last waves are on offer."""

    def all(self) -> list[Section]:
        parts = {
            "What is left": self.space,
            "Targets and runs": self.targets,
            "Can the emulators be trusted?": lambda: chain(self.trust(), self.line()),
        }
        if self.subject.targets:
            parts |= {"Which inputs matter": self.sensitivity, "Outputs over NROY space": self.forecasts}
            parts |= {"Calibration": self.calibration}
        return [Section.of(title, blocks()) for title, blocks in parts.items()]

    @cached_property
    def subject(self) -> Subject:
        return Subject.of(self.history)

    @cached_property
    def colour(self) -> str:
        return views.colour_of(self.history)

    @cached_property
    def waves(self) -> list[int]:
        """Those that the reader can choose among, newest first."""
        return list(thinned(pd.Series(range(len(self.history.waves), 0, -1)), 2 if self.brief else MAX_WAVES))

    def _afford(self, used: list[Emulator], least: int, most: int, function: str, times: float = 1) -> int:
        return self.effort.points(times * prediction_seconds(used), least, most, used, function)

    @staticmethod
    def _judging(history: History) -> list[Emulator]:
        return [judge.emulator for cut in history.nroy.screen.cuts for judge in cut.judges.values()]

    @cached_property
    def verdicts(self) -> TargetVerdicts:
        points = self._afford(self._judging(self.history), 500, 20_000, "hm.ruled_out_by_target")
        return TargetVerdicts.of(self.subject, None, points, 0)

    @cached_property
    def conflicts(self) -> pd.DataFrame:
        return self.verdicts.by_pair()

    def space(self) -> Iterator[Block]:
        inputs, ranges = self.history.problem.inputs, nroy_ranges(self.subject)
        if any(len(wave.sample) for wave in self.history.waves):
            caption = "Lines run from the lowest to the highest value in a sample of NROY space. Bars hold 90% of it."
            caption += _left_out(views.ROWS, list(ranges.index), "hm.plot_ranges")
            yield Plot("Each input's range, by wave", caption, {"": views.ranges(self.history)})
        if ranges["low"].notna().all():
            columns = {"Lowest": "low", "5%": "p05", "Median": "median", "95%": "p95", "Highest": "high"}
            yield Table.of(
                "Each input in NROY space",
                "In its own units, most constrained first. One can keep its whole range and still be tied to others.",
                ranges.sort_values("constraint", ascending=False),
                {"Input": "Index"},
                {"Given range": lambda row: _given(inputs[row.Index])}
                | {heading: partial(_figure, column, "low", "high") for heading, column in columns.items()}
                | {"Range left": lambda row: percent(row.range_left, 2)},
            )
        if self.subject.targets:
            yield self._matrix()

    def _matrix(self) -> Plot:
        stages = {wave: self.history.until(wave) for wave in self.waves[1:]} | {self.waves[0]: self.history}
        stages = {wave: stages[wave] for wave in self.waves if stages[wave].nroy.targets}
        widest = next((stage for stage in stages.values() if len(stage.waves[-1].sample)), self.history)
        names = most_constrained(widest, views.MATRIX_INPUTS)
        specs = {}
        for wave, stage in stages.items():
            used = self._judging(stage)
            each = SEARCHED_CELLS * (self.subject.space.dimension + 2) * sum(map(mean_seconds, used))
            each = each * len(names) ** 2 / views.MATRIX_INPUTS**2 + SEARCHED_CELLS / 5 * prediction_seconds(used)
            each += CALL_SECONDS * len(used) * len(names) ** 2
            try:
                steps = self.effort.points(each * len(stages) / 2, 4, 10, used, "hm.plot_pairs")
            except TooCostlyError:
                steps = 0
            specs[str(wave)] = views.pairs(stage, names=names, steps=steps)
            if not steps:
                break
        if len(names) == 1:
            return Plot("NROY space", "How the points that are left spread over the input.", specs, "After wave")
        caption = (
            "Below the diagonal: the share of space behind each cell that is not ruled out, lightly smoothed. Above "
            "it: the least implausibility that a search found there, pale where a match is possible. On it: each "
            "input alone. An axis closes in where little of its range is left."
        )
        caption += when(not len(self.history.waves[-1].sample), " Nothing is left, so the lightest cells come nearest.")
        caption += when(not steps, " The search would have held up this report; hm.plot_pairs makes it.")
        caption += _left_out(len(names), self.subject.space.names, "hm.plot_pairs")
        return Plot("NROY space by pairs of inputs", caption, specs, "After wave")

    def targets(self) -> Iterator[Block]:
        problem, runs = self.history.problem, self.history.runs
        pages = _pages(problem.outputs)
        caption = "A dot for each run. Later waves should gather on the target."
        caption += _left_out(sum(map(len, pages.values())), problem.outputs, "hm.plot_runs")
        specs = {label: views.runs(self.history, names) for label, names in pages.items()}
        yield Plot("Runs against targets", caption, specs, "Outputs")
        failed = runs[runs["status"] != "ok"]
        if len(failed):
            caption = "Along the inputs that best tell them from the rest. A failure alone rules nothing out."
            yield Plot("Failed runs", caption, {"": views.failures(self.history)})
            causes = failed.groupby(failed["failure"].fillna("").str.slice(0, 300))["run"]
            yield Table.of(
                "Why runs failed",
                "",
                causes.agg(runs="size", ids=listed).sort_values("runs", ascending=False),
                {"Message": "Index", "Which runs": "ids"},
                {"Runs": lambda row: f"{row.runs:,}"},
            )
        if len(self.subject.targets) > 1:
            caption = "What a target rules out alone is what dropping it would give back, under the maximum rule."
            caption += _left_out(outputs.MAX_BARS, list(self.subject.targets), "hm.ruled_out_by_target")
            yield Plot(
                "What each target rules out", caption, {"": outputs.ruled_out(self.verdicts.by_target(), self.colour)}
            )
            caption = (
                "The space that two targets both keep, over what they would if they were independent. Purple pairs "
                "pull apart, and green pairs say much the same. A blank means too little is kept to tell."
            )
            caption += _left_out(outputs.MAX_MATRIX_NAMES, list(self.subject.targets), "hm.target_conflicts")
            yield Plot("Which targets conflict", caption, {"": outputs.conflicts(self.conflicts)})

    def trust(self) -> Iterator[Block]:
        waves = [self.history.waves[wave - 1] for wave in self.waves]
        checked = [(wave.number, name) for wave in waves for name in checked_outputs(wave)]
        specs = {
            f"{name}, wave {wave}": views.validation(self.history, name, wave)
            for wave, name in checked[:MAX_VALIDATION_PLOTS]
        }
        if not specs:
            return
        caption = "Predictions of runs that the emulator was not given, with 95% intervals. About 95% should be inside."
        if self.history.settings.strategy == "adaptive":
            caption += (
                " Out-of-sample predictions were made by the wave before, whose errors this wave then allowed for."
            )
        yield Plot(
            "Validation",
            caption + _left_out(len(specs), [name for _, name in checked], "hm.plot_validation"),
            specs,
            "Emulator",
        )
        table = pd.concat(
            [wave.diagnostics.assign(wave=wave.number) for wave in reversed(self.history.waves) if wave.emulators]
        )
        yield Table.of(
            "Diagnostics",
            "LOO is leave-one-out. Errors are root mean squares, and coverage is of 95% intervals. The Mahalanobis "
            "distance of the test runs should be near their number.",
            table.assign(verdict=table["valid"].map({True: "passes", False: "FAILS"})),
            {"Output": "output", "Wave": "wave", "Check": "verdict", "Scale": "scale"},
            {
                "Runs": lambda row: f"{row.training_runs:,}",
                "Terms": lambda row: row.terms,
                "Noise sd": lambda row: number(row.noise_sd, 2),
                "LOO error": lambda row: number(row.loo_rmse, 2),
                "LOO coverage": lambda row: share(row.loo_coverage),
                "Test error": lambda row: number(row.test_rmse, 2),
                "Test coverage": lambda row: share(row.test_coverage),
                "Mahalanobis / test runs": lambda row: when(
                    row.test_runs, f"{number(row.mahalanobis, 2)} / {row.test_runs}"
                ),
            },
        )

    def line(self) -> Iterator[Block]:
        if self.subject.targets and not self.brief:
            stages = {f"wave {wave}": self.history.until(wave) for wave in self.waves[1:][-1:]}
            stages[f"wave {self.waves[0]}"] = self.history
            used = [fit for stage in stages.values() for fit in list(stage.emulators.values())[:MAX_SENSITIVITIES]]
            self._afford(used, 400, 400, "hm.plot_line")
            yield from line_plot(stages, f"Predictions after {listed(stages)}")

    def sensitivity(self) -> Iterator[Block]:
        subject, problem = self.subject, self.history.problem
        wanted = [
            name for name in (*problem.forecasts[: MAX_SENSITIVITIES // 2], *problem.outputs) if name in subject.broad
        ]
        names = list(dict.fromkeys(wanted))[:MAX_SENSITIVITIES]
        singles, pairs, effects = {}, {}, {}
        for name in names:
            emulator, share_of_step = subject.broad[name], len(names) ** 0.5
            drawn = 3 * mean_seconds(emulator) + REALISATION_SECONDS * emulator.kernel.correlated
            each = (2 * subject.space.dimension + 2) * (mean_seconds(emulator) + drawn / 32)
            points = self.effort.points(each * share_of_step / 4, 1024, 4096, [emulator], "hm.sobol")
            single, pair = sensitivity.sobol_tables(subject, name, points=points)
            chief = list(single.loc[subject.space.names].nlargest(6, "total").index)
            points = self.effort.points(200 * drawn * share_of_step, 32, 128, [emulator], "hm.main_effects")
            curves = sensitivity.main_effects(subject, name, names=chief, points=points)
            singles[name], pairs[name] = (
                emulators.sobol(single, name, self.colour),
                emulators.sobol_pairs(pair, self.colour),
            )
            effects[name] = emulators.main_effects(curves, subject.space, name, self.colour)
        caption = (
            "Sobol indices over the whole input space: the variance that an input explains alone, and with all its "
            "interactions. The 95% intervals hold the emulator's uncertainty and the error of a quick integration."
        )
        caption += when(subject.space.dimension > outputs.MAX_BARS, f" The top {outputs.MAX_BARS} inputs are shown.")
        yield Plot(
            "Shares of variance", caption + _left_out(len(names), list(subject.broad), "hm.sobol"), singles, "Output"
        )
        if subject.space.dimension > 1:
            yield Plot(
                "Two at a time", "The variance that a pair explains beyond its two main effects.", pairs, "Output"
            )
        caption = "The output along each of the inputs that matter most, averaged over the others, with a 95% band."
        yield Plot("Main effects", caption, effects, "Output")

    def forecasts(self) -> Iterator[Block]:
        subject, problem, stored = self.subject, self.history.problem, len(self.history.waves[-1].sample)
        if not stored:
            return
        count = self._afford(list(subject.emulators.values()), 300, 2000, "hm.uncertainty")
        names = [name for name in (*problem.forecasts, *problem.targets) if name in subject.emulators]
        draws = uncertainty(subject, n=min(count, stored))[names]
        specs = {
            label: outputs.uncertainty(draws[page], problem.targets, subject.rule.cutoff, self.colour)
            for label, page in _pages(names).items()
        }
        caption = f"{counted(len(draws), 'point')} of NROY space, pushed through the emulators with their own error."
        yield Plot("What the simulator would give", caption, specs, "Outputs")
        yield Table.of(
            "Forecasts and matched outputs" if problem.forecasts else "Matched outputs",
            "Quantiles of the same draws.",
            draws.quantile([0.025, 0.5, 0.975]).set_axis(["low", "median", "high"]).T,
            {"Output": "Index"},
            {"Target": lambda row: describe_target(problem.targets.get(row.Index))}
            | {
                heading: partial(_figure, column, "low", "high")
                for heading, column in (("2.5%", "low"), ("Median", "median"), ("97.5%", "high"))
            },
        )

    def calibration(self) -> Iterator[Block]:
        subject, stored = self.subject, len(self.history.waves[-1].sample)
        used = self._judging(self.history)
        count = min(max(stored, 10), 1000) if stored else 500
        # Each target sharpens the posterior, and so adds to the stages of tempering.
        moves = self._afford(used, 1, 20, "hm.posterior", times=count * (1 + len(subject.targets) ** 0.5))
        found = calibration.posterior(subject, n=count, moves=moves)
        best = calibration.best_fit(subject, starts=2, steps=min(15 * moves, 60))
        prior = "NROY space" if found.within_nroy else "all inputs"
        yield Text(
            f"History matching says which inputs cannot be ruled out. This says which are likeliest, given a uniform "
            f"prior over {prior} and normal errors of the stated sizes. It is not the paper's exp(−I) weighting. "
            f"Its {len(found.sample):,} draws have an effective sample size of {found.ess:,.0f}."
        )
        if not found.within_nroy:
            yield Text(
                "No input matches, so this shows where the simulator comes closest, not where the truth is.", "warning"
            )
        if found.ess < 100:
            yield Text(
                "That is too few to rely on. hm.posterior gives more, with a larger n and more moves.", "warning"
            )
        caption = "Many other inputs may fit nearly as well as the best."
        caption += _left_out(views.PANELS, subject.space.names, "hm.plot_posterior")
        yield Plot(
            "The posterior beside NROY space", caption, {"": views.posterior_of(subject, found, best, self.colour)}
        )
        yield Table.of(
            "The best fit and the posterior",
            "",
            found.summary().assign(best=best.point).loc[subject.space.names],
            {"Input": "Index"},
            {
                "Best fit": partial(_figure, "best", "low", "high"),
                "Posterior mean": partial(_figure, "mean", "low", "high"),
                "Sd": lambda row: number(row.sd, 2),
                "95% interval": lambda row: " to ".join(_figure(end, "low", "high", row) for end in ("low", "high")),
            },
        )
        yield Table.of(
            "The targets at the best fit",
            "",
            best.predictions,
            {"Output": "Index"},
            {
                "Target": lambda row: describe_target(subject.targets[row.Index]),
                "Prediction": lambda row: number(row.mean, min(digits_for(row.mean, 10 * row.sd), 6)),
                "Its sd": lambda row: number(row.sd, 2),
                "Implausibility": lambda row: f"{row.implausibility:.2f}" if row.implausibility < 1e6 else "over 1e6",
            },
        )


def _given(limits: Any) -> str:
    digits = 1 + digits_for(max(-limits.low, limits.high), limits.high - limits.low)
    kinds = ", ".join(kind for kind, has in (("log", limits.scale == "log"), ("integer", limits.integer)) if has)
    return f"{limits.low:.{digits}g} to {limits.high:.{digits}g}" + when(kinds, f" ({kinds})")
