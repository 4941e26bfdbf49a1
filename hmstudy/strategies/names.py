"""Strategies by the names that users give them."""

import re
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from hmstudy.errors import InputError
from hmstudy.strategies.adaptive import Adaptive
from hmstudy.strategies.own import OWN, without_its_code
from hmstudy.strategies.paper import Paper
from hmstudy.strategies.protocol import BaseStrategy, Settings

BUILT_IN_NAMES = r"adaptive|regression|gp[1-9]\d*"
OPTIONS = [field.name for field in fields(Settings) if field.name != "strategy"]


def strategy_of(strategy: object) -> BaseStrategy:
    """Return the strategy that a user means: an `hm.Strategy`, or the name of a built-in one."""
    if isinstance(strategy, BaseStrategy):
        return strategy
    if not (isinstance(strategy, str) and re.fullmatch(BUILT_IN_NAMES, strategy)):
        raise InputError(f"unknown strategy {strategy!r}; use adaptive, regression, gp1, gp2, ... or an hm.Strategy")
    if strategy == "adaptive":
        return Adaptive()
    return Paper(strategy) if strategy == "regression" else Paper(strategy, int(strategy[2:]))


def settings_of(strategy: object, **options: Any) -> Settings:
    """Check a user's choice of strategy and settings."""
    if unknown := [key for key in options if key not in OPTIONS]:
        raise InputError(f"unknown setting {unknown[0]!r}; allowed: {', '.join(OPTIONS)}")
    return Settings(strategy=strategy_of(strategy), **options)


def stored_settings(plain: Mapping[str, Any]) -> Settings:
    """Return the settings that `Settings.plain` gave."""
    name = plain["strategy"]
    return settings_of(**{**plain, "strategy": without_its_code(name) if name.startswith(OWN) else name})
