import subprocess
import sys
from collections import Counter

import gymnasium
import jax
import numpy as np
import pytest
from grid_parity import assert_same_distribution, assert_uniform, keys, pick, replay, starts
from lbforaging.foraging import ForagingEnv

from covey.core.errors import SettingsError
from covey.core.spaces import from_gymnasium
from covey.envs.builtin.lbf import env as lbf
from covey.envs.builtin.lbf import options as catalogue
from covey.envs.vector.batch import CompiledPool

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
SMALL = "Foraging-8x8-2p-2f-v3"


def make(task_id, **env_args):
    return lbf.make(catalogue.options(task_id, env_args))


def original(task_id, **env_args):
    return ForagingEnv(**{**gymnasium.spec(task_id).kwargs, **env_args})


def state_of(reference, food_order=slice(None)):
    food = np.zeros((2, reference.max_num_food), np.int32)
    rows, columns = reference.field.nonzero()
    food[:, : len(rows)] = rows * lbf.ROW + columns, reference.field[rows, columns]
    return lbf.State(
        np.int32([p.position[0] * lbf.ROW + p.position[1] for p in reference.players]),
        np.int32([p.level for p in reference.players]),
        *food[:, food_order],
        np.int32(reference._food_spawned),
        np.int32(reference.current_step),
    )


def gather_at_food(reference, player, rng):
    food = np.argwhere(reference.field)
    if rng.random() < 0.3 or not len(food):
        return rng.integers(6)
    down, across = food[0] - player.position
    if abs(down) + abs(across) == 1:
        return lbf.LOAD
    ways = {lbf.NORTH: -down, lbf.SOUTH: down, lbf.WEST: -across, lbf.EAST: across}
    return rng.choice([action for action, gap in ways.items() if gap > 0])


def food_left(states):
    return np.sort(np.where(states.food_levels, states.food_cells * 1024 + states.food_levels, 0))


@pytest.mark.parametrize(
    ("task_id", "env_args"),
    [
        ("Foraging-10x10-3p-3f-v3", {}),
        ("Foraging-2s-8x8-2p-3f-coop-v3", {"penalty": 0.1}),
        ("Foraging-5x5-6p-4f-v3", {"observe_agent_levels": False, "max_episode_steps": 9}),
        (
            "Foraging-2s-12x12-9p-4f-v3",
            {"field_size": (11, 13), "max_num_food": 10, "sight": 3, "max_food_level": 3}
            | {"normalize_reward": False},
        ),
    ],
)
def test_steps_match_lbforaging(task_id, env_args):
    env, reference = make(task_id, **env_args), original(task_id, **env_args)
    rng, events, records, done = np.random.default_rng(0), Counter(), [], True
    for step in range(1500):
        if done:
            reference.reset(seed=step)
        before = state_of(reference, rng.permutation(reference.max_num_food))
        actions = [gather_at_food(reference, player, rng) for player in reference.players]
        walking = [
            1 <= action <= 4 and action in [valid.value for valid in reference._valid_actions[p]]
            for p, action in zip(reference.players, actions, strict=True)
        ]
        seen, rewards, terminated, truncated, _ = reference.step(actions)
        done = terminated or truncated
        after = state_of(reference, rng.permutation(reference.max_num_food))
        records.append((before, actions, after, seen, rewards, done))
        paid = sum(reward > 0 for reward in rewards)
        events.update(
            collision=int((walking & (before.cells == after.cells)).any()),
            joint_load=paid > np.count_nonzero(before.food_levels) - (after.food_levels > 0).sum()
            and paid > 1,
            cleared=not reference.field.any(),
            timed_out=bool(done and reference.field.any()),
            shared_cell=len(set(after.cells)) < len(after.cells),
            penalty=min(rewards) < 0,
        )
    before, actions, after, seen, rewards, done = zip(*records, strict=True)
    stepped, outcome, vectors = replay(env, before, actions, after)

    np.testing.assert_array_equal(vectors, seen)
    np.testing.assert_allclose(outcome.rewards, rewards, rtol=1e-6)
    np.testing.assert_array_equal(outcome.terminated | outcome.truncated, done)
    np.testing.assert_array_equal(outcome.terminated, [not s.food_levels.any() for s in after])
    assert not (outcome.terminated & outcome.truncated).any()
    np.testing.assert_array_equal(food_left(stepped), [food_left(state) for state in after])
    for field in ("cells", "levels", "food_at_start", "steps"):
        np.testing.assert_array_equal(getattr(stepped, field), [getattr(s, field) for s in after])

    expected = {"collision", "joint_load", "cleared", "timed_out"}
    expected |= {"penalty"} if reference.penalty else set()
    expected |= {"shared_cell"} if len(reference.players) > 5 else set()
    assert expected <= set(+events)


@pytest.mark.parametrize(
    ("task_id", "env_args"),
    [
        ("Foraging-5x5-4p-3f-v3", {}),  # often with no room for all the food
        ("Foraging-9x9-2p-4f-coop-v3", {}),
        (
            "Foraging-6x6-3p-2f-v3",
            {"min_player_level": [1, 2, 5], "max_player_level": [1, 3, 6]}
            | {"min_food_level": [1, 7], "max_food_level": [2, 9]},
        ),
    ],
)
def test_starts_are_distributed_as_in_lbforaging(task_id, env_args):
    reference = original(task_id, **env_args)
    reference._make_gym_obs = tuple  # not needed here, and slow
    theirs = []
    for seed in range(300 if "5x5" in task_id else 2000):
        for player in reference.players:
            player.position = None  # as in a first episode
        reference.reset(seed=seed)
        theirs.append(state_of(reference))
    theirs = lbf.State(*map(np.array, zip(*theirs, strict=True)))
    ours = starts(make(task_id, **env_args), 20_000)

    def features(states):
        present = states.food_levels > 0
        first_food = np.where(present, states.food_cells, 10**6).min(axis=1)
        last_food = (present * states.food_cells).max(axis=1)
        yield from (first_food // lbf.ROW, last_food % lbf.ROW, present.sum(axis=1))
        yield from (states.cells[:, 0], states.cells[:, -1], states.levels[:, :2])
        yield from (states.food_at_start, states.food_levels.max(axis=1) - states.levels[:, 0])

    for our_values, their_values in zip(features(ours), features(theirs), strict=True):
        assert_same_distribution(our_values, their_values)
    things = np.hstack([ours.cells, np.where(ours.food_levels, ours.food_cells, np.nan)])
    assert (np.diff(np.sort(things)) != 0).all()


def test_every_placement_is_equally_likely():
    states = starts(make("Foraging-3x4-3p-1f-v3"), 60_000)
    assert_uniform(states.cells, 12 * 11 * 10)


def test_food_keeps_its_distance_on_a_large_field():
    states = starts(make("Foraging-19x23-5p-12f-v3"), 3000)
    rows, columns = np.divmod(states.food_cells, lbf.ROW)
    gaps = sum(np.abs(axis[:, :, None] - axis[:, None]) for axis in (rows, columns))
    assert gaps[:, ~np.eye(12, dtype=bool)].min() == 3
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (1, 17, 1, 21)
    assert_uniform(states.food_cells[:, 0], 17 * 21)


def test_registered_ids_give_the_same_options_and_spaces():
    ids = [name for name in gymnasium.registry if name.startswith("Foraging-")]
    assert len(ids) > 1000
    for task_id in ids:
        options = catalogue.options(task_id, {})
        assert options == catalogue.ForagingOptions(**gymnasium.spec(task_id).kwargs)
    for task_id in ids[::97]:
        spec, reference = make(task_id).spec, original(task_id)
        assert spec.names == tuple(f"agent_{i}" for i in range(reference.n_agents))
        assert spec.agents[-1].observation_space == from_gymnasium(reference.observation_space[0])
        assert spec.agents[-1].action_space == from_gymnasium(reference.action_space[0])
        assert (spec.team_reward, spec.state_size, spec.max_steps) == ("sum", 0, 50)


def test_further_ids():
    options = catalogue.options("Foraging-3s-20x30-12p-7f-coop-ind-pen-v3", {})
    assert (options.sight, options.field_size, options.players) == (3, (20, 30), 12)
    assert (options.force_coop, options.max_food_level, options.penalty) == (True, (1,), 0.1)
    assert len({catalogue.options(task_id, {}) for task_id in catalogue.EXAMPLES}) == 8


def test_the_step_limit_is_a_time_out_and_a_new_episode_follows():
    pool = CompiledPool(make(SMALL, max_episode_steps=7), 3)
    first = pool.reset([0, 1, 2]).vector
    steps = [pool.step(np.zeros((3, 2), np.int32)) for _ in range(8)]
    assert [bool(outcome.truncated.all()) for _, outcome in steps] == [False] * 6 + [True, False]
    assert not any(outcome.terminated.any() for _, outcome in steps)
    np.testing.assert_array_equal(steps[6][0].vector, first)
    assert len(np.unique(np.concatenate([first, steps[7][0].vector]), axis=0)) == 6
    picture = pool.render()
    assert (picture.shape, picture.dtype) == ((320, 320, 3), np.uint8)
    assert (picture == (0xDC, 0x26, 0x26)).all(axis=-1).any()  # food


def test_one_player_alone_agrees_with_a_batch():
    env, key = make("Foraging-3x3-1p-1f-v3"), keys(4)

    def play(reset, step, observe, key, actions):
        state, outcome = step(reset(key), actions, key)
        return observe(state), outcome

    actions = np.full((4, 1), lbf.LOAD)
    batch = jax.jit(lambda: play(env.reset_batch, env.step_batch, env.observe_batch, key, actions))
    alone = jax.jit(lambda: play(env.reset, env.step, env.observe, key[2], actions[2]))
    jax.tree.map(np.testing.assert_array_equal, alone(), pick(batch(), 2))


@pytest.mark.parametrize(
    ("task_id", "env_args", "message"),
    [
        ("foraging-11x11-3p-7f-coop", {}, "did you mean 'Foraging-11x11-3p-7f-coop-v3'"),
        ("Foraging-8x8-2p-2f-v2", {}, f"did you mean '{SMALL}'"),
        (SMALL, {"max_episode_step": 7}, "did you mean 'max_episode_steps'"),
        (SMALL, {"grid_observation": True}, f"gymnasium/lbforaging:{SMALL}"),
        (SMALL, {"render_mode": "human"}, f"gymnasium/lbforaging:{SMALL}"),
        ("Foraging-grid-8x8-2p-2f-v3", {}, "no grid_observation"),
        ("Foraging-99999x99999-2p-2f-v3", {}, "field_size.*less than or equal to 64"),
        ("Foraging-8x8-0p-2f-v3", {}, "players=0"),
        ("Foraging-3x3-10p-2f-v3", {}, "10 players do not fit"),
        (SMALL, {"max_player_level": [1, 2, 3]}, "a list of 2"),
        (SMALL, {"max_food_level": []}, "a list of 2"),
        (SMALL, {"min_player_level": 3}, "must not be above max_player_level"),
        (SMALL, {"min_food_level": 3}, "min_food_level must be at most 2"),
    ],
)
def test_refusals(task_id, env_args, message):
    with pytest.raises(SettingsError, match=message):
        catalogue.options(task_id, env_args)


def test_the_catalogues_import_no_jax():
    code = "import sys, covey.envs.catalogue as c; c.example_tasks(); print('jax' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
