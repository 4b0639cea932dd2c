"""What the allies see. Arrays have the batch axis last until `observe` returns them."""

from functools import partial

import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Observation
from covey.envs.builtin.smax.loops import stored
from covey.envs.builtin.smax.options import Options
from covey.envs.builtin.smax.units import (
    FIRST_ATTACK,
    MAP_SIZE,
    STOP,
    UNIT_TYPES,
    Battle,
    Roster,
    heading,
)

OTHER_FEATURES = 7 + len(UNIT_TYPES)
OWN_FEATURES = 4 + len(UNIT_TYPES)
SHORTEST_LIMITED_SIGHT = UNIT_TYPES["marine"].range


def vector_size(roster: Roster) -> int:
    return OTHER_FEATURES * (roster.size - 1) + OWN_FEATURES


def state_size(roster: Roster) -> int:
    return (OWN_FEATURES + 2) * roster.size


def observe(roster: Roster, options: Options, battle: Battle) -> Observation:
    size = len(battle.steps)

    def build() -> tuple[Array, ...]:
        parts = _vector(roster, options, battle), _mask(roster, battle), _state(roster, battle)
        return tuple(part.reshape(-1, size) for part in parts)

    # Fused into the transposes below, the arithmetic would be many times slower.
    vector, mask, state = stored(build, battle.steps)
    return Observation(
        vector=vector.T.reshape(size, roster.n_allies, -1),
        action_mask=mask.T.reshape(size, roster.n_allies, -1),
        alive=battle.health[roster.allies].T > 0,
        state=state.T,
    )


def _rows(roster: Roster, battle: Battle, *features: Array) -> Array:
    """[unit, feature, battle]: health, `features` and the one-hot type. Zeros for the dead."""
    one_hot = roster.type[..., None] == np.arange(len(UNIT_TYPES))[:, None]
    rows = [
        jnp.stack([battle.health / roster.stats.health, *features], axis=1),
        jnp.broadcast_to(one_hot, (*one_hot.shape[:2], len(battle.steps))),
    ]
    return jnp.where(battle.health[:, None] > 0, jnp.concatenate(rows, axis=1), 0)


def _others(roster: Roster, rows: Array) -> Array:
    """[ally, other unit, feature, battle]: for each ally, all the rows but its own."""
    comes_before = np.arange(roster.size - 1) < roster.index[roster.allies]
    return jnp.where(comes_before[..., None, None], rows[:-1], rows[1:])


def _vector(roster: Roster, options: Options, battle: Battle) -> Array:
    x, y, allies = battle.x, battle.y, roster.allies
    cooldown = jnp.clip(battle.cooldown / roster.stats.cooldown, 0, 1)
    action = jnp.where(roster.is_ally | options.see_enemy_actions, battle.action, STOP)
    highest_action = STOP + np.where(roster.is_ally, roster.n_enemies, roster.n_allies)
    attack = jnp.where(action >= FIRST_ATTACK, action / highest_action, 0)
    others = partial(_others, roster)
    rows = others(_rows(roster, battle, x, y, *heading(action), attack, cooldown))

    sight = roster.stats.sight
    if options.limit_sight_to_range:
        sight = np.maximum(roster.stats.range, SHORTEST_LIMITED_SIGHT)
    sight = sight[allies, None, None]
    dx, dy = (others(along[:, None]) - along[allies, None, None] for along in (x, y))
    column = np.arange(OTHER_FEATURES)[:, None]
    rows = jnp.where(column == 1, dx / sight, jnp.where(column == 2, dy / sight, rows))
    both_live = (others(battle.health[:, None]) > 0) & (battle.health[allies, None, None] > 0)
    rows = jnp.where(both_live & (dx**2 + dy**2 < sight**2), rows, 0)

    own = _rows(roster, battle, x / MAP_SIZE, y / MAP_SIZE, cooldown)[allies]
    return jnp.concatenate([rows.reshape(roster.n_allies, -1, len(battle.steps)), own], axis=1)


def _mask(roster: Roster, battle: Battle) -> Array:
    allies, enemies = roster.allies, roster.enemies
    alive = battle.health > 0
    dx, dy = (along[enemies] - along[allies, None] for along in (battle.x, battle.y))
    can_attack = (dx**2 + dy**2 < roster.stats.range[allies, None] ** 2) & alive[enemies]
    mask = jnp.pad(can_attack, ((0, 0), (FIRST_ATTACK, 0), (0, 0)), constant_values=True)
    return (mask & alive[allies, None]) | (np.arange(mask.shape[1])[:, None] == STOP)


def _state(roster: Roster, battle: Battle) -> Array:
    size = len(battle.steps)
    units = _rows(roster, battle, battle.x, battle.y, battle.cooldown).reshape(-1, size)
    teams_and_types = np.concatenate([~roster.is_ally, roster.type], dtype=np.float32)
    return jnp.concatenate([units, jnp.broadcast_to(teams_and_types, (2 * roster.size, size))])
