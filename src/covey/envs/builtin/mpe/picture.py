"""Draw particles. Pillow is imported only when a picture is wanted."""

import numpy as np

from covey.envs.builtin.mpe.world import World

Colour = tuple[int, int, int]

SIDE = 400
OVERSAMPLING = 3  # Pillow's shapes have hard edges, so they are drawn large and shrunk
PAPER, GRID, GREY, INK = (250, 250, 247), (230, 231, 228), (140, 146, 156), (38, 44, 56)
AGENT_COLOURS = ((58, 125, 224), (240, 140, 48), (38, 170, 130), (200, 90, 170), (130, 104, 216))
LANDMARK_COLOURS = ((220, 70, 70), (46, 160, 90), (58, 110, 224))


class Scene:
    """A square view of the plane. It stays still unless an agent would leave it."""

    def __init__(self, world: World, max_cycles: int) -> None:
        from PIL import Image, ImageDraw

        self._side = SIDE * OVERSAMPLING
        self._image = Image.new("RGB", (self._side, self._side), PAPER)
        self._pen = ImageDraw.Draw(self._image, "RGBA")
        reach = max(1.3, float(np.abs(world.position).max()) + 0.2)
        self._scale = self._side / (2 * reach)
        for at in np.linspace(-1, 1, 5):
            self._line((at, -1), (at, 1), GRID, 0.007)
            self._line((-1, at), (1, at), GRID, 0.007)
        caption = f"step {world.steps} / {max_cycles}"
        self._pen.text((30, 20), caption, GREY, font_size=13 * OVERSAMPLING)

    def agent(
        self, at: np.ndarray, velocity: np.ndarray, radius: float, colour: Colour, word: str = ""
    ) -> None:
        for seconds_ago in np.linspace(0.2, 0.025, 8):  # a trail that shows its speed
            behind = self._square(at - seconds_ago * velocity, radius * (1 - 2.5 * seconds_ago))
            self._pen.ellipse(behind, (*colour, 20))
        self._pen.ellipse(self._square(at, radius), (*colour, 215), colour, 2 * OVERSAMPLING)
        self._pen.text(self._pixel(at), word, PAPER, anchor="mm", font_size=17 * OVERSAMPLING)

    def landmark(self, at: np.ndarray, colour: Colour, *, filled: bool) -> None:
        self._pen.ellipse(self._square(at, 0.062), PAPER)
        inside = colour if filled else PAPER
        self._pen.ellipse(self._square(at, 0.05), inside, colour, 2 * OVERSAMPLING)

    def pixels(self) -> np.ndarray:
        return np.array(self._image.reduce(OVERSAMPLING))

    def _pixel(self, point: np.ndarray | tuple[float, float]) -> tuple[float, float]:
        x, y = map(float, point)
        return self._side / 2 + x * self._scale, self._side / 2 - y * self._scale

    def _square(self, centre: np.ndarray, radius: float) -> tuple[float, ...]:
        (x, y), half = self._pixel(centre), radius * self._scale
        return x - half, y - half, x + half, y + half

    def _line(
        self, start: tuple[float, float], end: tuple[float, float], colour: Colour, width: float
    ) -> None:
        self._pen.line([self._pixel(start), self._pixel(end)], colour, round(width * self._scale))
