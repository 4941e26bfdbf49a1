"""Errors and warnings whose message is written for the user. The command line shows them without a traceback."""

import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from inspect import currentframe
from traceback import extract_tb, walk_stack

from hmstudy.progress import erase

_PACKAGE = __file__.removesuffix("errors.py")


class HmstudyError(Exception):
    """The base of the errors that a user can mend. The message says what went wrong."""


class InputError(HmstudyError, ValueError):
    """An argument, a table or a study file cannot be used. This is also a `ValueError`."""


class UnknownArgumentError(InputError, TypeError):
    """A call has a keyword that the function does not take. Like Python's own error for that, it is a TypeError."""


class DamagedError(HmstudyError):
    """A file of a results folder is missing or cannot be decoded."""


class MatchWarning(UserWarning):
    """A warning of something that the user of a match should know, such as failed runs or a mended file."""


def described(error: BaseException) -> str:
    """Return an error of a user's own code, with the last line of that code on the way to it."""
    frames = [frame for frame in extract_tb(error.__traceback__) if not frame.filename.startswith(_PACKAGE)]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    # Code that has been sent to a worker no longer has its file's name.
    places = [
        (frame.name if frame.filename[0] == "<" else frame.filename.rpartition(os.sep)[2], frame.lineno)
        for frame in own
    ]
    where = " ({}, line {})".format(*places[-1]) if places else ""
    return f"{type(error).__name__}: {str(error)[:1000]}{where}"


@contextmanager
def blaming(whose: str) -> Iterator[None]:
    """Turn an exception from a user's own code into an InputError that says whose it was."""
    try:
        yield
    except HmstudyError:
        raise
    except Exception as error:
        raise InputError(f"{whose} raised {described(error)}") from error


@contextmanager
def explaining_no_memory() -> Iterator[None]:
    """Turn a MemoryError while runs are being judged into a message for the user."""
    try:
        yield
    except MemoryError as error:
        raise HmstudyError(f"there is too little memory for the emulators ({error}). The runs are kept") from None


def warn(notes: Iterable[str]) -> None:
    """Give each note as a MatchWarning, at the line of the user's own code that led to it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    depth = next((at for at, name in enumerate(modules) if name.partition(".")[0] not in ("hmstudy", "contextlib")), 0)
    for note in notes:
        erase()
        warnings.warn(note, MatchWarning, stacklevel=depth + 1)
