"""The style that every figure shares: colours, axes, and the escaping of users' text for Plotly."""

import html
import math
import textwrap
from typing import Any
from zlib import crc32

import numpy as np

from hmstudy.problem import Input
from hmstudy.report.wording import number, short_exponent
from hmstudy.strategies.roles import IN_COLOUR_ORDER

Spec = dict[str, Any]

INK, GREY, PALE = "#1f2933", "#7b8794", "#e4e7eb"
FONT = "system-ui, -apple-system, 'Segoe UI', Roboto, 'Liberation Sans', sans-serif"
# Okabe and Ito's palette, then Paul Tol's. A marker of its own tells each branch apart in print as well.
_COLOURS = ("#0072B2", "#009E73", "#D55E00", "#E69F00", "#CC79A7", "#56B4E9")
_SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross")
_BRANCHES = dict(zip(IN_COLOUR_ORDER, zip(_COLOURS, _SYMBOLS, strict=True), strict=True))
_OTHERS = (("#332288", "pentagon"), ("#882255", "star"), ("#999933", "hexagon"), ("#44AA99", "bowtie"))
NUMBERS = {"exponentformat": "power", "minexponent": 6, "separatethousands": True}
# The leading digits of a log axis's ticks. The first choice that gives enough ticks is taken.
_LOG_TICKS, ENOUGH_TICKS = ((1,), (1, 3), (1, 2, 5), (1, 2, 3, 5, 7), (1, 1.5, 2, 3, 4, 5, 6, 8)), 4
SPARE_COLOURS = (GREY, *(colour for colour, _ in _OTHERS))


def original_of(branch: str) -> str:
    """Return the name of the branch that a redrawn branch repairs, whose look it shares. Other names are unchanged."""
    return branch.partition("-redrawn")[0]


def branch_marker(branch: str, size: int = 8) -> Spec:
    name = original_of(branch)
    turn = int(name[2:]) if name[2:].isdigit() else crc32(name.encode())
    colour, symbol = _BRANCHES.get(name, _OTHERS[turn % len(_OTHERS)])
    return {"color": colour, "symbol": symbol if name == branch else f"{symbol}-open", "size": size}


def branch_colour(branch: str) -> str:
    return branch_marker(branch)["color"]


def branch_dash(branch: str) -> str:
    """Return the dash of a branch's line, which tells a redrawn branch from its original where there are no markers."""
    return "solid" if original_of(branch) == branch else "dashdot"


def faded(colour: str, opacity: float) -> str:
    return f"rgba({', '.join(map(str, bytes.fromhex(colour[1:])))}, {opacity:.2f})"


def shades(colour: str) -> list[list[Any]]:
    return [[0, faded(colour, 0.1)], [1, faded(colour, 1)]]


def plain(text: object) -> str:
    """Escape text so that Plotly shows it as it is.

    Plotly reads tags and entities in any text, `$` as the start of TeX, and `%{` as a field of a hover label.
    """
    return html.escape(str(text), quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def wrapped(text: object, width: int) -> str:
    return "<br>".join(map(plain, textwrap.wrap(str(text), width, break_on_hyphens=False, drop_whitespace=False)))


def axis(title: object = "", **options: Any) -> Spec:
    return {
        "title": {"text": plain(title), "standoff": 6, "font": {"size": 12.5}},
        "automargin": True,
        "gridcolor": "#eef0f3",
        "zeroline": False,
        "showline": True,
        "linecolor": "#cbd2d9",
        "ticks": "outside",
        "ticklen": 3,
        "tickcolor": "#cbd2d9",
        "tickfont": {"size": 11},
        **NUMBERS,
        "hoverformat": ",.6~g",
    } | options


def log_axis(title: object, values: Any, unit: str = "", **options: Any) -> Spec:
    """Return a log axis with ticks that suit the span of `values`. Plotly's own crowd together or drop their units."""
    powers = np.log10([value for value in np.ravel(values) if 0 < value < math.inf] or [1])
    low, high, span = math.floor(powers.min()) - 1, math.ceil(powers.max()) + 1, np.ptp(powers)
    for digits in _LOG_TICKS:
        ticks = [
            digit * 10.0**power
            for power in range(low, high)
            if power % math.ceil(span / 6 or 1) == 0
            for digit in digits
        ]
        if sum(powers.min() <= math.log10(tick) <= powers.max() for tick in ticks) >= ENOUGH_TICKS - (span > 3):
            break
    else:
        return axis(title, type="log", ticksuffix=unit, nticks=6, tickformat=",.4~g", **options)
    labels = [number(tick) + unit for tick in ticks]
    return axis(title, type="log", tickvals=ticks, ticktext=labels, ticksuffix=unit, **options)


def truth_axis(lowest: float) -> Spec:
    """Return an axis of truth kept, in per cent. It always spans the top five points, so a small loss looks small."""
    span = 100 - np.fmin(lowest, 95)
    return axis("Truth kept", ticksuffix="%", hoverformat=".1f", range=[100 - 1.07 * span, 100 + 0.06 * span])


def wave_axis(waves: int) -> Spec:
    return axis("Wave", dtick=-(-waves // 12), range=[0.6, waves + 0.4], showgrid=False)


def input_axis(name: str, limits: Input, low: float, high: float, pad: float = 0.0, **options: Any) -> Spec:
    """Return an axis for an input, with few ticks and none at its ends, since panels are small and close together."""
    if limits.choices:
        named = {"tickvals": list(range(len(limits.choices))), "ticktext": [plain(each) for each in limits.choices]}
        return axis(name, range=[min(low, round(low) - 0.5), max(high, round(high - 0.01) + 0.5)], **named | options)
    log = limits.scale == "log"
    ends = [math.log10(end) if log else float(end) for end in (low, high)]
    span = ends[1] - ends[0]
    shown = {"range": [ends[0] - pad * span, ends[1] + pad * span], "type": "log" if log else "linear"}
    margin = max(0.08 - pad, 0) * span
    first, last = ends[0] + margin, ends[1] - margin
    if log and math.floor(last) > math.ceil(first):
        ticks = [10**power for power in _round_ticks(first, last, 1)]
    elif log and span > 1:
        ticks = [
            tick
            for tick in np.outer(10.0 ** np.arange(math.floor(first), last + 1), [1, 3]).flat
            if 10**first <= tick <= 10**last
        ]
    else:
        ticks = _round_ticks(10**first if log else first, 10**last if log else last, limits.integer)
    if len(ticks) == 3 and max(len(_tick(tick)) for tick in ticks) > 4:
        ticks = ticks[::2]
    return axis(name, tickvals=ticks, ticktext=[_tick(tick) for tick in ticks], tickangle=0, **shown | options)


def _tick(value: float) -> str:
    """Format a tick in full. Four digits have no comma, as they may be a year."""
    return (
        f"{value:.13g}"
        if 1e-4 <= abs(value) < 1e4
        else short_exponent(f"{value:,.13g}" if abs(value) < 1e9 else f"{value:.8g}")
    )


def _round_ticks(low: float, high: float, least_step: float) -> list[float]:
    """Return at most three multiples of a round step, between `low` and `high`."""
    unit = 10.0 ** math.floor(math.log10(max((high - low) / 4, least_step, 1e-300)))
    for step in unit * np.array([1, 2, 3 if least_step else 2.5, 5, 10]):
        first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
        if last - first < 3:
            break
    return [float(step * multiple) for multiple in range(first, last + 1)]


def names_axis(labels: list[str], title: str = "", downwards: bool = True) -> Spec:
    """Return an axis that puts labels, already passed through `plain`, at 0, 1, 2 and so on.

    A category axis would read some names as numbers or dates.
    """
    ends = [len(labels) - 0.5, -0.5] if downwards else [-0.5, len(labels) - 0.5]
    return axis(title, tickvals=list(range(len(labels))), ticktext=labels, range=ends, showgrid=False, fixedrange=True)


def colour_bar(title: str, **options: Any) -> Spec:
    return {"title": {"text": title, "side": "right"}, "thickness": 12, "outlinewidth": 0} | NUMBERS | options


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
