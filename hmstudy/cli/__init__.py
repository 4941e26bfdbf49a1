"""The command line. Commands import what they need when they run, so that `--help` and `status` answer at once."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from hmstudy.cli import by_hand, points, studies
from hmstudy.cli.console import say
from hmstudy.errors import HmstudyError, MatchWarning
from hmstudy.signals import INTERRUPTED, TERMINATED, unwinding_on_sigterm

app = typer.Typer(
    help="History matching of slow simulators: rule out the inputs that cannot match what was observed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"hmstudy {version('hmstudy')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _register(command: Callable[..., None]) -> None:
    """Add a command. Warnings, and errors that the user can mend, are shown as plain messages."""

    @wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            with unwinding_on_sigterm(), warnings.catch_warnings(action="always", category=MatchWarning):
                warnings.showwarning = lambda message, *_, **__: say(str(message))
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


_register(by_hand.init)
_register(studies.run)
_register(studies.revise)
_register(studies.status)
_register(studies.report)
_register(studies.export)
_register(studies.database)
_register(by_hand.propose)
_register(by_hand.add)
_register(by_hand.undo)
_register(points.screen)
_register(points.size)
_register(points.pick)
