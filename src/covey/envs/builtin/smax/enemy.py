"""The scripted enemy. Arrays are [unit, battle], or [ally, enemy, battle] for pairs."""

import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array
from covey.envs.builtin.smax.loops import total
from covey.envs.builtin.smax.options import Options
from covey.envs.builtin.smax.units import EAST, FIRST_ATTACK, NORTH, SOUTH, WEST, Battle, Roster


def choose_actions(roster: Roster, options: Options, battle: Battle, chance: Array) -> Array:
    """Each enemy's action, given one uniform number for each.

    It keeps firing at its target while it can, or takes a new one within range. Failing that it
    walks towards a random ally in sight, or else towards its goal.
    """
    enemies = roster.enemies
    x, y = battle.x[enemies], battle.y[enemies]
    # Allies are listed last first, as the enemy's attack actions number them.
    ally_x, ally_y, ally_health = (
        values[roster.allies][::-1, None] for values in (battle.x, battle.y, battle.health)
    )
    dx, dy = ally_x - x, ally_y - y
    distance_squared = jnp.where(ally_health > 0, dx**2 + dy**2, jnp.inf)

    in_sight = distance_squared < roster.stats.sight[enemies] ** 2
    followed = _pick_at_random(in_sight, chance)
    to_x, to_y, sees = total((followed * dx, followed * dy, followed * 1.0))
    move = _towards(
        jnp.where(sees > 0, to_x, battle.goal_x - x), jnp.where(sees > 0, to_y, battle.goal_y - y)
    )
    if not options.enemy_shoots:
        return move

    in_range = distance_squared < roster.stats.range[enemies] ** 2
    attacks = FIRST_ATTACK + roster.index[roster.allies, None]
    # A unit either moves or fires, so both choices can use the same random number.
    cost = (
        ~_pick_at_random(in_range, chance) if options.attack_mode == "random" else distance_squared
    )
    cost = jnp.where(attacks == battle.action[enemies], -1.0, cost)
    target = jnp.where(in_range, cost, jnp.inf).argmin(axis=0)
    return jnp.where(in_range.any(axis=0), FIRST_ATTACK + target, move)


def _pick_at_random(allowed: Array, chance: Array) -> Array:
    """Keep one true entry along the first axis, if there is one."""
    # A running count as a matrix product, which is far quicker than cumsum on a CPU.
    count = jnp.tensordot(np.tri(len(allowed), dtype=np.float32), allowed.astype(jnp.float32), 1)
    return allowed & (count == jnp.floor(chance * count[-1]) + 1)


def _towards(dx: Array, dy: Array) -> Array:
    """The move that gains most ground. Ties go to the lowest action."""
    gain = jnp.maximum(abs(dx), abs(dy))
    return jnp.where(
        dy == gain, NORTH, jnp.where(dx == gain, EAST, jnp.where(-dy == gain, SOUTH, WEST))
    )
