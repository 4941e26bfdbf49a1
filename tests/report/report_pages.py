"""A report opened in Chromium, with no network."""

import re
from contextlib import contextmanager

MARKS = ".scatterlayer .point, .scatterlayer .js-line, .barlayer .point, .heatmaplayer image"


@contextmanager
def opened(browser, path, width=1280, **device):
    """Whatever else a test asks, every plot is drawn unscrolled, the console is silent and nothing is fetched."""
    complaints = []
    with browser.new_context(offline=True, viewport={"width": width, "height": 900}, **device) as context:
        page = context.new_page()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or complaints.append(sent.url))
        page.goto(path.as_uri())
        page.wait_for_selector("body[data-drawn]", timeout=120_000)
        blank = "(plots, marks) => plots.filter(plot => !plot.querySelector(marks)).map(plot => plot.ariaLabel)"
        assert page.eval_on_selector_all(".plot", blank, MARKS) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert not re.search(r"\b(nan|NaN|None|inf|undefined)\b(?<!is nan)|Not shown", page.inner_text("main"))
        assert path.stat().st_size < 15e6
        yield page
    assert complaints == []


def figure(page, title):
    return page.locator("figure", has=page.locator("figcaption strong", has_text=title)).first


def rows(page, title):
    return [row.split("\t") for row in figure(page, title).locator("tbody tr").all_inner_texts()]
