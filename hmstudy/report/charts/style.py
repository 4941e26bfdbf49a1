"""One look for every figure: colours, axes, and users' text made safe for Plotly."""

import html
from typing import Any
from zlib import crc32

from hmstudy.problem import Input

Spec = dict[str, Any]

INK, GREY, PALE = "#1f2933", "#7b8794", "#e4e7eb"
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"
# Okabe and Ito's palette, then Paul Tol's. A marker of its own tells each branch apart in print as well.
_BRANCHES = {
    "adaptive": ("#0072B2", "circle"),
    "regression": ("#009E73", "square"),
    "gp1": ("#D55E00", "diamond"),
    "gp2": ("#E69F00", "triangle-up"),
    "gp3": ("#CC79A7", "triangle-down"),
    "gp4": ("#56B4E9", "cross"),
}
_OTHERS = (("#332288", "pentagon"), ("#882255", "star"), ("#999933", "hexagon"), ("#44AA99", "bowtie"))
PALETTE = [colour for colour, _ in (*_BRANCHES.values(), *_OTHERS)]


def original_of(branch: str) -> str:
    """A branch that carries on from a redrawn wave looks like the one that it repairs."""
    return branch.partition("-redrawn")[0]


def branch_marker(branch: str, size: int = 8) -> Spec:
    name = original_of(branch)
    turn = int(name[2:]) if name[2:].isdigit() else crc32(name.encode())
    colour, symbol = _BRANCHES.get(name, _OTHERS[turn % len(_OTHERS)])
    return {"color": colour, "symbol": symbol if name == branch else f"{symbol}-open", "size": size}


def branch_colour(branch: str) -> str:
    return branch_marker(branch)["color"]


def faded(colour: str, opacity: float) -> str:
    return f"rgba({', '.join(map(str, bytes.fromhex(colour[1:])))}, {opacity:.2f})"


def shades(colour: str) -> list[list[Any]]:
    return [[0, faded(colour, 0.1)], [1, faded(colour, 1)]]


def plain(text: object) -> str:
    """Plotly reads tags and entities in any text, `$` as the start of TeX, and `%{` as a field of a hover label."""
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def axis(title: object = "", **options: Any) -> Spec:
    return {
        "title": {"text": plain(title), "standoff": 6},
        "automargin": True,
        "gridcolor": "#eef0f3",
        "zeroline": False,
        "showline": True,
        "linecolor": "#cbd2d9",
        "ticks": "outside",
        "ticklen": 3,
        "tickcolor": "#cbd2d9",
        "tickfont": {"size": 11},
        "exponentformat": "e",
        "hoverformat": ".5~g",
    } | options


def log_axis(title: object, **options: Any) -> Spec:
    return axis(title, type="log", minorloglabels="complete", **options)


def size_axis() -> Spec:
    return log_axis("NROY size", ticksuffix="%") | {"hoverformat": ".3~g"}


def truth_axis() -> Spec:
    return axis("Truth kept", ticksuffix="%", hoverformat=".1f")


def wave_axis(waves: int) -> Spec:
    return axis("Wave", dtick=-(-waves // 12), range=[0.6, waves + 0.4], showgrid=False)


def input_axis(name: str, limits: Input, **options: Any) -> Spec:
    whole = {"dtick": 1} if limits.integer and limits.high - limits.low < 5 else {}
    return log_axis(name, **options) if limits.scale == "log" else axis(name, **whole | options)


def names_axis(labels: list[str], title: str = "", downwards: bool = True) -> Spec:
    """Rows 0, 1, ... with labels that are already plain. A category axis would read names as numbers or dates."""
    ends = [len(labels) - 0.5, -0.5] if downwards else [-0.5, len(labels) - 0.5]
    return axis(title, tickvals=list(range(len(labels))), ticktext=labels, range=ends, showgrid=False, fixedrange=True)


def colour_bar(title: str, **options: Any) -> Spec:
    return {"title": {"text": title, "side": "right"}, "thickness": 12, "outlinewidth": 0} | options


def base_layout(height: float) -> Spec:
    return {
        "template": {"layout": {}},
        "height": height,
        "font": {"family": FONT, "size": 12, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 60, "r": 16, "t": 30, "b": 48},
        "legend": {"orientation": "h", "x": 0, "xref": "container", "y": 1, "yref": "container", "yanchor": "top"},
        "hovermode": "closest",
        "hoverlabel": {"namelength": -1},
        "barmode": "overlay",
        "annotations": [],
        "shapes": [],
    }
