"""An observed series or map, with its coordinates and its errors."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hmstudy.arguments import with_explanations
from hmstudy.errors import InputError
from hmstudy.problem.checks import Array, require_count
from hmstudy.problem.coordinates import Coordinates, as_numbers
from hmstudy.problem.layouts import Layout, own_coordinates

MAX_CELLS, MAX_CORRELATED_CELLS, MAX_MATRIX_CELLS, MAX_LEARNED_CELLS = 2_000_000, 250_000, 5_000, 5_000
MAX_FIELD_VALUES = 500_000_000
"""The most numbers that the fields of all of a match's runs may hold."""
PRIOR_QUANTILES = 200
NETCDF_FILL = 9.969209968386869e36
"""What NetCDF holds in a masked cell, unless a file names another value."""


@dataclass(frozen=True, eq=False)
class Prior:
    """A distribution of a positive number, held as evenly spaced quantiles."""

    quantiles: Array

    @classmethod
    def of(cls, what: str, distribution: Any) -> "Prior":
        inverse = getattr(distribution, "ppf", None) or distribution.icdf
        quantiles = np.asarray(inverse((np.arange(PRIOR_QUANTILES) + 0.5) / PRIOR_QUANTILES), float)
        if quantiles.ndim != 1 or not np.all((quantiles > 0) & np.isfinite(quantiles)):
            raise InputError(f"the prior of {what} must be a distribution of one number above 0")
        return cls(quantiles)

    def at(self, share: float) -> float:
        """Return the value below which lies this share of the distribution."""
        return float(np.interp(share * len(self.quantiles) - 0.5, np.arange(len(self.quantiles)), self.quantiles))


@with_explanations
@dataclass(frozen=True, eq=False, init=False, repr=False)
class Field:
    """An observed series or map, of any shape, to match as one target.

    The simulator gives an array with the shape of `observed` for each run, unless `simulated_at` is given. Every
    observed value needs an error above 0, from `sd`, `covariance` or `discrepancy_sd`.

    Args:
        observed: The array of observations. NaN or a mask marks a gap. A pandas Series or DataFrame, or an xarray
            DataArray, brings its own coordinates.
        at: The coordinates, as a row for each value or a dict with an axis for each dimension. They may be numbers,
            dates (which count in days) or labels. By default, cells are counted from 0.
        sd: The standard deviation of the observations' errors, as one number or an array like `observed`. The default
            is 0.
        length: The distance over which those errors correlate, as `exp(-distance / length)`. Give one length, or one
            for each coordinate. By default the errors are independent.
        covariance: The errors as a matrix over the flattened values, with or without the gaps, in place of `sd` and
            `length`.
        discrepancy_sd: The standard deviation of the model's error at its best inputs, given as `sd` is. The default is
            0. If it is a SciPy distribution, it is learned under that prior.
        discrepancy_length: The distance over which the discrepancy correlates, given as `length` is. If it is a SciPy
            distribution, it is learned under that prior.
        simulated_at: The simulator's own coordinates, as an axis, a dict of axes, or rows of scattered points. Its
            values are then interpolated linearly to `at`, which must lie among them.
        from_wave: The first wave at which the target is used, 1 by default.

    Raises:
        InputError: If shapes disagree, a value has no error, or the field is past a limit on its size.

    Example:
        >>> import hmstudy as hm
        >>> hm.Field([1.2, 1.9, float("nan"), 4.1], at=[0, 7, 14, 21], sd=0.3, length=10)
        <Field of shape (4,), with 3 observed values>
    """

    observed: Array
    at: Coordinates | None
    sd: Array
    length: Array | None
    covariance: Array | None
    discrepancy_sd: Array | Prior
    discrepancy_length: Array | Prior | None
    simulated_at: Coordinates | None
    from_wave: int

    def __init__(
        self,
        observed: Any,
        *,
        at: Any = None,
        sd: Any = 0.0,
        length: Any = None,
        covariance: Any = None,
        discrepancy_sd: Any = 0.0,
        discrepancy_length: Any = None,
        simulated_at: Any = None,
        from_wave: int = 1,
    ) -> None:
        require_count("from_wave", from_wave)
        values = as_numbers("observed", observed)
        _check_observed(values)
        own = vars(self)
        own.update(observed=values, from_wave=from_wave)
        own["at"] = _coordinates("at", own_coordinates(observed) if at is None else _like(at, observed), values.shape)
        own["simulated_at"] = _coordinates("simulated_at", simulated_at, None)
        own["sd"], own["length"] = self._sds("sd", _like(sd, observed)), self._lengths("length", length)
        own["covariance"] = (
            None if covariance is None else self._matrix(as_numbers("covariance", _like(covariance, observed, 2)))
        )
        for name, given, read in (
            ("discrepancy_sd", _like(discrepancy_sd, observed), self._sds),
            ("discrepancy_length", discrepancy_length, self._lengths),
        ):
            uncertain = hasattr(given, "ppf") or hasattr(given, "icdf")
            own[name] = given if isinstance(given, Prior) else (Prior.of if uncertain else read)(name, given)
        self._check_errors()
        self._check_simulators_cells()
        for value in own.values():
            if isinstance(value, np.ndarray):
                value.flags.writeable = False

    def _sds(self, what: str, given: Any) -> Array:
        sds = as_numbers(what, given)
        if sds.ndim and sds.shape != self.observed.shape:
            raise InputError(f"{what} has shape {sds.shape}; give one number, or one for each of {self.observed.shape}")
        if not np.all(np.isfinite(used := sds.ravel()[self.seen] if sds.ndim else sds) & (used >= 0)):
            raise InputError(f"{what} must be finite and not negative wherever there is an observation")
        return sds

    def _lengths(self, what: str, given: Any) -> Array | None:
        if given is None:
            return None
        if any(self.places.labels):
            labels = next(filter(None, self.places.labels))
            raise InputError(f"{what} needs distances, and {labels[0]!r} is a label. Write a date as 2024-12-31")
        lengths, count = as_numbers(what, given), len(self.places.columns)
        if lengths.shape not in ((), (count,)) or not np.all((lengths > 0) & np.isfinite(lengths)):
            raise InputError(f"{what} must be a finite number above 0, or {count} of them, not {repr(given)[:80]}")
        return lengths

    def _matrix(self, matrix: Array) -> Array:
        """Return a covariance matrix over the cells that have an observation."""
        size, count = self.observed.size, len(self.seen)
        if count > MAX_MATRIX_CELLS:
            raise InputError(
                f"a covariance of {count:,} values is past the limit of {MAX_MATRIX_CELLS:,}; use a length"
            )
        if matrix.shape not in ((size, size), (count, count)):
            raise InputError(f"covariance has shape {matrix.shape}; the {size:,} values need ({size}, {size})")
        if self.sd.any() or self.length is not None:
            raise InputError("give the observation's errors as covariance, or as sd and length, but not both")
        matrix = matrix[np.ix_(self.seen, self.seen)] if len(matrix) > count else matrix
        sds = np.sqrt(np.abs(matrix.diagonal()))
        if not np.isfinite(matrix).all() or (np.abs(matrix - matrix.T) > 1e-4 * np.outer(sds, sds)).any():
            raise InputError("covariance must be symmetric and finite")
        return (matrix + matrix.T) / 2

    def _check_errors(self) -> None:
        for sd, length in (("sd", "length"), ("discrepancy_sd", "discrepancy_length")):
            if getattr(self, length) is not None and not np.any(getattr(self, sd)):
                raise InputError(f"{length} is given, but no {sd}")
        correlated = self.length is not None or self.discrepancy_length is not None
        for applies, count, limit, what in (
            (correlated, self.observed.size, MAX_CORRELATED_CELLS, "correlated errors"),
            (self.learns, len(self.seen), MAX_LEARNED_CELLS, "a discrepancy that is learned"),
        ):
            if applies and count > limit:
                raise InputError(f"{count:,} values are past the limit of {limit:,} for {what}")
        if self.covariance is not None:
            try:
                np.linalg.cholesky(self.covariance + np.diag(self.variances - self.covariance.diagonal()))
            except np.linalg.LinAlgError:
                raise InputError("covariance must be positive definite; a discrepancy_sd would make it so") from None
        if len(exact := self.seen[self.variances <= 0]):
            raise InputError(
                f"the value at {self.where(exact[0])} has no error. Give sd, covariance or discrepancy_sd above 0"
            )

    def _check_simulators_cells(self) -> None:
        if self.simulated_at is None:
            return
        if self.at is None:
            raise InputError("simulated_at needs at, the coordinates of the observations")
        if len(self.simulated_at) > MAX_CELLS:
            raise InputError(f"the simulator's {len(self.simulated_at):,} cells are past the limit of {MAX_CELLS:,}")
        if self.at.names and self.simulated_at.names and set(self.at.names) != set(self.simulated_at.names):
            raise InputError(
                f"at has {', '.join(self.at.names)}, and simulated_at {', '.join(self.simulated_at.names)}"
            )
        self.sampled(np.empty((0, len(self.simulated_at))))

    @cached_property
    def seen(self) -> Array:
        """The positions in the flattened `observed` of the values that are not gaps."""
        return np.flatnonzero(~np.isnan(self.observed))

    @property
    def values(self) -> Array:
        """The observations that are not gaps, as a flat array."""
        return self.observed.ravel()[self.seen]

    @cached_property
    def places(self) -> Coordinates:
        """The coordinates of `observed`, whether they were given or are counted."""
        return Coordinates.of_cells(self.observed.shape) if self.at is None else self.at

    @property
    def cells(self) -> Coordinates:
        """The coordinates of what the simulator gives."""
        return self.places if self.simulated_at is None else self.simulated_at

    @cached_property
    def layout(self) -> Layout:
        """How the simulator's arrays are laid out."""
        needed = self.seen if self.simulated_at is None else np.unique(self._to_seen.indices)
        return Layout(self.cells, self.at is not None, needed)

    @property
    def has_discrepancy(self) -> bool:
        """Whether the model's discrepancy is above 0 anywhere, or is learned."""
        return isinstance(self.discrepancy_sd, Prior) or bool(self.discrepancy_sd.any())

    @property
    def learns(self) -> bool:
        """Whether the discrepancy's sd or length has a prior, and so is learned."""
        return isinstance(self.discrepancy_sd, Prior) or isinstance(self.discrepancy_length, Prior)

    @property
    def variances(self) -> Array:
        """The variance of each observed value's error and discrepancy. A prior is taken at its median."""
        discrepancy = self.discrepancy_sd.at(0.5) if isinstance(self.discrepancy_sd, Prior) else self.discrepancy_sd
        variances = np.broadcast_to(self.sd**2 + discrepancy**2, self.observed.shape).ravel()[self.seen]
        return variances if self.covariance is None else variances + self.covariance.diagonal()

    def where(self, cell: int) -> str:
        """Describe the place of one `cell`, which is a position in the flattened `observed`."""
        return "cell " * (self.at is None) + self.places.describe(self.places.points[cell])

    def interpolation(self, points: Array) -> Any:
        """Return the sparse matrix from the simulator's cells to `points`, whose columns are those of `at`."""
        ours, theirs = self.places.names, self.cells.names
        axes = [ours.index(name) for name in theirs] if ours and theirs else range(points.shape[1])
        labelled = any(self.places.labels)
        columns = [self.places.as_given(axis, points[:, axis]) if labelled else points[:, axis] for axis in axes]
        return self.cells.interpolation(self.cells.rows_of("at", columns))

    @cached_property
    def _to_seen(self) -> Any:
        return self.interpolation(self.places.points[self.seen])

    def sampled(self, runs: Array) -> Array:
        """Return what runs give where there are observations. `runs` has a flattened array in each row."""
        if self.simulated_at is not None:
            return (self._to_seen @ runs.T).T
        return runs if len(self.seen) == runs.shape[1] else runs[:, self.seen]

    def arguments(self) -> dict[str, Any]:
        """Return the arguments that make an equal field."""
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for value in self.arguments().values():
            for part in _parts(value):
                is_array = isinstance(part, np.ndarray)
                digest.update(repr(part.shape if is_array else part).encode() + (part.tobytes() if is_array else b""))
        return digest.digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Field) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"<Field of shape {self.observed.shape}, with {len(self.seen):,} observed values>"


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Coordinates):
        return [value.shape, value.grid, value.names, value.labels, value.dated, *value.columns]
    return [value.quantiles if isinstance(value, Prior) else value]


def _check_observed(values: Array) -> None:
    if not values.ndim:
        raise InputError("a field's observations are an array; for one number, use hm.Target")
    if values.size > MAX_CELLS:
        raise InputError(f"a field of {values.size:,} cells is past the limit of {MAX_CELLS:,}")
    if (largest := np.fmax.reduce(np.abs(values), None, initial=0)) == np.inf or np.isclose(largest, NETCDF_FILL):
        raise InputError(f"observed has the value {largest:.3g}; use NaN for a gap")
    if np.isnan(values).all():
        raise InputError("observed has no value. A field that is not observed belongs in forecasts, by its name")


def _coordinates(what: str, given: Any, shape: tuple[int, ...] | None) -> Coordinates | None:
    return given if given is None or isinstance(given, Coordinates) else Coordinates.of(what, given, shape)


def _like(given: Any, observed: Any, axes: int = 1) -> Any:
    """Put errors or coordinates in the order of the observations, if both have labels. A matrix has two such `axes`."""
    if hasattr(observed, "dims"):
        if hasattr(given, "dims") and axes == 1:
            return given.reindex_like(observed).broadcast_like(observed).transpose(*observed.dims)
        if isinstance(given, Mapping) and set(given) == set(observed.dims):
            return {dim: given[dim] for dim in observed.dims}
    if isinstance(observed, pd.Series | pd.DataFrame) and isinstance(given, pd.Series | pd.DataFrame):
        for axis, wanted in enumerate((observed.axes * axes)[: given.ndim]):
            if given.axes[axis].is_unique and wanted.isin(given.axes[axis]).all():
                given = given.reindex(wanted, axis=axis) if wanted.is_unique else given
    return given
