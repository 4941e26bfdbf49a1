"""The command line. Commands import what they need when they run, so that `--help` and `status` answer at once."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from hmstudy.cli import offline, points, studies
from hmstudy.cli.console import say
from hmstudy.cluster.signals import INTERRUPTED, TERMINATED, unwinding_on_sigterm
from hmstudy.errors import HmstudyError

app = typer.Typer(
    help="History matching of slow simulators: rule out the inputs that cannot match what was observed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _register(command: Callable[..., None]) -> None:
    """What the user can mend is shown as one message, with no traceback."""

    @wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            with unwinding_on_sigterm():
                command(**arguments)
        except BrokenPipeError:
            raise
        except (HmstudyError, OSError) as error:
            say(f"Error: {error}")
            raise typer.Exit(1) from None
        except (KeyboardInterrupt, SystemExit) as stop:
            say("Stopped. What was finished is kept, and the same command carries on from there.")
            raise typer.Exit(TERMINATED if isinstance(stop, SystemExit) else INTERRUPTED) from None

    app.command()(guarded)


_register(offline.init)
_register(studies.run)
_register(studies.status)
_register(studies.report)
_register(studies.database)
_register(offline.propose)
_register(offline.add)
_register(offline.undo)
_register(points.screen)
_register(points.size)
