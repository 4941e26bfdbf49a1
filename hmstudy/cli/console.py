"""Progress and messages go to standard error, so that standard output can be a table."""

from rich.console import Console

from hmstudy.progress import erase

# Users' names and their simulators' messages are shown as typed, never read as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    erase()
    console.print(text, soft_wrap=True)
