"""Movement, fire and collisions. Arrays are [unit, battle], so that loops run along the batch.

Rows added as padding have no health, so they take no part.
"""

import jax
import jax.numpy as jnp

from covey.core.trajectories import Array
from covey.envs.builtin.smax.loops import pad_to_groups, stored, total_over_rows
from covey.envs.builtin.smax.units import (
    MAP_SIZE,
    STOP,
    TICK,
    TICKS_A_STEP,
    Battle,
    Roster,
    UnitType,
    heading,
)

START_SPREAD = 2.0
_NOTHING = -1000.0  # as a radius, a reach or an index, it touches and matches nothing


def deploy(roster: Roster, chance_x: Array, chance_y: Array) -> Battle:
    """New battles, from two uniform numbers for each unit."""
    each = jnp.ones_like(chance_x)  # unlike a broadcast, this varies by device under shard_map
    health = each * roster.stats.health

    def scatter() -> tuple[Array, ...]:
        centre_x = jnp.where(roster.is_ally, MAP_SIZE / 4, MAP_SIZE * 3 / 4)
        x = centre_x + START_SPREAD * (2 * chance_x - 1)
        y = MAP_SIZE / 2 + START_SPREAD * (2 * chance_y - 1)
        return tuple(map(pad_to_groups, (x, y, each * roster.stats.radius, health)))

    x, y = (along[: roster.size] for along in _push_apart(*stored(scatter, chance_x)))
    return Battle(
        x=x,
        y=y,
        health=health,
        cooldown=jnp.zeros_like(x),
        action=jnp.full_like(x, STOP, jnp.int32),
        goal_x=MAP_SIZE - x[roster.enemies],
        goal_y=MAP_SIZE - y[roster.enemies],
        steps=jnp.zeros_like(x[0], jnp.int32),
    )


def fight(
    roster: Roster, battle: Battle, action: Array, chance: Array, walls_cause_death: bool
) -> Battle:
    """Hold each unit's action for one step.

    No weapon is quick enough to fire twice in a step, so one uniform number in `chance` serves
    all of a unit's ticks.
    """
    stats = UnitType(*map(pad_to_groups, roster.stats))
    stride_x, stride_y = (pad_to_groups(part) * stats.speed * TICK for part in heading(action))
    target = pad_to_groups(roster.target(action)).astype(jnp.float32)
    cooldown_after_shot = stats.cooldown + TICK * (3 * pad_to_groups(chance) - 1)

    def tick(_: Array, units: tuple[Array, ...]) -> tuple[Array, ...]:
        x, y, health, cooldown = units
        shots, damage = _exchange_fire(stats, x, y, health, cooldown, target)
        cooldown = jnp.where(shots > 0, cooldown_after_shot, cooldown - TICK)
        x = jnp.where(health > 0, jnp.clip(x + stride_x, 0, MAP_SIZE), x)
        y = jnp.where(health > 0, jnp.clip(y + stride_y, 0, MAP_SIZE), y)
        health = jnp.maximum(health - damage, 0)
        if walls_cause_death:
            inside = (x > 0) & (x < MAP_SIZE) & (y > 0) & (y < MAP_SIZE)
            health = jnp.where(inside, health, 0)
        return *_push_apart(x, y, stats.radius, health), health, cooldown

    start = tuple(map(pad_to_groups, (battle.x, battle.y, battle.health, battle.cooldown)))
    end = jax.lax.fori_loop(0, TICKS_A_STEP, tick, start)
    x, y, health, cooldown = (rows[: roster.size] for rows in end)
    return battle._replace(
        x=x, y=y, health=health, cooldown=cooldown, action=action, steps=battle.steps + 1
    )


def _exchange_fire(
    stats: UnitType, x: Array, y: Array, health: Array, cooldown: Array, target: Array
) -> tuple[Array, ...]:
    """How many shots each unit fires in this tick, and the damage that it takes."""
    index = jnp.arange(len(x), dtype=jnp.float32)[:, None]
    reach = jnp.where((health > 0) & (cooldown <= 0), stats.range**2, _NOTHING)
    living_index = jnp.where(health > 0, index, _NOTHING)

    def pair(*other: Array) -> tuple[Array, Array]:
        other_x, other_y, other_index, other_target, other_reach, other_damage = other
        distance_squared = (x - other_x) ** 2 + (y - other_y) ** 2
        fires = (target == other_index) & (distance_squared < reach)
        is_hit = (other_target == index) & (distance_squared < other_reach)
        return fires.astype(jnp.float32), jnp.where(is_hit, other_damage, 0)

    return total_over_rows(pair, x, y, living_index, target, reach, stats.damage)


def _push_apart(x: Array, y: Array, radius: Array, health: Array) -> tuple[Array, Array]:
    """Move each living unit away from those it overlaps, by half of each overlap."""
    radius = jnp.where(health > 0, radius, _NOTHING)

    def pair(other_x: Array, other_y: Array, other_radius: Array) -> tuple[Array, Array]:
        dx, dy = x - other_x, y - other_y
        overlap = jnp.maximum((radius + other_radius) / (jnp.sqrt(dx**2 + dy**2) + 1e-6) - 1, 0)
        return dx * overlap, dy * overlap

    push_x, push_y = total_over_rows(pair, x, y, radius)
    return x + push_x / 2, y + push_y / 2
