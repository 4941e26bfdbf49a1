"""Finished simulator runs whose wave is not stored yet, a file for each batch as it arrives."""

from collections import defaultdict
from collections.abc import KeysView

import pandas as pd

from hmstudy.store.folder import Folder
from hmstudy.store.parquet import from_frame, open_parquet, parquet_bytes

JOURNAL = "journal"


def pack_runs(runs: pd.DataFrame) -> bytes:
    return parquet_bytes(from_frame(runs))


def unpack_runs(packed: bytes) -> pd.DataFrame:
    return open_parquet(packed).read(use_threads=False).to_pandas(use_threads=False)


class Journal:
    """Batches are filed under the name of the design that they belong to."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._files: dict[str, list[str]] = defaultdict(list)
        for name in folder.names():
            self._files[name.rpartition("-")[0]].append(name)
        self._created = False

    @property
    def designs(self) -> KeysView[str]:
        return self._files.keys()

    def add(self, design: str, packed: bytes) -> None:
        if not self._created:
            self._folder.create()
            self._created = True
        files = self._files[design]
        serial = int(files[-1].rpartition("-")[2].removesuffix(".parquet")) + 1 if files else 1
        name = f"{design}-{serial:07d}.parquet"
        self._folder.write(name, packed)
        files.append(name)

    def runs(self, design: str) -> pd.DataFrame:
        """A run that was made twice, because it failed at first, counts as it was made last."""
        batches = []
        for name in self._files[design]:
            with self._folder.reading(name) as file:
                batches.append(unpack_runs(file))
        return pd.concat(batches).drop_duplicates("run", keep="last")

    def discard(self, design: str) -> None:
        for name in self._files.pop(design, []):
            self._folder.delete(name)

    def tidy(self) -> None:
        if not any(self._files.values()):
            self._folder.remove()
            self._created = False
