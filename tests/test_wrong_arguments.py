"""Every public function says what it expected, whichever of its arguments is of the wrong kind."""

import inspect

import numpy as np
import pandas as pd
import pytest

import hmstudy as hm

pytestmark = pytest.mark.filterwarnings("ignore")
WRONG = [object(), 2.5, "what", [[1, "a"]], {1: 2}, None]
INPUTS = {"a": hm.Input(0, 1), "b": hm.Input(0, 1)}
DAYS = np.arange(4.0)
POINTS = pd.DataFrame(np.random.default_rng(0).random((12, 2)), columns=["a", "b"])
QUICK = {"survivors": 80}


def simulate(runs):
    return {"y": runs["a"] + runs["b"], "z": runs["a"] - runs["b"], "flow": runs[["a"]].to_numpy() * DAYS}


NUMBERS = {"y": hm.Target(1, 0.3), "z": hm.Target(0, 0.3)}
PROBLEM = hm.Problem(INPUTS, NUMBERS, simulate)


@pytest.fixture(scope="module")
def right(tmp_path_factory):
    """For each public function, the function and arguments with which it works."""
    home = tmp_path_factory.mktemp("right")
    study = hm.Study(problems={"p": PROBLEM}, branches=["regression", "gp1"], waves=1, runs_per_wave=30, **QUICK)
    results = hm.run_study(study, home / "out", cpus=0)
    match = hm.HistoryMatch.of(results.history(branch="regression"))
    series = hm.history_match(hm.Problem(INPUTS, {"flow": hm.Field(DAYS / 2, sd=1)}, simulate), 1, 12, 1, **QUICK)
    pd.DataFrame({"day": DAYS, "flow": DAYS}).to_csv(table := home / "table.csv", index=False)
    runs, ends = POINTS.assign(y=POINTS["a"], z=POINTS["b"]), (POINTS.iloc[0], POINTS.iloc[1])
    few = {"points": 128}
    given = {
        "Approximation": ((), {"cost": 0.5}),
        "Command": ((["true"],), {}),
        "Database": ((runs,), {}),
        "Field": ((DAYS,), {"sd": 1}),
        "Function": ((simulate,), {}),
        "HistoryMatch": ((PROBLEM,), {}),
        "Input": ((0, 1), {}),
        "NROY": ((PROBLEM, match.emulators), {}),
        "Problem": ((INPUTS, NUMBERS), {}),
        "Results": ((home / "out",), {}),
        "Study": ((), {"problems": ["f1"]}),
        "Target": ((1, 1), {}),
        "builtin_problem": (("f1",), {}),
        "fit_emulator": ((INPUTS, runs, "y", "regression"), {}),
        "history_match": ((PROBLEM, 1, 12, 1, "regression"), QUICK),
        "load": ((home / "out",), {}),
        "rank_observations": ((match, {"z": 1}), {"n": 50}),
        "read_field": ((table, "flow"), {"sd": 1}),
        "read_table": ((table, ["day"]), {}),
        "write_report": ((None, home / "report.html"), {}),
    }
    given |= dict.fromkeys(["Output", "Strategy", "plot_observed_series"], ((), {}))
    given |= dict.fromkeys(["run_study", "revise_study"], ((study, home / "out"), {"cpus": 0}))
    given |= dict.fromkeys(["along_line", "plot_line"], ((match, *ends, "y"), {}))
    given |= dict.fromkeys(["posterior", "plot_posterior"], ((match,), {"n": 20, "moves": 1}))
    given |= dict.fromkeys(["reality", "plot_reality"], ((series,), {"n": 5, "over": POINTS})) | {
        "plot_field": ((series,), {})
    }
    given |= dict.fromkeys(["composition", "plot_composition", "plot_validation"], ((match, "y"), {}))
    for name in ("sobol", "sobol_pairs", "main_effects"):
        given |= dict.fromkeys([name, f"plot_{name}"], ((match, "y"), few))
    of_results = ["compare", "summarise", "design_sensitivity", "redrawn_waves", "plot_comparison", "plot_redraws"]
    given |= dict.fromkeys([*of_results, "plot_replicates", "plot_sweep", "plot_sizes", "plot_cost"], ((results,), {}))
    given["truth_kept"] = (series,), {}
    names = [name for name in hm.__all__ if inspect.isfunction(getattr(hm, name)) or name in given]
    calls = {name: (getattr(hm, name), *given.get(name, ((match,), {}))) for name in names}

    def fresh():
        return hm.HistoryMatch(PROBLEM, 1, "regression", **QUICK)

    methods = {
        "add": (fresh, runs),
        "run": (fresh, 1, 12),
        "propose": (fresh, 5),
        "revise": (fresh, PROBLEM),
        "save": (fresh, home / "saved"),
        "load": (fresh, home / "out"),
        "report": (fresh, home / "report.html"),
        "contains": (lambda: match.nroy, POINTS),
        "implausibility": (lambda: match.nroy, POINTS),
        "sample": (lambda: match.nroy, 3),
        "volume": (lambda: match.nroy, 10),
        "table": (lambda: results, "waves"),
        "history": (lambda: results,),
        "predict": (lambda: match.emulators["y"], POINTS),
        "between": (lambda: hm.Target, 0, 1),
        "choice": (lambda: hm.Input, ["p", "q"]),
    }
    return calls | {name: (Method(owner, name), arguments, {}) for name, (owner, *arguments) in methods.items()}


class Method:
    """A method of an object that is made anew for each call."""

    def __init__(self, owner, name):
        self.owner, self.name, self.__signature__ = owner, name, inspect.signature(getattr(owner(), name))

    def __call__(self, *arguments, **keywords):
        return getattr(self.owner(), self.name)(*arguments, **keywords)


def test_no_wrong_argument_gets_an_error_from_deep_inside(right, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    deep = {}
    for name, (function, arguments, keywords) in right.items():
        signature = inspect.signature(function)
        for parameter in signature.parameters.values():
            # With no number of CPUs, a study would start Ray.
            for wrong in (
                WRONG[: -1 if parameter.default is None else None] if parameter.kind != parameter.VAR_KEYWORD else ()
            ):
                bound = signature.bind(*arguments, **keywords)
                bound.arguments[parameter.name] = wrong
                try:
                    function(*bound.args, **bound.kwargs)
                except hm.HmstudyError:
                    pass
                except Exception as error:
                    deep[name, parameter.name] = f"{wrong!r}: {error!r}"[:110]
    assert not deep, "\n".join(f"{key}: {error}" for key, error in deep.items())


def test_the_message_names_the_argument_and_its_kind():
    with pytest.raises(hm.InputError, match=r"problem must be an hm\.Problem, not 'f1'"):
        hm.NROY("f1", {"y": None})
    with pytest.raises(hm.InputError, match="runs must be a DataFrame, not 3"):
        hm.fit_emulator(INPUTS, 3, "y")
