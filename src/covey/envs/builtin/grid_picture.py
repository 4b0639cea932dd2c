"""A ruled board to draw the grid worlds on."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_OVERSAMPLING = 3  # Pillow draws without anti-aliasing
_TEAM_COLOURS = ("#2563eb", "#9333ea", "#db2777", "#0e7490", "#4d7c0f", "#92400e")


def agent_colour(index: int) -> str:
    return _TEAM_COLOURS[index % len(_TEAM_COLOURS)]


class Board:
    """Positions are (row, column), and sizes are shares of a cell."""

    def __init__(self, rows: int, columns: int) -> None:
        self._cell = _OVERSAMPLING * min(40, max(12, 640 // max(rows, columns)))
        self._image = Image.new("RGB", (columns * self._cell, rows * self._cell), "#d6d3d1")
        self._draw = ImageDraw.Draw(self._image)
        self._font = ImageFont.load_default(self._cell * 0.5)
        for row, column in np.ndindex(rows, columns):
            self.square(row, column, 0.96, "#fafaf9")

    def _box(self, row: float, column: float, size: float) -> list[float]:
        corners = (0.5 - size / 2, 0.5 + size / 2)
        return [(start + corner) * self._cell for corner in corners for start in (column, row)]

    def square(self, row: float, column: float, size: float, colour: str) -> None:
        self._draw.rectangle(self._box(row, column, size), colour)

    def disc(self, row: float, column: float, size: float, colour: str) -> None:
        self._draw.ellipse(self._box(row, column, size), colour)

    def label(self, row: float, column: float, text: object) -> None:
        x, y, *_ = self._box(row, column, 0)
        self._draw.text((x, y), str(text), "white", self._font, anchor="mm")

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(_OVERSAMPLING))
