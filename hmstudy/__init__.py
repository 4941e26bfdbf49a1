"""History matching of slow simulators. Names load on first use, so that the command line starts quickly."""

from importlib import import_module
from typing import Any

# The stub beside this file lists the public names once, for type checkers and for this module alike.
with open(f"{__file__}i", encoding="utf-8") as _stub:  # noqa: PTH123  Importing pathlib would take longer.
    _IMPORTS = [line.split() for line in _stub]
_HOMES = {words[3]: words[1] for words in _IMPORTS if words[:1] == ["from"]}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'hmstudy' has no attribute {name!r}")
    if _HOMES[name] == __name__:
        return import_module(f"{__name__}.{name}")
    found = getattr(import_module(_HOMES[name]), name)
    return globals().setdefault(
        name, found if isinstance(found, type) else import_module("hmstudy.arguments").explaining(found)
    )


def __dir__() -> list[str]:
    return __all__
