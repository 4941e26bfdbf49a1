"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyFile = Annotated[Path, Argument(metavar="STUDY.toml", help="The study file.")]
ResultsFolder = Annotated[str, Argument(metavar="DIR", help="A results folder, or its URI.")]
Out = Annotated[str | None, Option(metavar="DIR", help="The results folder, or its URI. [default: reports/<name>]")]
Cpus = Annotated[
    int | None, Option(min=0, metavar="N", help="CPUs to use; 0 works in this process, without Ray. [default: all]")
]
Address = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, or `auto`. [default: an embedded Ray]")
]
SameSimulator = Annotated[
    bool, Option("--same-simulator", help="Carry on although the simulator was edited: its outputs are the same.")
]
