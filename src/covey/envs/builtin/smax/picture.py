"""Draw a battle."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from covey.envs.builtin.smax.options import UNIT_LETTERS
from covey.envs.builtin.smax.units import MAP_SIZE, Battle, Roster

SIDE = 512
_OVERSAMPLING = 2  # Pillow does not smooth edges, so draw large and shrink
_SCALE = SIDE * _OVERSAMPLING / MAP_SIZE
_GROUND, _GRID, _WALL = "#f6f4ee", "#e6e2d8", "#55524c"
_ALLY, _ENEMY = "#2166ac", "#c5402b"
_HEALTH, _HEALTH_LOST, _FALLEN = "#2e9e4f", "#c9c5bb", "#aaa69c"
_LETTERS = {unit: letter for letter, unit in UNIT_LETTERS.items()}


def draw(roster: Roster, battle: Battle) -> np.ndarray:
    side = SIDE * _OVERSAMPLING
    image = Image.new("RGB", (side, side), _GROUND)
    pen = ImageDraw.Draw(image)
    for at in range(0, side, side // 8):
        pen.line([at, 0, at, side], _GRID, 2)
        pen.line([0, at, side, at], _GRID, 2)
    pen.rectangle([0, 0, side - 1, side - 1], outline=_WALL, width=6)

    points = np.stack([battle.x, MAP_SIZE - battle.y], axis=1) * _SCALE
    colours = [_ALLY] * roster.n_allies + [_ENEMY] * roster.n_enemies
    alive = battle.health > 0
    for x, y in points[~alive].tolist():
        pen.line([x - 8, y - 8, x + 8, y + 8], _FALLEN, 4)
        pen.line([x - 8, y + 8, x + 8, y - 8], _FALLEN, 4)

    targets = roster.target(battle.action[:, None])[:, 0]
    for unit in np.flatnonzero(alive & (targets >= 0)):
        ends = points[[unit, targets[unit]]]
        if np.linalg.norm(ends[0] - ends[1]) < roster.stats.range[unit, 0] * _SCALE:
            pen.line(ends.ravel().tolist(), colours[unit], 2)

    font = ImageFont.load_default(20)
    for unit in np.flatnonzero(alive):
        (x, y), radius = points[unit].tolist(), float(roster.stats.radius[unit, 0]) * _SCALE
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], colours[unit])
        pen.text((x, y - 1), _LETTERS[roster.names[unit]], "white", font, anchor="mm")
        left, top = x - radius, y - radius - 6
        health = float(battle.health[unit] / roster.stats.health[unit, 0])
        pen.line([left, top, x + radius, top], _HEALTH_LOST, 5)
        pen.line([left, top, left + 2 * radius * health, top], _HEALTH, 5)
    return np.array(image.reduce(_OVERSAMPLING))
