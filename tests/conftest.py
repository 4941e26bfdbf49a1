import os
import shutil

import pytest
from toy_study import Toy


@pytest.fixture(scope="session")
def unavailable():
    """Skip for want of a program, except where HMSTUDY_REQUIRE_TOOLS=1 promises that all are installed."""

    def give_up(reason):
        (pytest.fail if os.environ.get("HMSTUDY_REQUIRE_TOOLS") == "1" else pytest.skip)(reason)

    return give_up


@pytest.fixture(scope="session")
def require(unavailable):
    def require_programs(*programs):
        if missing := [program for program in programs if not shutil.which(program)]:
            unavailable(f"not installed: {', '.join(missing)}")

    return require_programs


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path / "toy")


@pytest.fixture
def twin(tmp_path):
    """A second copy of the toy study, to run undisturbed."""
    return Toy(tmp_path / "twin")
