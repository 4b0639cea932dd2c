"""SMAX against JaxMARL's HeuristicEnemySMAX, from the same states, actions and random draws."""

from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jaxmarl.environments.smax import HeuristicEnemySMAX, map_name_to_scenario
from jaxmarl.environments.smax.smax_env import Scenario
from scipy.stats import ks_2samp

from covey.envs.builtin.smax.env import make
from covey.envs.builtin.smax.options import EXAMPLES, options
from covey.envs.builtin.smax.units import Battle

pytestmark = pytest.mark.slow

BATTLES = 60
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0]])
# Every unit type, sides of different sizes, and a count that needs padding.
MIXED = "1m1M1s1z1h_vs_1zg1h1z1s1M1m"
MIXED_SCENARIO = Scenario(jnp.uint8([0, 1, 2, 3, 5, 4, 5, 3, 2, 1, 0]), 5, 6, False, False)


def build(task_id, **env_args):
    scenario = MIXED_SCENARIO if task_id == MIXED else map_name_to_scenario(task_id)
    return make(options(task_id, env_args)), HeuristicEnemySMAX(scenario=scenario, **env_args)


def as_battle(original):
    """The original's batch of states as ours."""
    units, enemy = jax.device_get((original.state, original.enemy_policy_state))
    move = np.linalg.norm(units.prev_movement_actions[..., None, :] - MOVES, axis=-1).argmin(-1)
    # The original sets each enemy's goal during the first step.
    mirrored = 32 - units.unit_positions[:, -enemy.default_target.shape[1] :]
    goal = np.where((enemy.default_target == 0).all(-1)[..., None], mirrored, enemy.default_target)
    return Battle(
        x=units.unit_positions[..., 0],
        y=units.unit_positions[..., 1],
        health=units.unit_health,
        cooldown=units.unit_weapon_cooldowns,
        action=np.where(units.prev_attack_actions > 0, units.prev_attack_actions, move).astype("i"),
        goal_x=goal[..., 0],
        goal_y=goal[..., 1],
        steps=units.step,
    )


def draws_of(original, key):
    """The uniform numbers behind the original's step: [tick, unit], and two for each enemy."""
    key, enemy_key = jax.random.split(key)

    def for_enemy(key):
        # `jax.random.choice` counts down from 1.
        return 1 - jax.vmap(jax.random.uniform)(jax.random.split(key))

    def for_tick(key, _):
        key, tick_key = jax.random.split(key)
        keys = jax.random.split(tick_key, len(original.all_agents))
        return key, jax.vmap(jax.random.uniform)(keys)

    follow, aim = jax.vmap(for_enemy)(jax.random.split(enemy_key, original.num_enemies)).T
    return jax.lax.scan(for_tick, key, length=8)[1], follow, aim


def draw_at_shot(original, after, tick_draws):
    """Of each unit's eight draws, the one that explains its cooldown best."""
    full = np.asarray(original.unit_type_weapon_cooldowns)[after.unit_types][:, None]
    implied = full + (3 * tick_draws - 1 - np.arange(7, -1, -1)[:, None]) / 16
    tick = abs(implied - after.unit_weapon_cooldowns[:, None]).argmin(axis=1)
    return np.take_along_axis(tick_draws, tick[:, None], axis=1)[:, 0]


def staged(starts, original, rng):
    """Leave a third of the starts as they are. Make the rest weak, crowded and near a wall."""
    units = starts.state
    shape, n_allies = units.unit_health.shape, original.num_allies
    changed = np.arange(BATTLES) % 3 > 0
    centre = rng.choice([2.1, 16, 29.9], (BATTLES, 1, 2))
    crowded = centre + rng.uniform(-2, 2, (*shape, 2))
    weak_side = (np.arange(shape[1]) < n_allies) == (rng.random((BATTLES, 1)) < 0.5)
    health = np.ceil(units.unit_health * rng.uniform(0.05, 1, shape) * np.where(weak_side, 0.2, 1))
    steps = rng.choice([1, original.max_steps - 3], BATTLES)
    return starts.replace(
        state=units.replace(
            unit_positions=np.where(changed[:, None, None], crowded, units.unit_positions),
            unit_health=np.where(changed[:, None], health, units.unit_health),
            step=np.where(changed, steps, 0),
        )
    )


def choose(mask, rng):
    """Mostly legal actions that favour attacks, and some that the mask forbids."""
    scores = rng.random(mask.shape) + mask + 0.3 * (np.arange(mask.shape[-1]) > 4) * mask
    anything = rng.integers(mask.shape[-1], size=mask.shape[:2])
    return np.where(rng.random(mask.shape[:2]) < 0.15, anything, scores.argmax(-1)).astype("i")


def compare(task_id, steps, **env_args):
    """Check each of the original's steps against ours, and count what happened in them."""
    env, original = build(task_id, **env_args)
    n_allies, names, rng = original.num_allies, original.agents, np.random.default_rng(0)
    assert env.spec.names == tuple(names)

    def stack(by_name):
        return jnp.stack([by_name[name] for name in names])

    @jax.jit
    @jax.vmap
    def original_step(key, state, actions):
        by_name = dict(zip(names, actions, strict=True))
        seen, state, rewards, ends, _ = original.step_env(key, state, by_name)
        mask = stack(original.get_avail_actions(state)) > 0
        view = stack(seen), mask, ~stack(ends), seen["world_state"]
        return state, view, stack(rewards), ends["__all__"], draws_of(original, key)

    def keys():
        return jax.random.wrap_key_data(rng.integers(2**32, size=(BATTLES, 2), dtype=np.uint32))

    def renew(ended, state):
        def pick(new, old):
            return np.where(ended.reshape(-1, *[1] * (old.ndim - 1)), new, old).astype(old.dtype)

        return jax.tree.map(pick, staged(starts, original, rng), state)

    play, observe = jax.jit(env.play), jax.jit(env.observe_batch)
    starts = jax.device_get(jax.jit(jax.vmap(lambda key: original.reset(key)[1]))(keys()))
    state, events = renew(np.ones(BATTLES, bool), starts), Counter()
    radius = np.asarray(original.unit_type_radiuses)[starts.state.unit_types[0]]
    for _ in range(steps):
        before = as_battle(state)
        actions = choose(np.asarray(observe(before).action_mask), rng)
        state, view, rewards, ended, draws = jax.device_get(original_step(keys(), state, actions))
        expected, (tick_draws, follow, aim) = as_battle(state), draws
        choice = np.where(expected.action[:, n_allies:] > 4, aim, follow)
        weapon = draw_at_shot(original, state.state, tick_draws)
        after, outcome = jax.device_get(play(before, actions, weapon.T, choice.T))

        was_alive, alive = before.health > 0, expected.health > 0
        np.testing.assert_array_equal(after.health, expected.health)
        np.testing.assert_array_equal(after.action[was_alive], expected.action[was_alive])
        np.testing.assert_array_equal(after.steps, expected.steps)
        np.testing.assert_allclose(after.cooldown, expected.cooldown, atol=1e-5)
        # Eight rounds of pushing in a crowd magnify rounding errors.
        error = np.hypot(after.x - expected.x, after.y - expected.y)
        assert error.max() < 0.02 and np.quantile(error, 0.9) < 1e-4
        np.testing.assert_allclose(outcome.rewards, rewards, atol=1e-6)
        np.testing.assert_array_equal(outcome.terminated | outcome.truncated, ended)
        allies_live, enemies_live = alive[:, :n_allies].any(1), alive[:, n_allies:].any(1)
        np.testing.assert_array_equal(outcome.terminated, ~allies_live | ~enemies_live)
        # This is how the original's baselines count a win.
        np.testing.assert_array_equal(outcome.info["won"], ended & (rewards[:, 0] >= 1))
        for ours, theirs in zip(observe(expected)[:4], view, strict=True):
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
            np.testing.assert_allclose(ours, theirs, atol=1e-5)
        for ours, theirs in ((after.goal_x, expected.goal_x), (after.goal_y, expected.goal_y)):
            np.testing.assert_allclose(
                ours[was_alive[:, n_allies:]], theirs[was_alive[:, n_allies:]], atol=1e-5
            )

        gaps = np.hypot(*(along[:, None] - along[..., None] for along in (before.x, before.y)))
        touching = (gaps < radius + radius[:, None]) & was_alive[:, None] & was_alive[..., None]
        at_wall = np.isin(expected.x, [0, 32]) | np.isin(expected.y, [0, 32])
        events.update(
            collisions=np.triu(touching, 1).sum(),
            deaths=(was_alive & ~alive & ~at_wall).sum(),
            wall_deaths=(was_alive & ~alive & at_wall).sum(),
            wall_survivals=(alive & at_wall).sum(),
            enemy_attacks=(was_alive & (expected.action > 4))[:, n_allies:].sum(),
            wins=(allies_live & ~enemies_live).sum(),
            losses=(~allies_live & enemies_live).sum(),
            draws=(~allies_live & ~enemies_live).sum(),
            time_outs=outcome.truncated.sum(),
        )
        state = renew(ended, state)
    return events


def test_default_rules_match():
    events = compare(MIXED, 120)
    for event in ("collisions", "deaths", "wall_deaths", "wins", "losses", "time_outs"):
        assert events[event] >= 10, events


def test_other_rules_match():
    events = compare(
        "3m",
        120,
        see_enemy_actions=False,
        walls_cause_death=False,
        attack_mode="random",
        won_battle_bonus=2.5,
        max_steps=30,
    )
    for event in ("collisions", "deaths", "wall_survivals", "wins", "losses", "time_outs"):
        assert events[event] >= 10, events
    assert events["draws"] > 0


def test_an_enemy_that_holds_fire_matches():
    events = compare("3s_vs_5z", 40, enemy_shoots=False)
    assert events["enemy_attacks"] == 0 and events["wins"] > 0


@pytest.mark.parametrize("task_id", EXAMPLES)
def test_line_ups_and_sizes_match(task_id):
    env, original = build(task_id)
    types = [original.unit_type_names[index] for index in original.scenario.tolist()]
    assert env.roster.names == tuple(types)
    assert [agent.group for agent in env.spec.agents] == types[: original.num_allies]
    assert (env.spec.vector_size, env.spec.state_size) == (original.obs_size, original.state_size)
    assert env.spec.action_slots.shape == (original.num_allies, original.num_ally_actions)


def test_starts_have_the_same_distribution():
    env, original = build(MIXED)
    keys = jax.random.split(jax.random.key(1), 3000)
    ours = jax.device_get(jax.jit(env.reset_batch)(keys))
    theirs = as_battle(jax.jit(jax.vmap(lambda key: original.reset(key)[1]))(keys))
    for field in ("health", "cooldown", "action", "steps"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))

    def statistics(battle):
        gaps = np.hypot(np.diff(battle.x), np.diff(battle.y))
        return np.hstack(
            [battle.x, battle.y, battle.goal_x, battle.goal_y, gaps, battle.x - battle.y]
        )

    assert ks_2samp(statistics(ours), statistics(theirs), method="asymp").pvalue.min() > 1e-4
