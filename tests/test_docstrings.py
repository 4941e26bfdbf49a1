"""Everything public is described, argument by argument, under its true signature, and every example runs."""

import doctest
import inspect
import re
from functools import cached_property

import pytest

import hmstudy as hm
from hmstudy.analysis.calibration import BestFit, InputPosterior
from hmstudy.analysis.composition import Composition
from hmstudy.analysis.projections import projections
from hmstudy.analysis.pseudo_truths import Estimate
from hmstudy.analysis.reality import Reality
from hmstudy.matching.history import History
from hmstudy.nroy.fields.emulator import FieldEmulator
from hmstudy.nroy.rule import Rule
from hmstudy.nroy.volume import Volume
from hmstudy.simulators.protocol import Batch
from hmstudy.strategies.names import OPTIONS
from hmstudy.study.schema import StudyKeys

HANDED_TO_USERS = [Batch, BestFit, Composition, Estimate, FieldEmulator, History, InputPosterior, Reality, Rule, Volume]
# The first takes any column of a table, and the second any spelling of its named arguments.
OPEN_ENDED = {"Results.table", "Study"}
METHODS = (classmethod, staticmethod, property, cached_property)


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("hmstudy")


def members_of(kind):
    """Name a class's public methods and properties, including those that it inherits from ours."""
    found = {name: member for base in reversed(kind.__mro__) if is_ours(base) for name, member in vars(base).items()}
    return [
        name
        for name, each in found.items()
        if name[0] != "_" and (inspect.isfunction(each) or isinstance(each, METHODS))
    ]


TOP = {name: getattr(hm, name) for name in hm.__all__}
TOP |= {f"plugins.{name}": each for name, each in vars(hm.plugins).items() if name[0] != "_" and is_ours(each)}
TOP |= {kind.__name__: kind for kind in HANDED_TO_USERS}
PUBLIC = TOP | {
    f"{name}.{member}": getattr(kind, member)
    for name, kind in TOP.items()
    if inspect.isclass(kind)
    for member in members_of(kind)
}


def docstring_of(name):
    """Return what `help` shows, but not what a class inherits or what `dataclass` makes up for it."""
    if not inspect.isclass(thing := PUBLIC[name]):
        return inspect.getdoc(thing) or ""
    text = inspect.cleandoc(vars(thing).get("__doc__") or "")
    return "" if text.startswith(f"{thing.__name__}(") else text


def parameters_of(thing):
    if not callable(thing) or (inspect.isclass(thing) and issubclass(thing, BaseException)):
        return {}
    return {name: each for name, each in inspect.signature(thing).parameters.items() if name != "self"}


def listed_under(heading, text):
    section = re.search(rf"^{heading}:\n((?: .*\n?)+)", text, re.MULTILINE)
    return re.findall(r"^ {4}\**(\w+): \S", section[1], re.MULTILINE) if section else []


def defaults_of(function):
    return {name: each.default for name, each in parameters_of(function).items()}


def test_everything_public_has_a_docstring():
    assert [name for name in PUBLIC if not docstring_of(name)] == []


def test_every_parameter_is_described():
    """A list of arguments must be the signature's. A short method may name its arguments in backticks instead."""
    wrong = {}
    for name, thing in PUBLIC.items():
        text, parameters = docstring_of(name), list(parameters_of(thing))
        listed = listed_under("Attributes" if thing in HANDED_TO_USERS else "Args", text)
        if not listed and name not in TOP:
            listed = [each for each in parameters if f"`{each}`" in text]
        if listed != parameters:
            wrong[name] = sorted(set(listed) ^ set(parameters)) or "out of order"
    assert wrong == {}


def test_no_signature_hides_its_arguments():
    hiding = {
        name
        for name, thing in PUBLIC.items()
        if any(each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters_of(thing).values())
    }
    assert hiding == OPEN_ENDED


def test_every_function_shows_its_own_name_and_what_it_returns():
    for name, function in TOP.items():
        if inspect.isfunction(function):
            assert function.__name__ == name.removeprefix("plugins.")
            returned = inspect.signature(function).return_annotation
            assert returned.__name__ == "Figure" if name.startswith("plot_") else returned != inspect.Signature.empty


def test_every_setting_and_key_is_a_named_argument():
    assert set(OPTIONS) <= parameters_of(hm.HistoryMatch).keys()
    assert defaults_of(hm.HistoryMatch).items() <= defaults_of(hm.history_match).items()
    assert parameters_of(hm.Study).keys() - {"respelled"} == StudyKeys.model_fields.keys()


@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        *((name, name.removeprefix("plot_")) for name in TOP if name.startswith("plot_") and name[5:] in TOP),
        ("plot_comparison", "compare"),
        ("plot_conflicts", "target_conflicts"),
        ("plot_line", "along_line"),
        ("plot_pairs", "projections"),
        ("plot_ruled_out", "ruled_out_by_target"),
        ("sobol_pairs", "sobol"),
    ],
)
def test_a_function_has_the_arguments_and_defaults_of_the_analysis_behind_it(outer, inner):
    assert defaults_of((TOP | {"projections": projections})[inner]).items() <= defaults_of(TOP[outer]).items()


def test_read_field_has_the_options_of_a_field():
    assert list(defaults_of(hm.Field).items())[1:] == list(defaults_of(hm.read_field).items())[2:]


def test_settings_reach_the_match():
    given = {"cutoff": 2.5, "nth": 1, "design": "lhs", "repeats": 2, "survivors": 50, "degree": 1}
    given["lengths"] = "likelihood"
    problem = hm.Problem({"a": hm.Input(0, 1)}, {"y": hm.Target(0.5, 0.1)}, lambda runs: runs["a"])
    assert hm.history_match(problem, 1, 8, 1, **given).history.settings.plain() == given | {"strategy": "adaptive"}


@pytest.mark.parametrize("name", ["history_match", "HistoryMatch", "NROY", "Study"])
def test_a_mistyped_setting_gets_a_suggestion(name):
    with pytest.raises(hm.InputError, match=r"'cutof'\. Did you mean 'cutoff'\?"):
        TOP[name](cutof=3)


@pytest.mark.filterwarnings("ignore::hmstudy.MatchWarning")
@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in docstring_of(name)])
def test_the_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example, report = doctest.DocTestParser().get_doctest(docstring_of(name), {}, name, None, 0), []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)
