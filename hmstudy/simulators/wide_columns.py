"""Fields that come as a column for each cell, such as `flow_1` and `flow_2`, or `sst[3,4]`."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from hmstudy.problem import Array
from hmstudy.problem.cells import as_column
from hmstudy.problem.coordinates import as_numbers
from hmstudy.problem.layouts import Layout

_NUMBER = r"(?:\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?)"
_PLACE = rf"[\[(]?\s*(?:[a-z]+=)?({_NUMBER}(?:\s*[_,;]\s*{_NUMBER})*)\s*[\])]?"


def wide_labels(labels: Iterable[Any], layouts: Mapping[str, Layout | None], taken: Collection[str]) -> dict[str, Any]:
    """Find the columns of each output that has none of its own name, and the place that each column's label gives.

    Columns that are named by a bare number go to the only field that has no others. Names in `taken` are not cells.
    """
    labels = list(labels)
    spare, own = [each for each in labels if each not in taken], {str(each).strip().casefold() for each in labels}
    lacking = sorted((name for name in layouts if name.casefold() not in own), key=len, reverse=True)
    found = {}
    for name in lacking:
        places = _places(spare, rf"{re.escape(name)}(?:[_ .:@]+t?|t)?{_PLACE}") or _labelled(spare, name, layouts[name])
        if len(places) > (layouts[name] is None):
            found[name], spare = places, [each for each in spare if each not in places]
    rest = [name for name in lacking if name not in found and layouts[name]]
    bare = len(rest) == 1 and (_places(spare, _PLACE) or _labelled(spare, "", layouts[rest[0]]))
    return found | ({rest[0]: bare} if bare else {})


def _labelled(labels: list[Any], name: str, layout: Layout | None) -> dict[Any, Any]:
    """Find the columns of a field whose one coordinate is text, such as `flow_Oxford`."""
    known = layout.cells.labels[0] if layout and len(layout.cells.labels) == 1 else ()
    texts = {label: re.sub(rf"^{re.escape(name)}[_ .:@\[]+|\]$", "", str(label).strip()) for label in labels}
    return {label: text for label, text in texts.items() if text in known and str(label).startswith(name)}


def _places(labels: list[Any], pattern: str) -> dict[Any, list[float]]:
    compiled = re.compile(pattern, re.I)
    matches = {label: found[1] for label in labels if (found := compiled.fullmatch(str(label).strip()))}
    return {label: [*map(_coordinate, re.split(r"\s*[_,;]\s*", text))] for label, text in matches.items()}


def _coordinate(text: str) -> float:
    return float(as_numbers(text, text)) if text.count("-") == 2 and "e" not in text else float(text)


def from_wide(name: str, layout: Layout | None, places: Mapping[Any, list[float]], values: Array) -> Array:
    """Return a field's array for each run, from values that have a column for each of `places`."""
    if layout is not None:
        return as_column(layout.of_labels(name, list(places.values()), values))
    order = sorted(range(len(places)), key=list(places.values()).__getitem__)
    shape = [len(set(axis)) for axis in zip(*places.values(), strict=False)]
    return as_column(values[:, order].reshape(-1, *shape) if np.prod(shape) == len(order) else values[:, order])
