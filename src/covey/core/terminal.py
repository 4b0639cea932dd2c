"""What the place where Covey prints can show."""

from importlib.util import find_spec

import numpy as np
from rich.console import Console


def shows_bars(console: Console) -> bool:
    """A notebook can only redraw a bar through ipywidgets."""
    return find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal


def readable(value: float, digits: int = 4) -> str:
    """At least `digits` significant digits, and never an exponent."""
    if abs(value) >= 10 ** (digits - 1):
        return f"{value:,.0f}"
    return np.format_float_positional(value, digits, fractional=False, trim="-")
