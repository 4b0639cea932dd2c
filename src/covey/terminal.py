"""What the place where Covey prints can show."""

from importlib.util import find_spec

from rich.console import Console


def shows_bars(console: Console) -> bool:
    """A notebook can only redraw a bar through ipywidgets."""
    return find_spec("ipywidgets") is not None if console.is_jupyter else console.is_terminal
