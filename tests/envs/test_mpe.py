"""The particle tasks against `mpe2`, and against values worked by hand."""

import inspect

import jax
import numpy as np
import pytest
from outside_packages import mpe2_task
from scipy import stats

from covey.core.encoding import encode_action
from covey.core.errors import SettingsError
from covey.core.observations import encode_observation
from covey.core.spaces import from_gymnasium
from covey.envs.builtin.mpe.env import make
from covey.envs.builtin.mpe.options import EXAMPLES, options
from covey.envs.builtin.mpe.world import World
from covey.envs.vector.batch import CompiledPool

SPREAD, SPEAKER, REFERENCE = "simple_spread_v4", "simple_speaker_listener_v4", "simple_reference_v3"


def ours(task_id, **env_args):
    return make(options(task_id, env_args))


def original(task_id, **env_args):
    return mpe2_task(task_id).parallel_env(**env_args)


def stack(trees):
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def read_world(reference):
    world = reference.unwrapped.world
    speakers = [agent for agent in world.agents if not agent.silent]
    return World(
        np.float32([agent.state.p_pos for agent in world.agents]),
        np.float32([agent.state.p_vel for agent in world.agents]),
        np.float32([landmark.state.p_pos for landmark in world.landmarks]),
        np.int32(reference.unwrapped.steps),
        np.int32([world.landmarks.index(a.goal_b) for a in speakers]) if speakers else None,
        np.float32([agent.state.c for agent in speakers]) if speakers else None,
    )


def record_episode(reference, spec, seed, huddle_every=5):
    """Random play in the original. Odd seeds pull the agents together; some start on landmarks."""
    reference.reset(seed=seed)
    world, rng = reference.unwrapped.world, np.random.default_rng(seed)
    for index, agent in enumerate(world.agents):
        reference.action_space(agent.name).seed(1000 * seed + index)
        if seed % 4 == 0:
            agent.state.p_pos = world.landmarks[index].state.p_pos + rng.uniform(-0.1, 0.1, 2)
    steps = []
    while reference.agents:
        if seed % 2 and len(steps) % huddle_every == 0:
            for agent in world.agents:
                agent.state.p_pos *= 0.2
        before = read_world(reference)
        actions = {name: reference.action_space(name).sample() for name in spec.names}
        encoded = [encode_action(spec, i, actions[name]) for i, name in enumerate(spec.names)]
        seen, *results, _ = reference.step(actions)
        vectors = [encode_observation(spec, i, seen[name])[0] for i, name in enumerate(spec.names)]
        by_agent = (np.array([result[name] for name in spec.names]) for result in results)
        steps.append((before, np.stack(encoded), np.stack(vectors), *by_agent))
    return steps


def step_and_observe(env, worlds, actions):
    keys = jax.random.split(jax.random.key(0), len(actions))
    worlds, outcome = env.step_batch(worlds, actions, keys)
    return worlds, (env.observe_batch(worlds).vector, outcome)


@pytest.mark.parametrize(
    ("task_id", "env_args", "episodes"),
    [
        (SPREAD, {}, 100),
        (SPREAD, {"continuous_actions": True, "N": 4, "local_ratio": 0.2}, 20),
        (SPREAD, {"N": 1, "max_cycles": 7}, 8),
        (SPREAD, {"N": 11, "local_ratio": 0.9}, 3),
        (SPREAD, {"N": 2, "terminate_on_success": True, "max_cycles": 3}, 100),
        (SPEAKER, {}, 40),
        (SPEAKER, {"continuous_actions": True}, 40),
        (REFERENCE, {}, 40),
        (REFERENCE, {"continuous_actions": True, "local_ratio": 0.8, "max_cycles": 9}, 100),
    ],
    ids=str,
)
def test_every_step_matches_the_original(task_id, env_args, episodes):
    env, reference = ours(task_id, **env_args), original(task_id, **env_args)
    assert list(env.spec.names) == reference.possible_agents
    for agent in env.spec.agents:
        assert agent.observation_space == from_gymnasium(reference.observation_space(agent.name))
        assert agent.action_space == from_gymnasium(reference.action_space(agent.name))

    steps = [step for seed in range(episodes) for step in record_episode(reference, env.spec, seed)]
    worlds, actions, vectors, rewards, terminated, truncated = stack(steps)
    _, (seen, outcome) = jax.jit(step_and_observe, static_argnums=0)(env, worlds, actions)

    np.testing.assert_allclose(seen, vectors, atol=3e-5)
    np.testing.assert_allclose(outcome.rewards, rewards, atol=1e-5, rtol=1e-5)
    np.testing.assert_array_equal(outcome.terminated, terminated.all(axis=1))
    np.testing.assert_array_equal(outcome.truncated, truncated.all(axis=1))
    assert terminated.any() == env_args.get("terminate_on_success", False)
    if task_id == SPREAD and env.spec.n_agents > 2:  # only collisions set agents' rewards apart
        assert (np.ptp(rewards, axis=1) > 0).mean() > 0.05


@pytest.mark.parametrize("task_id", [SPREAD, SPEAKER, REFERENCE])
def test_whole_episodes_stay_with_the_original(task_id):
    env, reference = ours(task_id), original(task_id)
    recorded = [record_episode(reference, env.spec, seed, huddle_every=25) for seed in range(12)]
    episodes = stack([stack(steps) for steps in recorded])
    worlds, actions, vectors, rewards, *_ = jax.tree.map(lambda x: x.swapaxes(0, 1), episodes)
    starts = jax.tree.map(lambda x: x[0], worlds)
    _, (seen, outcome) = jax.lax.scan(lambda *now: step_and_observe(env, *now), starts, actions)
    np.testing.assert_allclose(seen, vectors, atol=1e-3)
    np.testing.assert_allclose(outcome.rewards, rewards, atol=1e-3)


@pytest.mark.parametrize("task_id", [SPREAD, SPEAKER, REFERENCE])
def test_starts_are_distributed_as_in_the_original(task_id):
    env, reference = ours(task_id), original(task_id)
    their_starts = []
    for seed in range(1000):
        reference.reset(seed=seed)
        their_starts.append(read_world(reference))
    our_starts = jax.jit(env.reset_batch)(jax.random.split(jax.random.key(0), 4000))

    def columns(worlds):
        return np.column_stack([np.reshape(x, (len(x), -1)) for x in jax.tree.leaves(worlds)])

    mine, theirs = columns(our_starts), columns(stack(their_starts))
    assert stats.ks_2samp(mine, theirs, method="asymp").pvalue.min() > 1e-3
    varying = theirs.std(axis=0) > 0
    np.testing.assert_array_equal(mine[:, ~varying], 0)
    np.testing.assert_allclose(np.corrcoef(mine[:, varying].T), np.eye(varying.sum()), atol=0.06)


def stand_still(env, positions, landmarks):
    positions = np.float32(positions)
    world = World(positions, np.zeros_like(positions), np.float32(landmarks), np.int32(0))
    return jax.jit(env.step)(world, np.zeros(len(positions), np.int32), jax.random.key(0))


def test_an_agent_does_not_collide_with_itself():
    places = [[-0.7, 0.1], [0.0, 0.6], [0.8, -0.3]]
    world, outcome = stand_still(ours(SPREAD), places, places)
    np.testing.assert_array_equal(outcome.rewards, 0)
    np.testing.assert_array_equal(world.velocity, 0)


def test_two_agents_at_one_point_feel_a_finite_force():
    places = [[0.25, 0.5], [0.25, 0.5], [0.35, 0.5]]
    world, outcome = stand_still(ours(SPREAD), places, places)
    # The third overlaps each of the others by 0.2: a force of 20, for 0.1 seconds.
    np.testing.assert_allclose(world.velocity, [[-2, 0], [-2, 0], [4, 0]], atol=1e-5)
    np.testing.assert_array_equal(outcome.rewards, -1)


@pytest.mark.parametrize(
    ("task_id", "max_cycles", "is_terminal"),
    [("simple_spread_v3", 1, False), ("simple_spread_v3", 2, True), (SPREAD, 1, True)],
)
def test_success_on_the_last_step_is_a_time_out_only_in_v3(task_id, max_cycles, is_terminal):
    env = ours(task_id, N=1, max_cycles=max_cycles, terminate_on_success=True)
    _, outcome = stand_still(env, [[0, 0]], [[0.09, 0]])
    assert (outcome.terminated, outcome.truncated) == (is_terminal, not is_terminal)


@pytest.mark.parametrize(("env_args", "length"), [({}, 25), ({"max_cycles": 7}, 7)])
def test_an_episode_lasts_exactly_max_cycles(env_args, length):
    pool = CompiledPool(ours("simple_spread_v3", **env_args), 2)
    pool.reset([0, 1])
    outcomes = stack([pool.step(np.ones((2, 3), np.int32))[1] for _ in range(2 * length + 1)])
    assert np.flatnonzero(outcomes.truncated[:, 0]).tolist() == [length - 1, 2 * length]
    assert not outcomes.terminated.any()
    assert pool.spec.max_steps == length


def test_one_environment_alone_agrees_with_a_batch():
    env, keys = ours(REFERENCE), jax.random.split(jax.random.key(1), 5)

    def alone(world, actions, key):
        world, outcome = env.step(world, actions, key)
        return world, (env.observe(world).vector, outcome)

    worlds, actions = jax.jit(env.reset_batch)(keys), np.arange(10).reshape(5, 2) * 4
    batch = jax.jit(step_and_observe, static_argnums=0)(env, worlds, actions)
    each = jax.jit(jax.vmap(alone))(worlds, actions, keys)
    for first, second in zip(jax.tree.leaves(each), jax.tree.leaves(batch), strict=True):
        np.testing.assert_allclose(first, second, atol=1e-6)


def test_the_program_does_not_grow_with_the_number_of_agents():
    def operations(n):
        env = ours(SPREAD, N=n)

        def play(keys):
            return step_and_observe(env, env.reset_batch(keys), np.zeros((4, n), np.int32))

        return len(jax.make_jaxpr(play)(jax.random.split(jax.random.key(0), 4)).eqns)

    assert operations(30) == operations(3)


@pytest.mark.parametrize(
    ("task_id", "env_args", "message"),
    [
        (SPREAD, {"max_cycle": 7}, "did you mean 'max_cycles'"),
        (SPREAD, {"n": 7}, "did you mean 'N'"),
        (SPREAD, {"N": 0}, "N=0"),
        (SPREAD, {"N": 10**6}, "less than or equal to 100"),
        (SPREAD, {"local_ratio": 1.5}, "local_ratio=1.5"),
        (SPEAKER, {"local_ratio": 0.5}, "unknown task option 'local_ratio'"),
        ("simple_spread_v3", {"curriculum": True}, "pettingzoo/mpe2.simple_spread_v4"),
        ("simple_spred_v4", {}, "did you mean 'simple_spread_v4'"),
        ("simple_tag_v4", {}, "pettingzoo/mpe2"),
    ],
)
def test_bad_options_are_refused_with_the_reason(task_id, env_args, message):
    with pytest.raises(SettingsError, match=message):
        options(task_id, env_args)


@pytest.mark.parametrize("task_id", EXAMPLES)
def test_each_option_of_the_original_has_its_default_or_points_to_the_adapter(task_id):
    defaults = options(task_id, {})
    module = mpe2_task(defaults.original)
    for name, parameter in inspect.signature(module.raw_env).parameters.items():
        if name in type(defaults).model_fields:
            assert getattr(defaults, name) == parameter.default
        else:
            with pytest.raises(SettingsError, match=f"pettingzoo/{module.__name__}"):
                options(task_id, {name: parameter.default})


def test_a_frame_shows_an_agent_where_it_is_however_far_it_strays():
    env = ours(SPREAD, N=1)
    for reach in (0.8, 6.0):
        world = World(np.float32([[reach, reach]]), np.zeros((1, 2)), np.zeros((1, 2)), 0)
        frame = env.render(world).astype(int)
        rows, columns = np.nonzero(frame[..., 2] - frame[..., 0] > 100)  # the agent is blue
        assert 0 < rows.min() <= rows.max() < len(frame) / 3
        assert len(frame) * 2 / 3 < columns.min() <= columns.max() < len(frame) - 1
