"""The limits on a problem's size, and checks of arguments that raise InputError."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

from numpy.typing import NDArray

from hmstudy.errors import InputError

Array = NDArray[Any]
Member = TypeVar("Member")

MAX_INPUTS = 250
MAX_OUTPUTS = 1_000
MAX_RUNS = 200_000


def require_count(name: str, value: object, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number, {least} or more, not {value!r}")


def require_number(name: str, value: object) -> None:
    if not isinstance(value, Real):
        raise InputError(f"{name} must be a number, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise InputError(f"{name} must be a number above 0, not {value!r}")


class FrozenDict(dict[str, Member]):
    """A dict that cannot be changed. Unlike a mapping proxy, it can be pickled."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a problem cannot be changed in place; make a new hm.Problem")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


def frozen_members(what: str, members: Mapping[str, Member], limit: int, *kinds: type) -> FrozenDict[Member]:
    """Check a dict of inputs or of targets, and return a copy that cannot be changed."""
    named = " or ".join(f"hm.{kind.__name__}" for kind in kinds)
    if not isinstance(members, Mapping) or not members:
        raise InputError(f"{what}s must be a dict from names to {named}, with at least one entry")
    if len(members) > limit:
        raise InputError(f"{len(members):,} {what}s is past the limit of {limit:,}")
    for name, member in members.items():
        if not isinstance(member, kinds):
            raise InputError(f"{what} {name!r} must be an {named}, not {member!r}")
    return FrozenDict(members)
