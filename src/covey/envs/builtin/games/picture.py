"""Draw a payoff table. Pillow is imported only when a picture is wanted."""

from collections.abc import Sequence

import numpy as np

MOST_ACTIONS_SHOWN = 5
WIDTH, HEIGHT = 400, 320
LEFT, TOP, MARGIN = 100, 92, 20
PAPER, CELL, MARKED = (250, 250, 247), (232, 235, 240), (58, 125, 224)
GREY, INK = (120, 126, 136), (38, 44, 56)


def shown_actions(n_actions: int, chosen: int) -> range:
    """All of an agent's actions or, if they would not fit, the page that has the chosen one."""
    first = max(chosen, 0) // MOST_ACTIONS_SHOWN * MOST_ACTIONS_SHOWN
    return range(first, min(first + MOST_ACTIONS_SHOWN, n_actions))


def draw_table(
    title: str, table: np.ndarray, labels: Sequence[Sequence[str]], marked: np.ndarray
) -> np.ndarray:
    """`labels` names the rows, and the columns too where there is a second agent."""
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (WIDTH, HEIGHT), PAPER)
    pen = ImageDraw.Draw(image)

    def write(x: float, y: float, text: str, colour: tuple[int, ...], size: int = 14) -> None:
        pen.text((x, y), text, colour, anchor="mm", font_size=size)

    height, width = (HEIGHT - TOP - MARGIN) / len(table), (WIDTH - LEFT - MARGIN) / len(table[0])
    write(WIDTH / 2, 22, title, INK, 16)
    write(LEFT / 2, TOP - 14, "agent_0", GREY)
    for row, label in enumerate(labels[0]):
        write(LEFT / 2, TOP + (row + 0.5) * height, label, INK)
    if len(labels) > 1:
        write((LEFT + WIDTH - MARGIN) / 2, TOP - 36, "agent_1", GREY)
        for column, label in enumerate(labels[1]):
            write(LEFT + (column + 0.5) * width, TOP - 14, label, INK)
    for (row, column), is_marked in np.ndenumerate(marked.reshape(table.shape)):
        x, y = LEFT + column * width, TOP + row * height
        box = (x + 2, y + 2, x + width - 2, y + height - 2)
        pen.rounded_rectangle(box, 5, MARKED if is_marked else CELL)
        payoff = f"{table[row, column]:.4g}"
        write(x + width / 2, y + height / 2, payoff, PAPER if is_marked else INK, 17)
    return np.array(image)
