import math

import pytest

import hmstudy as hm
from hmstudy.study.file import load_study

CLEAN = """name = "example"
seed = 7
waves = 2
branches = ["adaptive", "gp1"]

[inputs]
a = { low = -1, high = 0.5 }
k = { low = 1e-5, high = 0.1, scale = "log" }
n = { low = 1, high = 8, integer = true }

[targets]
y = { value = 15, sd = 0.1, discrepancy_sd = 0.2 }
w = { low = 35, from_wave = 2 }

[simulator]
function = "new/model.py:simulate"
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "new").mkdir()
    (tmp_path / "new" / "model.py").write_text("def simulate(x): ...")
    (tmp_path / "broken.py").write_text("import absent_package")

    (tmp_path / "again.py").write_text(f"import hmstudy\nhmstudy.run_study({str(tmp_path / 'study.toml')!r}, cpus=0)")

    def save_and_load(text, **options):
        (tmp_path / "study.toml").write_bytes(text.encode() if isinstance(text, str) else text)
        return load_study(tmp_path / "study.toml", **options)

    return save_and_load


def test_a_file_gives_the_problem_that_python_would(load):
    study = load(CLEAN)
    problem = study.problems["example"]
    assert (study.seed, study.waves, study.replicates, study.branches) == (7, 2, 1, ("adaptive", "gp1"))
    assert problem.inputs == {
        "a": hm.Input(-1, 0.5),
        "k": hm.Input(1e-5, 0.1, "log"),
        "n": hm.Input(1, 8, integer=True),
    }
    assert problem.targets == {"y": hm.Target(15, 0.1, 0.2), "w": hm.Target.between(35, math.inf, from_wave=2)}


def test_a_fixed_input_may_be_a_number_in_quotes(load):
    study = load(CLEAN.replace("{ low = -1, high = 0.5 }", '"9.81"'))
    assert study.problems["example"].inputs["a"] == hm.Input(9.81, 9.81)


TYPED = {
    "byte-order mark": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": ("# 5 °C, café\n" + CLEAN).encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace("\n", ";\n"),
    "a line separator in a comment": "# pasted\u2028text\n" + CLEAN,
    "key case": CLEAN.replace("[inputs]", "[Inputs]").replace("low", "LOW").replace('"log"', '"Log"'),
    "hyphens and spaces": CLEAN.replace("discrepancy_sd", "discrepancy-sd").replace("from_wave", "from wave"),
    "smart quotes": CLEAN.replace('"example"', "“example”").replace('"log"', "‘log’"),
    "no quotes": CLEAN.replace('"example"', "example")
    .replace('"log"', "log")
    .replace('"', "")
    .replace("[adaptive, gp1]", "[adaptive,gp1]"),
    "numbers in quotes": CLEAN.replace("= 7", '= "7"').replace("1e-5", '"1e-5"'),
    "bare points": CLEAN.replace("0.", ".").replace("15", "15.").replace("= 7", "= 7.0"),
    "Fortran": CLEAN.replace("1e-5", "1.0D-5"),
    "from a web page": "```toml\n" + CLEAN.replace(" = ", "\xa0= ").replace("-1", "−1") + "```\n",
    "Python's words": CLEAN.replace("true", "True").replace("low = 35", "low = 35, high = Inf"),
    "Windows path": CLEAN.replace("new/", "new\\"),
    "Windows path with an escape": CLEAN.replace("new/", ".\\new\\"),
    "inline table over lines": CLEAN.replace("15, ", "15,\n  ").replace("0.2 }", "0.2,\n}"),
    "dotted keys": CLEAN.replace("a = { low = -1, high = 0.5 }", "a.low = -1.\na.high = .5"),
    "a pair for a range": CLEAN.replace("{ low = -1, high = 0.5 }", "[-1, 0.5]"),
}


@pytest.mark.parametrize("form", TYPED)
def test_files_as_people_type_them_give_the_clean_result(load, form):
    assert vars(load(TYPED[form])) | {"text": ""} == vars(load(CLEAN)) | {"text": ""}


def test_shorthands_and_names_with_symbols(load):
    study = load('[inputs]\nice = "switch"\ng = 9.81\nCO₂ (µatm) = [1, 2]\n[targets]\nseed = { high = 0 }')
    assert study.problems["study"].inputs == {
        "ice": hm.Input.switch(),
        "g": hm.Input(9.81, 9.81),
        "CO₂ (µatm)": hm.Input(1, 2),
    }


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("waves", "wavs", "unknown key 'wavs'. Did you mean 'waves'. Allowed: .*name, seed"),
        ("waves = 2", "waves = 0", "waves: must be greater than or equal to 1, not 0"),
        ("waves = 2", "waves = 2.5", "waves: must be a whole number, not 2.5"),
        ("waves = 2", "waves = true", "waves: must be a number, not true"),
        ("waves = 2", "waves =", "line 3.*value is missing"),
        ("waves = 2", "waves = 2\nwaves = 3", "line 4.*given twice"),
        ("waves = 2", "waves = 2\nWaves = 3", "waves is given twice"),
        ("waves = 2", "runs_per_wave = 1e9", "runs_per_wave: must be less than or equal to 200000"),
        ("waves = 2", 'design = "grid"', "design: must be .*'sobol'.*not 'grid'"),
        ("waves = 2", 'problems = ["bore_hole"]', "Did you mean 'borehole'"),
        ("waves = 2", 'problems = ["f1"]', "one or the other"),
        ('"gp1"', '"gp"', "branches: unknown strategy 'gp'"),
        ('"example"', '"../elsewhere"', "name: must be fit to name a folder"),
        ("high = 0.5", "high = 0,5", "line 7.*decimals with a point"),
        ("high = 0.5", "high = -2", "inputs.a: .*low <= high"),
        (", high = 0.5", "", "inputs.a: high is required"),
        ("low = 1e-5", "low = 0", "inputs.k: a log scale needs low above 0"),
        ('"log"', '"ln"', "inputs.k: scale must be 'linear' or 'log'"),
        ("value = 15", "value = nan", "target 'y': the observation is nan"),
        ("value = 15", "value = 15, low = 1", "targets.y: give either"),
        ("sd = 0.1", "std = 0.1", "targets.y: unknown key 'std'. Did you mean 'sd'"),
        ("{ low = 35, from_wave = 2 }", "35", "targets.w: must be a table"),
        ("[simulator]", "replicates = 3\n[simulator]", r"replicates is under \[targets\]; move it"),
        ("[simulator]", "[simulator]\ntimeout = 5", "simulator: timeout is not for a function"),
        ("[simulator]", "[sweep]\nnoise = [1, 2]\n[simulator]", "sweep.noise"),
        ("[simulator]", "[sweep]\ndegree = [2, 20]\n[simulator]", "sweep.degree: degree 20 is past the limit"),
        ("[simulator]", "[redraw]\nwaves = 3\n[simulator]", "redraw.waves: must be from 1 to 2"),
        ("[simulator]", '[redraw]\nbranches = "gp2"\n[simulator]', "redraw.branches: unknown branch 'gp2'"),
        (":simulate", ":simulat", "simulator.function: model.py has no function 'simulat'; it has simulate"),
        (":simulate", "", "must name a file or module and a function"),
        ("new/model", "model", "there is no file"),
        ("new/model", "broken", "broken.py cannot be imported.*absent_package"),
        ("new/model", "again", "importing again.py starts the study again"),
        ("function", "command", "simulator.command: must be a list of arguments"),
        ("function", "database", "simulator.database: .*no such file"),
        (CLEAN, "", r"no \[inputs\]"),
    ],
)
def test_a_mistake_gets_one_message_with_the_key_and_what_is_allowed(load, old, new, message):
    with pytest.raises(hm.InputError, match=f"study.toml: .*{message}"):
        load(CLEAN.replace(old, new))


def test_a_simulator_on_another_machine_need_not_be_opened(load):
    assert load(CLEAN.replace("new/model", "broken"), simulator=False).problems["example"].simulator is None


def test_built_in_problems_have_their_own_runs_and_may_be_swept(load):
    study = load('problems = ["f1", "F3"]\ncutoff = 2.5\n[sweep]\nnoise = [0, 2]\ndesign = "sobol"')
    assert [study.sizes_for(name) for name in study.problems] == [[200], [400]]
    assert study.sweep == {"noise": (0, 2), "design": ("sobol",)}
    assert study.settings("adaptive").cutoff == 2.5
