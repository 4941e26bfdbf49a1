import shutil

import pytest
import report_cases as cases
from playwright.sync_api import sync_playwright

QUIET = ("disable-gpu", "disable-quic", "disable-background-networking", "disable-component-update", "disable-sync")


@pytest.fixture(scope="session")
def browser(require):
    require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=[f"--{flag}" for flag in QUIET])


@pytest.fixture(scope="session")
def paper(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("paper"), cases.PAPER)


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("sweep"), cases.SWEEP)


@pytest.fixture(scope="session")
def reservoir(tmp_path_factory):
    return cases.run(tmp_path_factory.mktemp("reservoir"), cases.RESERVOIR)
