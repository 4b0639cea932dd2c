from collections import Counter

import gymnasium
import jax
import networkx
import numpy as np
import pytest
from grid_parity import assert_same_distribution, assert_uniform, keys, pick, replay, stack, starts
from rware.warehouse import Direction, ObservationType, RewardType, Warehouse

from covey.core.errors import SettingsError
from covey.core.spaces import from_gymnasium
from covey.envs.builtin.grid import pack_bits
from covey.envs.builtin.rware import env as rware
from covey.envs.builtin.rware import options as catalogue
from covey.envs.builtin.rware.env import FORWARD, HEADINGS, NOOP, TOGGLE_LOAD, TURN_LEFT, State
from covey.envs.builtin.rware.traffic import who_moves
from covey.envs.vector.batch import CompiledPool

pytestmark = pytest.mark.filterwarnings("ignore:.*precision lowered")
TINY = "rware-tiny-4ag-v2"
CRAMPED = "x.xx.\n.....\nx.gg."


def make(task_id, **env_args):
    return rware.make(catalogue.options(task_id, env_args))


def original(task_id, **env_args):
    return Warehouse(**{**gymnasium.spec(task_id).kwargs, **env_args})


def state_of(env, reference):
    bits = np.zeros((len(env._is_rack), 2), bool)
    bits[env.cell_numbers, 0] = reference.grid[1] > 0
    for shelf in reference.request_queue:
        bits[env.cell_numbers[shelf.y, shelf.x], 1] = True
    robots = reference.agents
    return State(
        np.int32([env.cell_numbers[robot.y, robot.x] for robot in robots]),
        np.int32([robot.dir.value for robot in robots]),
        np.array([robot.carrying_shelf is not None for robot in robots]),
        np.array([robot.has_delivered for robot in robots]),
        np.int32([robot.message @ 2 ** np.arange(reference.msg_bits) for robot in robots]),
        pack_bits(bits.ravel()),
        np.int32(reference._cur_steps),
        np.int32(reference._cur_inactive_steps),
    )


def shelves_and_requests(state):
    words = np.ascontiguousarray(state.shelves)
    bits = np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").astype(bool)
    return bits[..., 0::2], bits[..., 1::2]


def courier(reference, robot, rng):
    """Fetch a requested shelf, take it to a goal and put it away, with many random steps."""
    if rng.random() < 0.3:
        return rng.choice([0, 1, 1, 1, 2, 3, 4])
    if robot.carrying_shelf is None:
        places = [(shelf.y, shelf.x) for shelf in reference.request_queue]
    elif robot.carrying_shelf in reference.request_queue:
        places = [(y, x) for x, y in reference.goals]
    elif not reference.highways[robot.y, robot.x]:
        return TOGGLE_LOAD
    else:
        places = np.argwhere((reference.grid[1] == 0) & (reference.highways == 0))
    if not len(places):
        return FORWARD
    gap = np.subtract(places[robot.id % len(places)], (robot.y, robot.x))
    if not gap.any():
        return TOGGLE_LOAD
    return FORWARD if gap @ HEADINGS[robot.dir.value] > 0 else TURN_LEFT


def restore(env, reference, state):
    """Put `reference` in `state`."""
    present, requested = (flags[env.cell_numbers] for flags in shelves_and_requests(state))
    for shelf, place in zip(reference.shelfs, np.argwhere(present), strict=True):
        shelf.y, shelf.x = place
    at = {(shelf.y, shelf.x): shelf for shelf in reference.shelfs}
    reference.request_queue = [shelf for place, shelf in at.items() if requested[place]]
    for index, robot in enumerate(reference.agents):
        robot.y, robot.x = map(int, env.row_and_column(state.cells[index]))
        robot.dir = Direction(state.directions[index])
        robot.carrying_shelf = at[robot.y, robot.x] if state.carrying[index] else None
        robot.has_delivered = state.has_delivered[index]
    reference._cur_steps, reference._cur_inactive_steps = state.steps, state.idle_steps
    reference._recalc_grid()


class Steered:
    """Stands in for rware's generator: of the shelves it offers, pick one that we may have."""

    def __init__(self, env, state, rng):
        self.likely = shelves_and_requests(state)[1][env.cell_numbers] | (env.plan == "g")
        self.rng = rng

    def choice(self, shelves):
        return self.rng.choice([s for s in shelves if self.likely[s.y, s.x]] or shelves)


def listed_order(graph, nodes):
    """networkx's subgraph, without its shortcut of walking a small part in set order."""
    return networkx.subgraph_view(graph, filter_node=nodes.__contains__)


def differs(first, second):
    return not all(map(np.array_equal, first, second, strict=True))


@pytest.mark.parametrize(
    ("task_id", "env_args", "steps"),
    [
        (TINY, {}, 2000),
        ("rware-medium-19ag-easy-v2", {"sensor_range": 2, "column_height": 3}, 500),
        (
            "rware-tiny-6ag-hard-v2",
            {"layout": CRAMPED, "request_queue_size": 2, "reward_type": RewardType.TWO_STAGE}
            | {"msg_bits": 2, "max_steps": 60},
            1200,
        ),
        (
            "rware-tiny-3ag-v2",
            {"column_height": 1, "request_queue_size": 2, "reward_type": RewardType.GLOBAL}
            | {"normalised_coordinates": True, "max_inactivity_steps": 30, "sensor_range": 0},
            800,
        ),
    ],
)
def test_steps_match_rware(task_id, env_args, steps, monkeypatch):
    env, reference = make(task_id, **env_args), original(task_id, **env_args)
    assert env.spec.agents[0].observation_space == from_gymnasium(reference.observation_space[0])
    assert env.spec.agents[0].action_space == from_gymnasium(reference.action_space[0])
    rng, events, records, done = np.random.default_rng(0), Counter(), [], True
    for step in range(steps):
        if done:
            reference.reset(seed=step)
        before = state_of(env, reference)
        actions = moves = np.array([courier(reference, robot, rng) for robot in reference.agents])
        if reference.msg_bits:
            actions = np.c_[moves, rng.integers(2, size=(len(moves), reference.msg_bits))]
        seen, rewards, terminated, truncated, _ = reference.step(actions)
        done, after = terminated or truncated, state_of(env, reference)
        records.append((before, actions, after, seen, rewards, done))
        stopped = (moves == FORWARD) & [a.req_action.value == NOOP for a in reference.agents]
        moved = before.cells != after.cells
        events.update(
            collision=sum(stopped & ~before.carrying),
            loaded_stop=sum(stopped & before.carrying),
            chain=np.isin(after.cells[moved], before.cells).sum(),
            pickup=sum(after.carrying & ~before.carrying),
            put_down=sum(before.carrying & ~after.carrying),
            delivery=int(after.idle_steps == 0),
            end=int(done),
        )
    before, actions, after, seen, rewards, done = map(list, zip(*records, strict=True))
    stepped, outcome, vectors = replay(env, before, actions, after)
    np.testing.assert_allclose(vectors, seen, rtol=1e-6)
    assert min(events.values()) > 0, events

    # Chance and set order are the two things that may differ. With both pinned, nothing may.
    monkeypatch.setattr(networkx.DiGraph, "subgraph", listed_order)
    for step in range(steps):
        ours = pick(stepped, step)
        if differs(ours, after[step]):
            assert ours.idle_steps == 0 or (ours.cells != after[step].cells).any()
            reference.np_random = Steered(env, ours, rng)
            for _ in range(100):
                restore(env, reference, before[step])
                _, rewards[step], done[step], *_ = reference.step(actions[step])
                theirs = *state_of(env, reference), rewards[step]
                if not differs((*ours, outcome.rewards[step]), theirs):
                    break
            else:
                pytest.fail(f"rware cannot reach our state at step {step}")
    np.testing.assert_array_equal(outcome.rewards, rewards)
    np.testing.assert_array_equal(outcome.truncated, done)
    assert not outcome.terminated.any()


def test_traffic_jams_resolve_as_in_rware(monkeypatch):
    env_args = {"layout": "xxx.\nxx..\n...g", "request_queue_size": 0}
    env, reference = (
        make("rware-tiny-9ag-v2", **env_args),
        original("rware-tiny-9ag-v2", **env_args),
    )
    reference._make_obs = id  # not needed here, and slow
    rng, before, ring = np.random.default_rng(1), [], [(0, 0, 3), (0, 1, 1), (1, 1, 2), (1, 0, 0)]
    for trial in range(600):
        reference.reset(seed=trial)
        if trial % 3 == 0:
            others = [(y, x, rng.integers(4)) for y, x in np.ndindex(3, 4) if max(y, x) > 1]
            places = rng.permutation([*ring, *rng.permutation(others)[:5]])
            for robot, (y, x, direction) in zip(reference.agents, places, strict=True):
                robot.y, robot.x, robot.dir = y, x, Direction(direction)
        for robot in reference.agents:
            if (shelf := reference.grid[1, robot.y, robot.x]) and rng.random() < 0.7:
                robot.carrying_shelf = reference.shelfs[shelf - 1]
        before.append(state_of(env, reference))
    actions = np.where(rng.random((600, 9)) < 0.95, FORWARD, NOOP)
    stepped = replay(env, before, actions, before)[0]

    def their_cells():
        for state, joint_action in zip(before, actions, strict=True):
            restore(env, reference, state)
            reference.step(joint_action)
            yield state_of(env, reference).cells

    origins, unpinned = stack(before).cells, np.array(list(their_cells()))
    monkeypatch.setattr(networkx.DiGraph, "subgraph", listed_order)
    np.testing.assert_array_equal(stepped.cells, list(their_cells()))
    # A tie broken the other way moves a queue of the same length.
    moved = stepped.cells != origins
    np.testing.assert_array_equal(moved.sum(axis=1), (unpinned != origins).sum(axis=1))
    only_rings = moved.any(axis=1) & (np.sort(stepped.cells) == np.sort(origins)).all(axis=1)
    assert only_rings.sum() > 5


def test_hand_worked_traffic():
    cases = [  # robots stand in cells 0 to 4
        ([1, 0, 0, 3, 3], [0, 0, 0, 0, 0]),  # a swap, one waiting on it, one waiting on an idler
        ([0, 1, 1, 2, 3], [0, 0, 0, 0, 0]),  # a queue behind an idler
        ([9, 0, 1, 2, 3], [1, 1, 1, 1, 1]),  # a queue
        ([9, 9, 1, 3, 4], [0, 1, 1, 0, 0]),  # the longer queue wins
        ([1, 1, 9, 9, 4], [0, 0, 1, 0, 0]),  # a tie
        ([1, 2, 3, 4, 1], [0, 1, 1, 1, 1]),  # a ring, and one that would join it
    ]
    wanted, moves = np.int32(cases).transpose(1, 2, 0)
    cells = np.indices(wanted.shape, np.int32)[0]
    np.testing.assert_array_equal(jax.jit(who_moves)(cells, wanted), moves)


def test_starts_are_uniform_as_in_rware():
    env = make("rware-tiny-2ag-v2", layout=CRAMPED)
    states = starts(env, 20_000)
    assert_uniform(states.cells, 15 * 14)
    assert_uniform(np.c_[states.directions, states.cells[:, 0]], 4 * 4 * 15)
    present, requested = shelves_and_requests(states)
    assert_uniform(np.c_[requested, states.cells[:, 1]], 6 * 15)
    assert (present[:, env.cell_numbers] == (env.plan == "x")).all()
    assert (requested.sum(axis=1) == 2).all() and (present >= requested).all()
    assert not any(np.any(field) for field in (states.carrying, states.steps, states.messages))


@pytest.mark.parametrize("carriers", [1, 2])
def test_new_requests_are_distributed_as_in_rware(carriers):
    env_args = {"layout": CRAMPED, "request_queue_size": 2} if carriers == 2 else {}
    env, reference = (
        make("rware-tiny-2ag-v2", **env_args),
        original("rware-tiny-2ag-v2", **env_args),
    )
    reference.reset(seed=0)
    reference._make_obs = id
    # The second robot's shelf is not requested, but may be by the time its goal is looked at.
    spare = next(shelf for shelf in reference.shelfs if shelf not in reference.request_queue)
    loads = [reference.request_queue[0], spare][:carriers]
    for robot, shelf, goal in zip(reference.agents, loads, reference.goals, strict=False):
        robot.carrying_shelf = shelf
        robot.x, robot.y = shelf.x, shelf.y = goal
    reference._recalc_grid()
    state, theirs = state_of(env, reference), []
    for _ in range(600):
        restore(env, reference, state)
        rewards = reference.step([NOOP, NOOP])[1]
        theirs.append([*shelves_and_requests(state_of(env, reference))[1], *rewards])
    stepped, outcome = jax.jit(env.step_batch)(
        stack([state] * 3000), np.zeros((3000, 2), np.int32), keys(3000)
    )
    assert_same_distribution(np.c_[shelves_and_requests(stepped)[1], outcome.rewards], theirs)
    assert outcome.rewards.sum(axis=1).max() == carriers


def test_robots_that_meet_head_on_stay_and_the_episode_goes_on():
    env = make("rware-tiny-2ag-v2")
    state = pick(starts(env, 1), 0)
    state = state._replace(cells=env.cell_numbers[0, 3:5], directions=np.int32([3, 2]))
    after, outcome = jax.jit(env.step)(state, np.int32([FORWARD, FORWARD]), keys(1)[0])
    np.testing.assert_array_equal(after.cells, state.cells)
    assert not outcome.terminated and not outcome.truncated


def test_one_robot_times_out_and_is_drawn():
    pool = CompiledPool(make("rware-tiny-1ag-v2", max_steps=7), 3)
    assert pool.reset([0, 1, 2]).vector.shape == (3, 1, 71)
    outcomes = [pool.step(np.ones((3, 1), np.int32))[1] for _ in range(8)]
    assert [bool(outcome.truncated.all()) for outcome in outcomes] == [False] * 6 + [True, False]
    picture = pool.render()
    assert (picture.shape, picture.dtype) == ((440, 400, 3), np.uint8)
    assert (picture == (0xF5, 0x9E, 0x0B)).all(axis=-1).any()  # the requested shelf


def test_registered_ids_give_the_same_options_and_floors():
    ids = [name for name in gymnasium.registry if name.startswith("rware-")]
    assert len(ids) == 4 * 3 * 19 and set(catalogue.EXAMPLES) <= set(ids)
    # These ask for all 32 shelves or more; rware fails at the first delivery or at reset.
    overfull = [f"rware-tiny-{agents}ag-easy-v2" for agents in range(16, 20)]
    for task_id in set(ids) - set(overfull):
        options = catalogue.options(task_id, {})
        assert options == catalogue.WarehouseOptions(**gymnasium.spec(task_id).kwargs)
    for size in ("tiny", "small", "medium", "large"):
        env, reference = make(f"rware-{size}-2ag-v2"), original(f"rware-{size}-2ag-v2")
        np.testing.assert_array_equal(env.plan != "x", reference.highways)
        assert [(x, y) for y, x in np.argwhere(env.plan == "g")] == reference.goals
        assert (env.spec.team_reward, env.spec.state_size, env.spec.max_steps) == ("sum", 0, 500)
        assert env.spec.names == ("agent_0", "agent_1")


def test_the_long_form_of_an_id():
    options = catalogue.options("rware-3s-2x5-6h-7ag-9req-twostage-v2", {})
    assert (options.sensor_range, options.shelf_rows, options.shelf_columns) == (3, 2, 5)
    assert (options.column_height, options.n_agents, options.request_queue_size) == (6, 7, 9)
    assert options.reward_type == "two_stage"


@pytest.mark.parametrize(
    ("task_id", "env_args", "message"),
    [
        ("rware-smal-13ag-hard-v1", {}, "did you mean 'rware-small-13ag-hard-v2'"),
        (TINY, {"max_step": 7}, "did you mean 'max_steps'"),
        (TINY, {"reward_type": "shared"}, "'individual', 'global' or 'two_stage'"),
        (TINY, {"observation_type": ObservationType.IMAGE}, f"gymnasium/rware:{TINY}"),
        (TINY, {"image_observation_directional": False}, f"gymnasium/rware:{TINY}"),
        ("rware-img-tiny-4ag-v2", {}, "gymnasium/rware:rware-img-tiny-4ag-v2"),
        ("rware-tiny-99999ag-v2", {}, "n_agents=99999.*less than or equal to 64"),
        ("rware-tiny-16ag-easy-v2", {}, "below the number of shelves, 32"),
        (TINY, {"shelf_rows": 100}, "902x10 cells; a side must be 2 to 128"),
        (TINY, {"shelf_columns": 4}, "must be odd"),
        (TINY, {"max_steps": None}, "no episode would end"),
        (TINY, {"layout": "xx.\n.g"}, "same length"),
        (TINY, {"layout": "xx.\n..."}, "at least one g"),
        (TINY, {"layout": "xx\n.g", "n_agents": 5}, "5 robots do not fit"),
        (TINY, {"layout": CRAMPED, "shelf_rows": 2}, "shelf_rows has no effect"),
    ],
)
def test_refusals(task_id, env_args, message):
    with pytest.raises(SettingsError, match=message):
        catalogue.options(task_id, env_args)
