"""Plain messages for arguments that are mistyped or of the wrong kind.

A call's arguments are held against its annotations only once it has failed, so nothing that works is ever refused.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import wraps
from numbers import Integral, Real
from os import PathLike
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from hmstudy.errors import HmstudyError, InputError, UnknownArgumentError

Wrapped = TypeVar("Wrapped", bound=Callable[..., Any])
Kind = TypeVar("Kind", bound=type)

LOOSELY: dict[Any, Any] = {int: Integral, float: Real}
CALLED: dict[Any, str] = {
    int: "a whole number",
    float: "a number",
    str: "text",
    bool: "True or False",
    NoneType: "None",
    PathLike: "a path",
}


def _fits(value: Any, kind: Any) -> bool:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, each) for each in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if origin is Any or not isinstance(origin, type):
        return True
    if getattr(origin, "_is_protocol", False) and origin is not PathLike:
        return all(hasattr(value, name) for name in vars(origin) if not name.startswith("_"))
    if not (arguments and issubclass(origin, Iterable)):
        return isinstance(value, LOOSELY.get(origin, origin))
    if issubclass(origin, Mapping):
        return isinstance(value, Mapping) and all(all(map(_fits, item, arguments)) for item in value.items())
    return (
        isinstance(value, Iterable) and not isinstance(value, str) and all(_fits(each, arguments[0]) for each in value)
    )


def _in_words(kind: Any) -> str:
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType, Literal):
        return " or ".join(dict.fromkeys(repr(each) if origin is Literal else _in_words(each) for each in arguments))
    if origin in CALLED or origin is Any:
        return CALLED.get(origin, "anything")
    if origin is Callable:
        return "a function"
    if arguments and issubclass(origin, Mapping):
        return f"a dict from {_in_words(arguments[0])} to {_in_words(arguments[1])}"
    if arguments and issubclass(origin, Iterable):
        return f"a list, each item {_in_words(arguments[0])}"
    return f"an hm.{origin.__name__}" if origin.__module__.startswith("hmstudy") else f"a {origin.__name__}"


def unknown(what: str, name: str, allowed: Iterable[str]) -> str:
    """Return the message for an unknown name, with the closest allowed name and a list of them all."""
    allowed = list(allowed)
    close = get_close_matches(name, allowed, n=1)
    return f"unknown {what} {name!r}.{f' Did you mean {close[0]!r}?' if close else ''} Allowed: {', '.join(allowed)}"


def _require_known(function: Callable[..., Any], keywords: Iterable[str]) -> None:
    """Raise UnknownArgumentError, with a suggestion, if the function does not take one of the keywords."""
    parameters = inspect.signature(function).parameters
    if all(each.kind != each.VAR_KEYWORD for each in parameters.values()):
        allowed = [name for name in parameters if name not in ("self", "cls")]
        if strays := [key for key in keywords if key not in allowed]:
            raise UnknownArgumentError(unknown("argument", strays[0], allowed)) from None


def _complaint(function: Callable[..., Any], arguments: Any, keywords: dict[str, Any]) -> str:
    """Say which argument is not of the kind that the function's annotations ask for, or nothing if all are."""
    with suppress(TypeError, NameError):
        hints, bound = get_type_hints(function), inspect.signature(function).bind(*arguments, **keywords)
        for name, value in bound.arguments.items():
            if (
                name in hints
                and bound.signature.parameters[name].kind != inspect.Parameter.VAR_KEYWORD
                and not _fits(value, hints[name])
            ):
                shown = text if len(text := repr(value)) < 60 and "\n" not in text else f"a {type(value).__name__}"
                return f"{name} must be {_in_words(hints[name])}, not {shown}"
    return ""


def explaining(function: Wrapped) -> Wrapped:
    """Wrap a function so that an unknown keyword, or an argument of the wrong kind, raises a plain InputError."""

    @wraps(function)
    def explained(*arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except HmstudyError:
            raise
        except Exception as error:
            _require_known(function, keywords)
            if complaint := _complaint(inspect.unwrap(function), arguments, keywords):
                raise InputError(complaint) from error
            raise

    return explained  # type: ignore[return-value]


def with_explanations(kind: Kind) -> Kind:
    """Apply `explaining` to a class's constructor and its public methods."""
    for name, member in list(vars(kind).items()):
        if name == "__init__" or not name.startswith("_"):
            if isinstance(member, classmethod):
                setattr(kind, name, classmethod(explaining(member.__func__)))
            elif inspect.isfunction(member):
                setattr(kind, name, explaining(member))
    return kind
