"""The map, the unit types and the state of a battle."""

from typing import NamedTuple

import numpy as np

from covey.core.trajectories import Array

MAP_SIZE = 32.0
TICK = 1 / 16
TICKS_A_STEP = 8

NORTH, EAST, SOUTH, WEST, STOP, FIRST_ATTACK = range(6)


class UnitType(NamedTuple):
    speed: Array
    damage: Array
    range: Array
    sight: Array
    radius: Array
    health: Array
    cooldown: Array


UNIT_TYPES = {
    "marine": UnitType(3.15, 9, 5, 9, 0.375, 45, 0.61),
    "marauder": UnitType(2.25, 10, 6, 10, 0.5625, 125, 1.07),
    "stalker": UnitType(4.13, 13, 6, 10, 0.625, 160, 1.87),
    "zealot": UnitType(3.15, 8, 2, 9, 0.5, 150, 0.86),
    "zergling": UnitType(4.13, 5, 2, 8, 0.375, 35, 0.5),
    "hydralisk": UnitType(3.15, 12, 5, 9, 0.625, 80, 0.59),
}


class Roster:
    """The units of a battle, allies first."""

    def __init__(self, allies: tuple[str, ...], enemies: tuple[str, ...]) -> None:
        self.names = allies + enemies
        self.n_allies, self.n_enemies, self.size = len(allies), len(enemies), len(self.names)
        self.allies, self.enemies = slice(self.n_allies), slice(self.n_allies, None)
        # Each array below is a column, [unit, 1], to broadcast over battles.
        self.index = np.arange(self.size, dtype=np.int32)[:, None]
        self.is_ally = self.index < self.n_allies
        self.type = np.array([[list(UNIT_TYPES).index(name)] for name in self.names])
        table = np.array(list(UNIT_TYPES.values()), np.float32)
        self.stats = UnitType(*table.T[:, self.type])

    def target(self, action: Array) -> Array:
        """The index of the unit that each unit's action attacks, or -1."""
        slot = action - FIRST_ATTACK
        # The enemy counts its targets from the last ally down.
        unit = self.n_allies + np.where(self.is_ally, 1, -1) * slot - ~self.is_ally
        return (slot >= 0) * (unit + 1) - 1


class Battle(NamedTuple):
    """One battle. A batch has its axis first in `Env`'s methods, and last inside the rules."""

    x: Array
    y: Array
    health: Array
    """[unit], 0 once dead."""
    cooldown: Array
    """[unit] seconds until it can fire. It keeps falling below 0."""
    action: Array
    """[unit] what it did last."""
    goal_x: Array
    goal_y: Array
    """[enemy] where it heads while it sees no ally."""
    steps: Array


def heading(action: Array) -> tuple[Array, Array]:
    """The unit vector along which an action moves, or zeros."""
    return 1.0 * (action == EAST) - (action == WEST), 1.0 * (action == NORTH) - (action == SOUTH)
