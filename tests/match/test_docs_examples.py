"""Each page's examples, in order and as printed."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import hmstudy as hm
from hmstudy.study.file import parse_study

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.filterwarnings("error", "ignore:.*solar never varied")
@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "analysis.md",
        "fields.md",
        "library.md",
        "simulators.md",
        "tables.md",
        "study-file.md",
        "campaign.md",
        "inputs.md",
        "approximations.md",
    ],
)
def test_reference_pages(page, tmp_path):
    names = {}
    assert blocks(page)
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
        elif language == "toml" and (problem := parse_study(text, tmp_path).problems.get("study")):
            assert hm.history_match(problem, 1, 10, seed=1).nroy.volume().value < 0.5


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
