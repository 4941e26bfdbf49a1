"""Errors and warnings whose message is written for the user. The command line shows them without a traceback."""

import warnings
from collections.abc import Iterable
from inspect import currentframe
from traceback import walk_stack


class HmstudyError(Exception):
    """Something went wrong that the user can mend."""


class InputError(HmstudyError, ValueError):
    """An argument, a table or a study file cannot be used."""


class DamagedError(HmstudyError):
    """A file of a results folder is missing or cannot be decoded."""


class MatchWarning(UserWarning):
    """Something that the user of a match should know, such as failed runs or a file that was made again."""


def warn(notes: Iterable[str]) -> None:
    """Give each note as a MatchWarning, at the line of the user's own code that led to it."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    depth = next((at for at, name in enumerate(modules) if name.partition(".")[0] not in ("hmstudy", "contextlib")), 0)
    for note in notes:
        warnings.warn(note, MatchWarning, stacklevel=depth + 1)
