"""Everything that goes into fitting one emulator."""

from dataclasses import dataclass

from hmstudy.emulators.cells import Cells
from hmstudy.emulators.emulator import Emulator
from hmstudy.problem import Array, Space, Target
from hmstudy.seeds import Seed


@dataclass(frozen=True, kw_only=True, eq=False)
class Request:
    space: Space
    output: str
    kind: str
    cube: Array
    outputs: Array
    seed: Seed
    degree: int = 2
    lengths: str = "search"
    target: Target | None = None
    """Where accuracy matters most."""
    previous: Emulator | None = None
    """The last wave's emulator, to start from."""
    validation: tuple[Array, Array] | None = None
    """Points and outputs: held back from the paper's kinds; for `adaptive`, those that `previous` has not seen."""
    cells: Cells | None = None
    """Where NROY space has fallen into parts."""
    like: Emulator | None = None
    notes: tuple[str, ...] = ()
