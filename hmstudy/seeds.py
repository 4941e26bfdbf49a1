"""Random streams keyed by what they are for, never by the order in which they are used."""

from dataclasses import dataclass
from numbers import Integral
from zlib import crc32

import numpy as np

from hmstudy.errors import InputError


@dataclass(frozen=True)
class Seed:
    entropy: int
    key: tuple[int, ...] = ()

    @classmethod
    def of(cls, seed: "Seed | int | None") -> "Seed":
        """Return the stream for a user's seed. With None, a new seed is drawn."""
        if isinstance(seed, Seed):
            return seed
        if seed is None:
            return cls(int(np.random.default_rng().integers(2**63)))
        if not isinstance(seed, Integral) or seed < 0:
            raise InputError(f"seed must be a whole number, 0 or more, not {seed!r}")
        return cls(int(seed))

    def child(self, *purpose: str | int) -> "Seed":
        words = (crc32(part.encode()) if isinstance(part, str) else int(part) for part in purpose)
        return Seed(self.entropy, (*self.key, *words))

    def number(self) -> int:
        """Return a seed for a user's own code. It is below 2^31, so that any library takes it."""
        return int(self.rng().integers(2**31))

    def rng(self) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(np.random.SeedSequence(self.entropy, spawn_key=self.key)))
