"""The emulators that a process has lately sent or received.

They travel without their factorisations. A worker that is sent one for task after task finds it here, and so
factorises it, and works out its bounds, only once.
"""

from typing import Any

# Squared runs over all kept emulators. Each costs about 24 bytes once factorised.
BUDGET = 10_000_000
MOST_KEPT = 32

_kept: dict[str, Any] = {}


def interned(token: str, emulator: Any) -> Any:
    """The emulator that is kept under `token`, which becomes this one if there is none."""
    emulator = _kept[token] = _kept.pop(token, emulator)
    while len(_kept) > MOST_KEPT or sum(len(each.training) ** 2 for each in _kept.values()) > BUDGET:
        del _kept[next(iter(_kept))]
    return emulator
