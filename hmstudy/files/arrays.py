"""The reading of arrays: from NumPy's files, from NetCDF, and from text that holds only numbers."""

import re
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from hmstudy.errors import InputError
from hmstudy.files.decoding import open_text
from hmstudy.files.header import split
from hmstudy.files.numbers import to_floats
from hmstudy.files.reading import MAX_BYTES, check_size
from hmstudy.files.text import text_blocks
from hmstudy.problem import Array
from hmstudy.problem.fields import NETCDF_FILL

NUMPY, ZIP, NETCDF = b"\x93NUM", b"PK\x03\x04", (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
MAX_ARRAY_BYTES = 4 * MAX_BYTES


def _signature(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(4)


def holds_arrays(path: str | PathLike[str]) -> bool:
    """Return whether a file is one of NumPy's, or NetCDF. A workbook is a zip file too, so `.npz` goes by its name."""
    signature = _signature(Path(path))
    return signature in (NUMPY, *NETCDF) or (signature == ZIP and Path(path).suffix.lower() == ".npz")


def read_arrays(path: str | PathLike[str]) -> Any:
    """Return the one array of a `.npy` file, a dict of those in a `.npz` file, or NetCDF as an xarray Dataset."""
    check_size(Path(path), MAX_ARRAY_BYTES, f"{path}: ")
    try:
        if _signature(Path(path)) in NETCDF:
            return _read_netcdf(path)
        with Path(path).open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (OSError, ValueError, EOFError, BadZipFile) as error:
        raise InputError(f"{path}: {error}") from None


def _read_netcdf(path: str | PathLike[str]) -> Any:
    try:
        import netCDF4  # noqa: F401
        import xarray
    except ImportError:
        raise InputError("reading NetCDF needs the extra `netcdf`: pip install netCDF4 xarray") from None
    dataset = xarray.load_dataset(Path(path), engine="netcdf4", decode_timedelta=False)
    floats = {name: each for name, each in dataset.data_vars.items() if each.dtype.kind == "f"}
    return dataset.assign({name: each.where(each != NETCDF_FILL) for name, each in floats.items()})


def read_numbers(path: str | PathLike[str]) -> Array:
    """Return the array in a `.npy` file, or the numbers of a text with no header, which has a row for each line."""
    if holds_arrays(path):
        if not isinstance(array := read_arrays(path), np.ndarray):
            raise InputError(f"{path} holds arrays by name, and one array with no name is needed")
        return array
    if not Path(path).is_file():
        raise InputError(f"{path}: there is no such file")
    check_size(Path(path), MAX_BYTES, f"{path}: ")
    with open_text(Path(path)) as file:
        every = [line.rstrip("\r\n") + "\n" for line in file if not line.lstrip().startswith("#")]
    if not (filled := [at for at, line in enumerate(every) if line.strip()]):
        raise InputError(f"{path}: the file is empty")
    lines = [every[at] for at in filled]
    separator = next((mark for mark in (";", "\t") if mark in lines[0].strip(" ")), None) or _comma_or_space(
        path, lines
    )
    names = [f"c{number + 1}" for number in range(len(split(lines[0].strip("\n"), separator)))]
    if len(names) > 1 and all(line.rstrip("\n").endswith(separator) for line in lines) and separator != " ":
        names.pop()
    if len(names) > 1 and lines[0].strip().split(separator) == [*map(str, range(len(names)))]:
        raise InputError(
            f"{path}: its first line, {lines[0].strip()[:20]}, could be values or a header. Delete a header"
        )
    # A row of gaps is a row. In a single column, so is a blank line.
    lines = every[filled[0] : filled[-1] + 1] if len(names) == 1 else lines
    lines = [line if line.strip(' \t\n",;') else separator.join(["NA"] * len(names)) + "\n" for line in lines]
    try:
        blocks = [block for block in text_blocks([separator.join(names) + "\n", *lines], names) if len(block.rows)]
        parts = [
            to_floats(dict(zip(names, each.columns, strict=False)), each.rows - 1, separator, ()) for each in blocks
        ]
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return np.vstack([np.column_stack(list(part.values())) for part in parts])


def _comma_or_space(path: str | PathLike[str], lines: list[str]) -> str:
    if all(re.fullmatch(r"\s*[-+]?\d+,\d+\s*", line) for line in lines):
        raise InputError(
            f"{path}: {lines[0].strip()!r} could be one number or two. Add a header, or use decimal points"
        )
    return " " if "," not in lines[0] or re.search(r"\d\s+[-+.\d]", lines[0]) else ","


def squeezed(array: Array) -> Array:
    """Return a single row or column of numbers as a series, and any other array as it is."""
    return array.ravel() if array.ndim == 2 and 1 in array.shape else array
