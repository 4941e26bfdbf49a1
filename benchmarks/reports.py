"""How long a report takes to make, how large it is, and how soon Chromium can use it with no network.

python benchmarks/reports.py reports/paper [MORE_FOLDERS...]
"""

import shutil
import sys
from time import perf_counter

from playwright.sync_api import sync_playwright

from hmstudy import write_report

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


def main(folders: list[str]) -> None:
    print("| Results | Made in, s | MB | Plots | First plot drawn, s | All drawn, s | Console messages |")
    print("| --- " * 7 + "|")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for folder in folders:
            started = perf_counter()
            path = write_report(folder)
            made = perf_counter() - started
            page = browser.new_context(offline=True).new_page()
            page.goto(path.as_uri(), wait_until="commit")
            moments = []
            for sign in (".plot .cartesianlayer", "body[data-drawn]"):
                moment = f"document.querySelector('{sign}') && performance.now() / 1000"
                moments.append(page.wait_for_function(moment, timeout=120_000).json_value())
            messages = len(page.console_messages()) + len(page.page_errors())
            print(
                f"| {folder} | {made:.1f} | {path.stat().st_size / 1e6:.1f} | {page.locator('.plot').count()} "
                f"| {moments[0]:.1f} | {moments[1]:.1f} | {messages} |"
            )


if __name__ == "__main__":
    main(sys.argv[1:])
