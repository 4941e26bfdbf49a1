"""A cache of the emulators that this process has lately sent or received.

Emulators are pickled without their factorisations. A worker that is sent the same one for task after task finds it
here, and so factorises it, and works out its bounds, only once.
"""

from typing import Any

# Squared runs over all kept emulators. Each costs about 24 bytes once factorised.
BUDGET = 10_000_000
MOST_KEPT = 32

_kept: dict[str, Any] = {}


def interned(token: str, emulator: Any) -> Any:
    """Return the emulator that is cached under `token`, caching `emulator` there first if there is none."""
    emulator = _kept[token] = _kept.pop(token, emulator)
    while len(_kept) > MOST_KEPT or sum(len(each.training) ** 2 for each in _kept.values()) > BUDGET:
        del _kept[next(iter(_kept))]
    return emulator
