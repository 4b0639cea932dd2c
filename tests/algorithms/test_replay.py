import jax
import numpy as np
import pytest
from probes import Treadmill, jit, kitchen_run, settings_for

from covey.algorithms.replay import Replay
from covey.core.trajectories import Observation, TimeStep, Trajectory
from covey.maths.shards import Shards
from covey.training.memory import size_in_bytes
from covey.training.rollout import zeros

ENVS, HORIZON, AGENTS, CAPACITY = 6, 5, 2, 4


def labelled(rollout):
    """A rollout in which every number is 1000 * its environment + its slot on the timeline."""
    label = 1000 * np.arange(ENVS) + HORIZON * rollout + np.arange(HORIZON + 1)[:, None]
    each = np.repeat(label[..., None], AGENTS, -1).astype("f4")
    timesteps = TimeStep(Observation(each[..., None]), label % 7 == 0, label % 14 == 0)
    return Trajectory(
        timesteps, each[:-1].astype("i4"), None, each[:-1], each[:-1, :, :1], each[0, ..., None]
    )


@pytest.mark.parametrize(("use_rnn", "length"), [(False, 1), (False, 7), (True, 5), (True, 8)])
def test_sequences_stay_whole_and_in_order_as_the_ring_wraps(use_rnn, length):
    sizes = {"parallels": ENVS, "horizon_size": HORIZON, "buffer_size": ENVS * HORIZON * CAPACITY}
    settings = settings_for(
        "iql", Treadmill(), use_rnn=use_rnn, sequence_length=length, batch_size=1502, **sizes
    )
    replay = Replay(settings, Shards())
    add, sample = jit(replay.add), jit(replay.sample)
    buffer = zeros(replay.shapes(labelled(0)))
    for rollouts in range(1, 3 * CAPACITY):
        buffer = add(buffer, labelled(rollouts - 1), rollouts - 1, 77 * (rollouts - 1))
        assert replay.ready(buffer, rollouts) == (rollouts * HORIZON >= length)
        if not replay.ready(buffer, rollouts):
            continue
        batch, played_at = jax.device_get(sample(buffer, jax.random.key(rollouts), rollouts))
        label = batch.timesteps.observation.vector[..., 0, 0].astype(int)
        np.testing.assert_array_equal(label, label[0] + np.arange(length + 1)[:, None])
        np.testing.assert_array_equal(batch.timesteps.ended, label % 7 == 0)
        for moves in (batch.actions, batch.log_probs, batch.rewards):
            np.testing.assert_array_equal(moves[..., -1], label[:-1])
        np.testing.assert_array_equal(played_at, label[0] % 1000 // HORIZON * 77)
        if use_rnn:
            np.testing.assert_array_equal(batch.memory[:, 0, 0], label[0])
        # All that is still whole gets drawn, the newest step too, and nothing else does.
        oldest = max(rollouts - CAPACITY + 1, 0) * HORIZON
        starts = range(oldest, rollouts * HORIZON - length + 1, HORIZON if use_rnn else 1)
        assert set(label[0]) == {1000 * env + start for env in range(ENVS) for start in starts}


@pytest.mark.slow
def test_replayed_fingerprints_are_those_of_collection_time():
    trainer = kitchen_run("iql")
    settings, (common, per_env) = trainer.settings, trainer.state
    sample = jit(Replay(settings, Shards()).sample)
    batch, played_at = jax.device_get(sample(per_env.algorithm, jax.random.key(0), common.rollouts))
    assert len(set(played_at)) > 5
    epsilon = np.interp(played_at, [0, settings.decay_step_greedy], [1, 0.05])
    truth = np.stack([epsilon, played_at / settings.running_steps], axis=-1)
    for fingerprints in batch.timesteps.fingerprint[:-1]:
        np.testing.assert_allclose(fingerprints, truth, atol=1e-6)
    assert trainer.policy.progress == pytest.approx(trainer.steps / settings.running_steps)


def replay_of(steps, **given):
    sizes = {"parallels": ENVS, "horizon_size": HORIZON, "buffer_size": None, "batch_size": 1502}
    return Replay(settings_for("iql", Treadmill(), running_steps=steps, **sizes | given), Shards())


@pytest.mark.parametrize("played", [0, 2, CAPACITY, CAPACITY + 1, 2 * CAPACITY + 2])
def test_a_buffer_that_grows_keeps_all_that_was_whole_and_goes_on_in_order(played):
    small, large = replay_of(10**6, buffer_size=ENVS * HORIZON * CAPACITY), replay_of(300)
    buffer = zeros(small.shapes(labelled(0)))
    for rollouts in range(played + 3):
        if rollouts == played:
            buffer = large.resized(jax.device_get(buffer), large.shapes(labelled(0)), played)
        buffer = jit(small.add)(buffer, labelled(rollouts), rollouts, 0)
    batch, _ = jax.device_get(jit(large.sample)(buffer, jax.random.key(0), played + 3))
    label = batch.timesteps.observation.vector[..., 0, 0].astype(int)
    np.testing.assert_array_equal(label[1], label[0] + 1)
    np.testing.assert_array_equal(batch.actions[0, :, 0], label[0])
    oldest = 0 if played <= CAPACITY else played - CAPACITY + 1
    assert set(label[0] % 1000) == set(range(oldest * HORIZON, (played + 3) * HORIZON))


def test_the_default_buffer_is_bounded_by_the_run_by_slots_and_by_memory():
    def slots_and_bytes(steps, observation):
        shapes = replay_of(steps).shapes(
            labelled(0)._replace(timesteps=labelled(0).timesteps._replace(observation=observation))
        )
        return shapes.capacity * ENVS * HORIZON, size_in_bytes(shapes)

    small = labelled(0).timesteps.observation
    frames = small._replace(image=np.zeros((HORIZON + 1, ENVS, AGENTS, 84, 84, 3), np.uint8))
    assert 2000 <= slots_and_bytes(1000, small)[0] < 2100
    assert 99_900 < slots_and_bytes(10**7, small)[0] <= 100_000
    assert 0.49 < slots_and_bytes(10**7, frames)[1] / 2**30 < 0.51
