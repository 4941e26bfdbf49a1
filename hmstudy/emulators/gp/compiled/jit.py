"""Compilation with Numba, cached on disk under a name that changes whenever the compiled code could."""

from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import Any

from numba import njit

from hmstudy.compiling import cached

# Reassociation stays off: it would undo the split of ln 2, and the stated error bounds with it.
OPTIONS: Any = {"error_model": "numpy", "fastmath": {"contract", "nnan", "ninf", "nsz"}}

_SHARED_SOURCE = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))


def jit(function: Callable[..., Any]) -> Any:
    """Compile a function, and cache the result for as long as its own file and all shared compiled code are unchanged.

    Numba looks only at the function's own file, although it compiles in the functions and constants of other files.
    It names a cache after its function, so a digest of those files goes into that name.
    """
    digest = sha256(_SHARED_SOURCE + Path(function.__code__.co_filename).read_bytes()).hexdigest()
    function.__qualname__ += f"_{digest[:12]}"
    return cached(njit(nogil=True, **OPTIONS)(function))
