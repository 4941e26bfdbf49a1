"""Any order of operations and accidents leaves each finished run in the folder, unchanged and once."""

import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from failing_disk import full_disk
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.study.file import load_study

STUDY = """name = "match"
branches = ["regression"]
survivors = 10
[inputs]
a = [0, HIGH]
b = [0, 1]
[targets]
y = { value = 1, sd = SD }
[simulator]
function = "test_record_of_runs:simulate"
"""


def study_text(high=1, sd=0.2):
    return STUDY.replace("HIGH", str(high)).replace("SD", str(sd))


SIZES = st.integers(2, 7)
ACCIDENTS = st.none() | st.tuples(st.integers(0, 30), st.booleans())
"""Nothing, or the write at which the disk fills up or Ctrl-C arrives."""

finished, runs_until_ctrl_c = [], []


def truth(a, b):
    return {"y": a + b**2, "extra": a - b}


def simulate(a, b):
    here = sys.modules["test_record_of_runs"]  # A study calls a copy of this function, which has copies of its globals.
    if here.runs_until_ctrl_c and not here.runs_until_ctrl_c.pop():
        raise KeyboardInterrupt
    here.finished.append(a)
    return truth(a, b)


class Campaign(RuleBasedStateMachine):
    """`owed` holds the input `a` of every run that must be in the folder. Runs that may be there are in `allowed`."""

    def __init__(self):
        super().__init__()
        self.home = Path(tempfile.mkdtemp())
        self.out, self.study, self.rng = self.home / "out", self.home / "study.toml", np.random.default_rng(0)
        self.study.write_text(study_text())
        self.problem = load_study(self.study).problems["match"]
        self.owed, self.allowed, self.tables = set(), set(), []
        self.reopen()

    def teardown(self):
        shutil.rmtree(self.home)

    def write_study(self, waves=1, size=5, **changes):
        """Write the problem that the folder has, with any changes."""
        problem = self.stored().problem
        text = study_text(**{"high": problem.inputs["a"].high, "sd": problem.targets["y"].sd} | changes)
        self.study.write_text(f"waves = {waves}\nruns_per_wave = {size}\n{text}")
        self.problem = load_study(self.study).problems["match"]

    def reopen(self):
        if self.out.exists():
            self.write_study()
        self.match = hm.HistoryMatch(self.problem, 1, "regression", survivors=10, folder=self.out)

    def attempt(self, action, accident=None):
        """Return whether the action went through. Runs that it makes are owed, but for one that met the accident."""
        finished.clear()
        done, (writes, interrupt) = False, accident or (10**6, False)
        with warnings.catch_warnings(action="ignore"), full_disk(writes, interrupt) as disk:
            try:
                action()
                done = True
            except KeyboardInterrupt:
                pass
            except hm.HmstudyError as error:
                if disk.filled or not any(cause in str(error) for cause in ("too few", "is no wave")):
                    raise
        runs_until_ctrl_c.clear()
        self.owed.update(finished[: len(finished) - disk.filled])
        self.allowed.update(finished)
        if disk.filled:  # as after a crash, with nothing left in memory
            self.attempt(self.reopen)
        return done and not disk.filled

    def command(self, *arguments):
        outcome = CliRunner().invoke(app, [*map(str, arguments), "--out", str(self.out)], catch_exceptions=False)
        if outcome.exit_code:
            raise KeyboardInterrupt if outcome.exit_code == 130 else hm.HmstudyError(outcome.stderr)

    def stored(self):
        with warnings.catch_warnings(action="ignore"):
            return hm.HistoryMatch.load(self.out, self.problem.simulator)

    @rule(size=SIZES, by_study=st.booleans(), ctrl_c=st.none() | st.integers(0, 6), accident=ACCIDENTS)
    def run(self, size, by_study, ctrl_c, accident):
        self.write_study(self.stored().history.waves_of_runs + 1, size)
        runs_until_ctrl_c[:] = [] if ctrl_c is None else range(ctrl_c + 1)
        if by_study:
            self.attempt(lambda: self.command("run", self.study, "--cpus", 0, "--no-report"), accident)
        else:
            self.attempt(lambda: self.match.run(1, size, same_simulator=True), accident)

    @rule(size=SIZES, proposed=st.booleans(), blank=st.booleans(), by_command=st.booleans(), accident=ACCIDENTS)
    def add_new_runs(self, size, proposed, blank, by_command, accident):
        with warnings.catch_warnings(action="ignore"):
            design = (
                self.stored().propose(size)
                if proposed
                else pd.DataFrame(self.rng.random((size, 2)), columns=["a", "b"])
            )
        if len(design):
            self.tables.append(table := design.assign(**truth(design["a"], design["b"])))
            self.add(table.assign(extra=np.nan) if blank else table, by_command, accident)

    @precondition(lambda self: self.tables)
    @rule(data=st.data(), by_command=st.booleans(), accident=ACCIDENTS)
    def add_a_table_again(self, data, by_command, accident):
        table = self.tables[data.draw(st.integers(0, len(self.tables) - 1))]
        if self.add(table[::-1], by_command, accident):
            assert self.stored().runs.set_index("a")["extra"][table["a"]].notna().all()

    def add(self, table, by_command, accident):
        table.to_csv(file := self.home / "runs.csv", index=False)
        self.allowed.update(table["a"])
        done = self.attempt(
            lambda: self.command("add", self.study, file, "--no-report") if by_command else self.match.add(table),
            accident,
        )
        if done or accident is None:
            self.owed.update(table["a"])
        return done

    @rule(by_command=st.booleans(), accident=ACCIDENTS)
    def undo(self, by_command, accident):
        runs, history = (stored := self.stored()).runs, stored.history
        last = set(runs["a"][runs["wave"] == history.next_wave - history.unfinished.empty])
        self.owed -= last
        if self.attempt(lambda: self.command("undo", self.study) if by_command else self.match.undo(), accident):
            self.allowed -= last
            assert not last or last <= set(hm.load(self.out).record["a"])
        self.attempt(self.reopen)

    @rule(
        high=st.sampled_from([0.7, 1, 1.2]),
        sd=st.sampled_from([0.1, 0.2]),
        by_command=st.booleans(),
        accident=ACCIDENTS,
    )
    def revise(self, high, sd, by_command, accident):
        self.attempt(self.reopen)
        before = self.stored()
        self.write_study(high=high, sd=sd)
        done = self.attempt(
            lambda: (
                self.command("revise", self.study, "--cpus", 0, "--no-report")
                if by_command
                else self.match.revise(self.problem)
            ),
            accident,
        )
        self.attempt(self.reopen)
        after = self.stored()
        assert not finished
        assert after.waves["nroy"][: len(before.waves)].tolist() == before.waves["nroy"].tolist()
        assert not done or (after.problem.inputs["a"].high, after.problem.targets["y"].sd) == (high, sd)

    @rule(size=SIZES, accident=ACCIDENTS)
    def load_run_and_save(self, size, accident):
        match = self.stored()
        with warnings.catch_warnings(action="ignore"), suppress(hm.HmstudyError):
            match.run(1, size, same_simulator=True)
        self.allowed.update(match.runs["a"])
        if self.attempt(lambda: match.save(self.out), accident):
            self.owed.update(match.runs["a"])

    @rule(size=st.integers(4, 7), by_study=st.booleans(), accident=ACCIDENTS)
    def overwrite(self, size, by_study, accident):
        before = set(self.stored().runs["a"])
        self.write_study(1, size)
        with warnings.catch_warnings(action="ignore"):
            new = hm.history_match(self.problem, 1, size, 1, "regression", survivors=10)
        owed, allowed = set(self.owed), set(self.allowed)
        if by_study:
            done = self.attempt(
                lambda: self.command("run", self.study, "--cpus", 0, "--no-report", "--overwrite"), accident
            )
        else:
            done = self.attempt(lambda: new.save(self.out, overwrite=True), accident)
        now = self.stored()
        if done or set(now.runs["a"]) != before:
            assert len(now.waves) == 1
            assert by_study or now.runs.equals(new.runs)
            owed = allowed = set(now.runs["a"])
        self.owed, self.allowed = set(owed), set(allowed)
        self.attempt(self.reopen)

    @rule(data=st.data(), cut_short=st.booleans(), then=st.sampled_from(["read", "write"]))
    def lose_a_derived_file(self, data, cut_short, then):
        files = sorted(
            path for path in self.out.rglob("[!.]*.*") if "record" not in path.parts and "replacement" not in str(path)
        )
        file, waves = files[data.draw(st.integers(0, 11)) % len(files)], self.stored().waves
        file.write_bytes(file.read_bytes()[:20]) if cut_short else file.unlink()
        if then == "write":
            self.attempt(self.reopen)
        assert self.stored().waves["nroy"].tolist() == waves["nroy"].tolist()

    @invariant()
    def every_run_is_there_once_and_unchanged(self):
        runs = self.stored().runs
        assert self.owed <= set(runs["a"]) <= self.allowed
        # After an undo, a design may visit a point again under another number, which makes another run.
        came_as = runs.get("run (given)", runs["run"]).fillna(runs["run"]).astype(float)
        unnumbered = runs["a"].isin([a for table in self.tables if "run" not in table for a in table["a"]])
        assert not runs.assign(run=came_as.mask(unnumbered)).duplicated(["a", "b", "run"]).any()
        assert runs["run"].is_unique
        for name, values in truth(runs["a"], runs["b"]).items():
            stored = runs.get(name, values * np.nan)
            assert (
                np.isclose(stored.to_numpy(float), values.to_numpy(float), 1e-15, 0)
                | (stored.isna() & (name == "extra"))
            ).all()


TestCampaign = pytest.mark.long(seed(1)(Campaign).TestCase)
TestCampaign.settings = settings(
    max_examples=25,
    phases=[Phase.generate],
    stateful_step_count=14,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
