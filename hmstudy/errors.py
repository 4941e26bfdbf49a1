"""Errors whose message is written for the user, and shown by the command line without a traceback."""


class HmstudyError(Exception):
    """Something went wrong that the user can mend."""


class InputError(HmstudyError, ValueError):
    """An argument, a table or a study file cannot be used."""
