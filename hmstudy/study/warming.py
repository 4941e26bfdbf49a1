"""A tiny match that a process makes first, so that no branch's seconds include the loading of compiled code."""

from functools import cache

import numpy as np

from hmstudy.matching.analysis import analyse_wave
from hmstudy.matching.driver import make_wave
from hmstudy.matching.history import History
from hmstudy.problem import Input, Problem, Target
from hmstudy.strategies import roles
from hmstudy.strategies.names import settings_of
from hmstudy.workers import IN_PROCESS


@cache
def warm_up() -> None:
    inputs, targets = {"a": Input(0, 1), "b": Input(0, 1)}, {"y": Target(0.5, 0.003)}
    problem = Problem(inputs, targets, lambda runs: np.abs(np.sin(5 * runs["a"] * runs["b"])))
    for strategy in (roles.PAPERS_GP, roles.DEFAULT):
        history = History.start(problem, settings_of(strategy, survivors=5000), 0)
        make_wave(history, 20, lambda runs: None, IN_PROCESS, analyse_wave)
