"""One input of a simulator, and its conversion between the user's units and the interval [-1, 1]."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.problem.checks import Array, require_number
from hmstudy.problem.columns import name_key

MAX_CHOICES = 100


@with_explanations
@dataclass(frozen=True)
class Input:
    """The range of one input, over which it is taken as uniform on its scale.

    Args:
        low: The lowest value, in your own units.
        high: The highest value. If it equals `low`, the input is held fixed.
        scale: `"linear"` (the default), or `"log"` to be uniform in the logarithm for designs, emulators and sizes. A
            log scale needs `low` above 0.
        integer: Whether the input takes only whole numbers, both limits included. The default is false.
        choices: The texts that the whole numbers from 0 stand for. `Input.choice` sets this, so leave it out.

    Raises:
        InputError: If the limits are not finite, are in the wrong order, or do not suit `scale` or `integer`.

    Example:
        >>> import hmstudy as hm
        >>> print(hm.Input(0.001, 10, scale="log"))
        0.001 to 10 (log)
        >>> print(hm.Input(9.81, 9.81))
        fixed at 9.81
    """

    low: float
    high: float
    scale: Literal["linear", "log"] = "linear"
    _: KW_ONLY
    integer: bool = False
    choices: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_number("low", self.low)
        require_number("high", self.high)
        if not (math.isfinite(self.low) and math.isfinite(self.high) and self.low <= self.high):
            raise InputError(f"an input needs finite limits with low <= high, not {self.low} to {self.high}")
        if self.scale not in ("linear", "log"):
            raise InputError(f"scale must be 'linear' or 'log', not {self.scale!r}")
        if self.scale == "log" and self.low <= 0:
            raise InputError(f"a log scale needs low above 0, not {self.low}")
        if self.integer and (self.low % 1 or self.high % 1):
            raise InputError(f"an integer input needs whole limits, not {self.low} to {self.high}")
        object.__setattr__(self, "choices", tuple(self.choices))
        if self.choices and (self.low, self.high, self.integer) != (0, len(self.choices) - 1, True):
            raise InputError("make an input that has choices with hm.Input.choice([...])")

    @classmethod
    def choice(cls, choices: Iterable[str]) -> "Input":
        """Return an input that is one of some named choices, each as likely as the rest.

        Tables hold the text, and the simulator gets it. The emulator sees a choice as its place in the list, so list
        like choices side by side.

        Args:
            choices: Up to 100 texts, which differ by more than case and spaces.

        Example:
            >>> import hmstudy as hm
            >>> print(hm.Input.choice(["wet", "dry"]))
            wet or dry
        """
        listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str | set) else []
        if not listed or not all(isinstance(each, str) and _key(each) for each in listed):
            raise InputError(f'choices must be a list of texts, such as ["wet", "dry"], not {choices!r}')
        if len(listed) > MAX_CHOICES:
            raise InputError(f"{len(listed):,} choices is past the limit of {MAX_CHOICES}")
        if len(set(map(_key, listed))) < len(listed):
            raise InputError(f"choices must differ by more than case and spaces, and these do not: {listed}")
        return cls(0, len(listed) - 1, integer=True, choices=tuple(map(str, listed)))

    @classmethod
    def switch(cls) -> "Input":
        """Return an input that is either off (0) or on (1)."""
        return cls(0, 1, integer=True)

    @cached_property
    def _middle_and_radius(self) -> tuple[float, float]:
        # Half a step beyond each end gives every integer its full share of the cube.
        ends = np.array([self.low - self.integer / 2, self.high + self.integer / 2])
        low, high = np.log(ends) if self.scale == "log" else ends
        return (low + high) / 2, (high - low) / 2

    def to_cube(self, values: Array, out: Array | None = None) -> Array:
        """Return `values` scaled so that the range becomes [-1, 1]. They are written to `out` if it is given."""
        middle, radius = self._middle_and_radius
        if self.scale == "log":
            with np.errstate(invalid="ignore", divide="ignore"):
                values = np.log(values)
        out = np.subtract(values, middle, out=out)
        out *= 1 / radius
        return out

    def from_cube(self, coordinates: Array) -> Array:
        """Return the values, in your own units, that an array of `coordinates` in [-1, 1] stands for."""
        middle, radius = self._middle_and_radius
        values = middle + radius * coordinates
        values = np.exp(values) if self.scale == "log" else values
        # Rounding must not push a point of the cube out of range; a point outside the cube stays outside.
        np.clip(values, self.low, self.high, out=values, where=np.abs(coordinates) <= 1)
        return np.rint(values).astype(np.int64) if self.integer else values

    def numbers_of(self, column: Any, name: str) -> Array:
        """Return the place among the choices of each text in a column, or NaN for a blank. Case does not matter.

        Args:
            column: A Series of texts.
            name: The column's name, for the message if a text is not one of the choices.
        """
        places, (found, texts) = {_key(each): at for at, each in enumerate(self.choices)}, pd.factorize(column)
        for at, text in enumerate(texts):
            if _key(text) and _key(text) not in places:
                row = int(np.argmax(found == at))
                raise InputError(
                    f"column {name!r}, row {column.index[row] if column.index.name == 'row' else row + 1}: "
                    f"{str(text)[:60]!r} is not one of its choices, which are {', '.join(map(repr, self.choices))}"
                )
        return np.array([*(places.get(_key(text), np.nan) for text in texts), np.nan])[found]

    def has_choice(self, text: str) -> bool:
        """Return whether `text` is one of the choices, whatever its case."""
        return _key(text) in map(_key, self.choices)

    def as_given(self, numbers: Array) -> Array:
        """Return `numbers` as the simulator gets them, which for a choice means as its texts."""
        return np.array(self.choices, object)[np.asarray(numbers, int)] if self.choices else numbers

    def __str__(self) -> str:
        if self.choices:
            return " or ".join(self.choices)
        if self.low == self.high:
            return f"fixed at {self.low:.8g}"
        kinds = ", ".join(["log"] * (self.scale == "log") + ["integer"] * self.integer)
        return f"{self.low:.8g} to {self.high:.8g}" + f" ({kinds})" * bool(kinds)

    def plain(self) -> dict[str, Any]:
        """Return the arguments that make this input, as JSON can hold them."""
        if self.choices:
            return {"low": 0, "high": self.high, "integer": True, "choices": list(self.choices)}
        return {"low": self.low, "high": self.high, "scale": self.scale, "integer": self.integer}


def _key(choice: object) -> str:
    # A table may have read the choice "2" as a number, and our own CSV puts a quote before a leading sign.
    return name_key(f"{choice:.15g}" if isinstance(choice, float) else choice).removeprefix("'")


def shown(value: Any, digits: int = 4) -> str:
    """Return a value for a message, rounded to so many digits. Only a very large or small one has an exponent."""
    return value if isinstance(value, str) else f"{float(f'{value:.{digits}g}'):.{max(digits, 9)}g}"
