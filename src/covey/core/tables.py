"""Tables and notes as plain text that fits the terminal, with no word split."""

import itertools
import shutil
import sys
import textwrap
from collections.abc import Sequence

from rich.cells import cell_len

GAP = "  "
UNLIMITED = 10_000


def screen_width() -> int:
    """Text for a file, a pipe or a notebook is not wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else UNLIMITED


def wrap(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Its lines. If even single words do not fit side by side, each row becomes a paragraph."""
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    least = [max(map(cell_len, " ".join(column).split()), default=1) for column in columns]
    room = width - len(GAP) * (len(columns) - 1)
    if sum(least) > room:
        fields = [[*map(": ".join, zip(header, row, strict=True)), ""] for row in rows]
        return [line for text in itertools.chain(*fields) for line in wrap(text, width) or [""]]
    while sum(widths) > room:
        widths[max(range(len(widths)), key=lambda at: widths[at] - least[at])] -= 1

    def lines(row: Sequence[str]) -> list[str]:
        cells = map(wrap, row, widths, strict=True)
        return [
            GAP.join(map(_padded, parts, widths, strict=True)).rstrip()
            for parts in itertools.zip_longest(*cells, fillvalue="")
        ]

    rule = "-" * (sum(widths) + width - room)
    return [*lines(header), rule, *itertools.chain(*map(lines, rows))]


def _padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))
