"""A disk cache for Numba that many processes can fill at once. Where nothing can be written, there is none."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile


def cached(compiled: Any) -> Any:
    """Give a function from `numba.njit` its cache, in place of `cache=True`, which has no public way to be replaced."""
    with suppress(RuntimeError):  # Numba found no folder that it may write to.
        cache: Any = FunctionCache(compiled.py_func)
        cache._cache_file.__class__ = _FileForEachKey
        compiled._cache = cache
    return compiled


class _FileForEachKey(IndexDataCacheFile):
    """Names each file after what it holds.

    Numba numbers them in an index, so two processes that compile for different types can both take the same number.
    """

    def _name(self: Any, key: Any) -> str:
        digest = sha256(repr((self._version, self._source_stamp, key)).encode()).hexdigest()
        return f"{self._index_name}.{digest[:16]}.nbc"

    def save(self: Any, key: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk costs only the time to compile again.
            self._save_data(self._name(key), data)

    def load(self: Any, key: Any) -> Any:
        with suppress(OSError):
            return self._load_data(self._name(key))
