"""Each page's examples, in order and as printed, and the completeness of the Python reference."""

import os
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import hmstudy as hm
from hmstudy.cli import app
from hmstudy.study.file import load_study, parse_study

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"

# Pages whose Python is run, and whose study files are parsed, with nothing set up beforehand.
SELF_CONTAINED = [
    "../README.md",
    "analysis.md",
    "approximations.md",
    "campaign.md",
    "fields.md",
    "inputs.md",
    "library.md",
    "reservoir.md",
    "simulators.md",
    "study-file.md",
    "sweeps.md",
    "tables.md",
]
WITH_A_TEST_OF_THEIR_OWN = ["cli.md", "own-methods.md", "results.md", "series-tutorial.md", "tutorial.md"]
# Pages whose only examples are commands that take minutes. Those are parsed, like the commands of every page.
LONG_COMMANDS_ONLY = ["adaptive.md", "paper.md", "report.md", "speed.md"]
# Its study of batch jobs is run by tests/simulators/test_batch_jobs.py. Its other examples need a cluster.
NOT_CHECKED_HERE = ["cluster.md"]
CHECKED = SELF_CONTAINED + WITH_A_TEST_OF_THEIR_OWN + LONG_COMMANDS_ONLY


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    """Return the words of each command in a page's shell blocks and console sessions."""
    lines = [line for language, text in blocks(page) if language == "sh" for line in text.splitlines()]
    lines += [line for language, text in blocks(page) if language == "console" for line in re.findall(r"\$ (.*)", text)]
    return [shlex.split(part.split(" > ")[0], comments=True) for line in lines for part in line.split(" && ")]


def invoke(arguments):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture(scope="module")
def small_paper_study(tmp_path_factory):
    """A folder whose reports/paper has the problems and branch that the pages ask of the paper's study."""
    folder = tmp_path_factory.mktemp("paper")
    keys = {"waves": 1, "runs_per_wave": 40, "survivors": 50, "replicates": 2}
    hm.run_study(hm.Study(problems=["f1", "borehole"], branches=["gp1"], **keys), folder / "reports/paper", cpus=0)
    return folder


def test_every_page_with_examples_is_in_a_list():
    pages = ["../README.md", *(path.relative_to(DOCS).as_posix() for path in DOCS.rglob("*.md"))]
    languages = {page: {language for language, _ in blocks(page)} - {"text"} for page in pages}
    assert {page for page in pages if languages[page]} - set(NOT_CHECKED_HERE) == set(CHECKED)
    assert all(languages[page] <= {"python", "toml", "sh", "console"} for page in CHECKED)
    assert all(languages[page] == {"sh"} for page in LONG_COMMANDS_ONLY)


def test_the_reference_lists_every_public_name():
    text = (DOCS / "reference.md").read_text(encoding="utf-8")
    assert set(hm.__all__) - set(re.findall(r"^\.\. auto\w+:: hmstudy\.(\w+)$", text, re.MULTILINE)) == set()


@pytest.mark.parametrize("page", [page for page in CHECKED if commands(page)])
def test_commands_have_real_options_and_files(page):
    for words in commands(page):
        match words:
            case ["hmstudy", name, *arguments]:
                for study in (each for each in arguments if each.startswith("studies/")):
                    load_study(ROOT / study)
                get_command(app).commands[name].make_context(name, arguments)
            case ["python", "-m", module, *_]:
                assert find_spec(module)
            case ["make", target]:
                assert f"\n{target}:" in (ROOT / "Makefile").read_text()
            case _:
                assert words[:2] == ["pip", "install"]


@pytest.mark.filterwarnings("error", "ignore:.*solar never varied")
@pytest.mark.parametrize("page", SELF_CONTAINED)
def test_self_contained_pages(page, tmp_path):
    names = {}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        elif language == "toml" and (problem := parse_study(text, tmp_path).problems.get("study")):
            assert hm.history_match(problem, 1, 10, seed=1).nroy.volume().value < 0.5
    if page == "../README.md":
        assert names["match"].nroy.contains(pd.DataFrame({"dose": [80], "half_life": 6}))[0]
        assert "Forecasts of reality" in (tmp_path / "report.html").read_text()


def test_the_dry_run_prints_what_the_page_shows(tmp_path):
    (tmp_path / "studies").symlink_to(ROOT / "studies")
    ((_, *arguments),) = commands("sweeps.md")
    assert invoke(arguments).split() == dict(blocks("sweeps.md"))["console"].split("\n", 1)[1].split()


def test_results_page(small_paper_study, monkeypatch):
    monkeypatch.chdir(small_paper_study)
    for language, text in blocks("results.md"):
        if language == "python":
            exec(text, {})


def test_command_line_page(small_paper_study, tmp_path):
    (tmp_path / "reports").symlink_to(small_paper_study / "reports")
    samples = hm.load("reports/paper").samples
    samples[samples["problem"] == "borehole"].dropna(axis=1).drop(columns="implausibility").to_csv("points.csv")
    samples[samples["problem"] == "f1"].dropna(axis=1).drop(columns="implausibility").to_parquet("points.parquet")
    (tmp_path / "study.toml").write_text('problems = ["borehole"]')
    for _, *arguments in commands("cli.md"):
        invoke([{"1e9": "1e4", "50000": "50"}.get(each, each) for each in arguments] + ["--cpus", "0"])
    assert pd.read_parquet("judged.parquet")["nroy"].any()
    assert len(pd.read_parquet("runs.parquet")) == 50


def test_study_file_of_own_methods(tmp_path):
    """The page's script needs Ray, so tests/cluster/test_on_ray.py runs it."""
    (_, _), (_, text) = blocks("own-methods.md")
    (tmp_path / "models.py").write_text("def bowl(runs): return runs.a**2 + runs.b**2")
    (tmp_path / "methods.py").write_text("def near_the_edge(match, count, seed): pass\ndef width(match): return 1")
    (tmp_path / "mine.toml").write_text(text)
    assert "3 matches" in invoke(["run", "mine.toml", "--dry-run"])


@pytest.mark.filterwarnings("error")
def test_series_tutorial(tmp_path):
    names = {}
    for language, text in blocks("series-tutorial.md"):
        exec(text, names) if language == "python" else (tmp_path / "river.toml").write_text(text)
    subprocess.run(["hmstudy", "add", "river.toml", "design.csv", "flows.npy"], check=True, timeout=300)
    assert hm.load("reports/river").waves["nroy"][0] == names["match"].waves["nroy"][0]
    assert ((names["table"]["low"] < names["real"]) & (names["real"] < names["table"]["high"])).mean() > 0.8
    assert "Forecasts of reality" in (tmp_path / "river.html").read_text()


def test_tutorial(tmp_path):
    for language, text in blocks("tutorial.md"):
        if language == "python":
            exec(text, {})
        elif language == "sh":
            # The command runs on Ray, and must give what the function gives without it.
            script = text.replace("run study.toml", "run study.toml --cpus 0")
            subprocess.run(["sh", "-ec", script], check=True, timeout=300)
        else:
            assert any(text in study.read_text() for study in tmp_path.rglob("study.toml"))

    function, command, elsewhere = (hm.load(f"reports/{name}") for name in ("epidemic", "as-command", "elsewhere"))
    assert 0 < function.waves["nroy"].iloc[-1] < 0.01
    assert list(command.waves["nroy"]) == list(function.waves["nroy"])
    assert elsewhere.waves["nroy"][0] == pytest.approx(function.waves["nroy"][0], rel=0.2)
    assert len(list(tmp_path.glob("reports/*/report.html"))) == 3
    assert len(list(tmp_path.glob("as-command/runs/*/stdout.txt"))) == 120
