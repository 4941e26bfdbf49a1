"""What every table of a study file shares: forgiving spelling, and one plain message for a mistake."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from hmstudy.arguments import unknown
from hmstudy.errors import InputError

Item = TypeVar("Item")

# TOML reads the \n of "runs\new.csv" as a line break, which no path means.
WINDOWS_PATH = str.maketrans(dict(zip("\\\b\t\n\f\r\x1b", ["/", "/b", "/t", "/n", "/f", "/r", "/e"], strict=True)))


def _not_a_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"must be a number, not {str(value).lower()}")
    return value


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _path(value: object) -> object:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    return value.translate(WINDOWS_PATH).strip() if isinstance(value, str) else value


def _listed(value: Any) -> object:
    return (
        list(value)
        if isinstance(value, list | tuple | range)
        else value.tolist()
        if getattr(value, "ndim", 0)
        else [value]
    )


Number = Annotated[float, BeforeValidator(_not_a_boolean)]
Whole = Annotated[int, BeforeValidator(_not_a_boolean), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Caseless = Annotated[Item, BeforeValidator(_lower)]
PathText = Annotated[str, BeforeValidator(_path), Field(min_length=1)]
Several = Annotated[tuple[Item, ...], BeforeValidator(_listed)]
"""The type of a key that takes a list, or one value without its brackets."""


class Keys(BaseModel):
    """A table whose keys match whatever their case, and with a space or a hyphen for an underscore."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        respelled = {}
        for typed, value in table.items():
            key = re.sub(r"[\s-]+", "_", str(typed).strip().lower())
            if key not in cls.model_fields:
                raise ValueError(unknown("key", typed, cls.model_fields))
            if key in respelled:
                raise ValueError(f"{key} is given twice; keep one")
            respelled[key] = value
        return respelled


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Put a key in front of the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from error.__cause__


def first_mistake(error: ValidationError) -> str:
    """Return the first of Pydantic's errors as a plain message that starts with its key."""
    mistake = error.errors()[0]
    key = ".".join(part for part in mistake["loc"] if isinstance(part, str)).replace("sweep.parts.", "sweep.")
    if mistake["type"] == "value_error":
        cause = str(mistake["ctx"]["error"])
    elif mistake["type"] == "missing":
        cause = "this key is required"
    elif mistake["type"] in ("model_type", "dict_type"):
        cause = f"must be a table of keys and values, not {mistake['input']!r}"
    else:
        wanted = re.sub(r"^\w+ should|(?<=integer|.number), .*| after validation.*|valid ", "", mistake["msg"])
        cause = f"must{wanted.replace('a integer', 'a whole number')}, not {mistake['input']!r}"
    return f"{key}: {cause}" if key else cause
