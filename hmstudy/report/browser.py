"""The use of an installed Chromium, Chrome or Edge, with no window and no network, to draw figures into files."""

import os
import shutil
import subprocess
from pathlib import Path

from hmstudy.errors import HmstudyError

NAMES = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "chrome",
    "microsoft-edge",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    r"C:\Program Files (x86)\Microsoft\Edge\Application\msedge.exe",
)
FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    # The page's own clock, which runs only while it is idle. Its script so always ends before it is read.
    "--virtual-time-budget=600000",
)
MOST_SECONDS = 1200


def find_browser() -> str | None:
    chosen = os.environ.get("HMSTUDY_BROWSER")
    return next(filter(None, map(shutil.which, [chosen] if chosen else NAMES)), None)


def open_page(browser: str, page: Path, *actions: str) -> str:
    """Open a file, let its script finish, carry out actions such as `--dump-dom`, and return what that prints."""
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []  # It will not start otherwise.
    words = [browser, *FLAGS, *as_root, f"--user-data-dir={page.parent / 'profile'}", *actions, page.as_uri()]
    try:
        done = subprocess.run(words, capture_output=True, encoding="utf-8", errors="replace", timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired:
        raise HmstudyError(f"{browser} did not finish drawing the figures in {MOST_SECONDS} seconds") from None
    if done.returncode:
        raise HmstudyError(f"{browser} could not draw the figures: {done.stderr.strip()[-400:]}")
    return done.stdout
