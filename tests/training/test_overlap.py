"""Simulating and learning at once, with a lag of exactly one rollout."""

import threading
from contextlib import closing
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest
from probes import (
    PLAIN,
    Treadmill,
    assemble,
    clock_at,
    flat,
    jit,
    one_step,
    settings_for,
    with_blank_per_env,
    with_state,
)
from toy_envs import Walk

import covey
from covey.algorithms.resolve import fit_to_task, resolve
from covey.envs.registry import make_task
from covey.training.trainer import Trainer

HORIZON = 6  # a reset and one episode of 5 steps


class Counting(covey.Algorithm):
    """After its nth update it always plays action n."""

    def create(self, train, rng):
        return ()

    def learn(self, train, rollout, clock):
        bias = 100 * jax.nn.one_hot(clock.rollouts[None] + 1, 4, dtype="f4")
        policy = eqx.tree_at(lambda p: p.weights.network.head[-1].dense.bias, train.policy, bias)
        return train._replace(policy=policy, updates=train.updates + 1), {}


def counting(overlap, on_step):
    class Watched(Walk):
        def step(self, actions):
            listeners[-1](actions["a"])
            return super().step(actions)

    listeners = [int]
    given = {"parallels": 1, "horizon_size": HORIZON, "running_steps": 20, "overlap": overlap}
    settings = settings_for(f"{__name__}:Counting", Watched, **given)
    trainer = Trainer(settings, make_task(Watched, env_workers=0))
    listeners.append(on_step)
    return closing(trainer)


@pytest.mark.parametrize(("overlap", "policies"), [(False, [1, 2, 3]), (True, [1, 2])])
def test_the_lag_is_one_rollout_and_none_is_played_in_vain(overlap, policies):
    played = []
    with counting(overlap, played.append) as trainer:
        while trainer.steps < 20:
            trainer.advance(20, most_rollouts=1)
    assert len(played) == 20
    assert played[-5 * len(policies) :] == np.repeat(policies, 5).tolist()


def test_the_environments_play_while_the_learner_works():
    learning, met = threading.Event(), threading.Event()
    played = []

    def on_step(action):
        played.append(action)
        if len(played) == 6 and learning.wait(60):
            met.set()

    with counting(True, on_step) as trainer:
        execute = trainer.execute

        def slowly(*arguments):
            learning.set()
            assert met.wait(60)
            return execute(*arguments)

        trainer.execute = slowly
        trainer.advance(5)
        assert trainer.steps == 5


def test_giving_up_the_rollout_ahead_keeps_what_was_learned_and_resuming_starts_without_lag():
    def between():
        if len(played) == 12:
            raise InterruptedError

    played = []
    with counting(True, played.append) as trainer:
        with pytest.raises(InterruptedError):
            trainer.advance(20, between=between)
        assert trainer.steps == int(trainer.state.common.steps) == 10
        trainer.restore(jax.device_get(trainer.state))
        trainer.advance(20)
    assert played[12:] == [2] * 10


@pytest.mark.slow
def test_neither_the_workers_nor_the_chunks_change_a_run():
    def learned(workers, chunk):
        given = {"parallels": 4, "batch_size": 4, "training_frequency": 4, "use_obsnorm": True}
        settings = settings_for("vdn", Walk, running_steps=200, overlap=True, **given)
        with closing(Trainer(settings, make_task(Walk, env_workers=workers))) as trainer:
            while trainer.steps < 200:
                trainer.advance(200, chunk)
            assert trainer.take_metrics()["updates"] > 40
            return flat(trainer.state).tobytes()

    assert learned(0, 1) == learned(2, 100)


def test_a_lagged_action_is_weighted_by_its_ratio_and_not_clipped_for_it():
    given = PLAIN | {"parallels": 1, "n_epochs": 1, "n_minibatch": 1, "use_rewnorm": False}
    learner, start = assemble("ippo", Treadmill(), overlap=True, **given)
    step = one_step(Treadmill().spec, reward=3, terminal=True)
    blank = jax.tree.map(np.zeros_like, (start.policy.weights, start.state.critic))
    start = with_state(start, critic=blank[1])
    start = start._replace(policy=replace(start.policy, weights=blank[0]))
    start = with_blank_per_env(learner, start, step)
    learn = jit(lambda train, step: learner.learn(train, step, clock_at(0))[1])
    # The chance is 1/2 now, and the advantage 3.
    for then, weight in ((0.25, 2), (1, 0.5), (0.001, 10)):
        metrics = learn(start, step._replace(log_probs=np.log(np.float32([[[then]]]))))
        assert metrics["actor_loss"] == pytest.approx(-3 * weight, rel=1e-5)
        assert metrics["clip_fraction"] == 0


@pytest.mark.parametrize(
    ("given", "step_cost", "overlap"),
    [
        ({"algo": "qmix"}, 1e-3, True),
        ({"algo": "masac"}, 1e-5, True),
        ({"algo": "qmix"}, 0, False),
        ({"algo": "qmix", "overlap": False}, 1e-3, False),
        ({"algo": "qmix", "replay": False}, 1e-3, False),
        ({"algo": "iql", "fingerprint": True}, 1e-3, False),
        ({"algo": "ippo"}, 1e-3, False),
    ],
)
def test_it_is_on_by_default_for_replay_on_python_tasks(given, step_cost, overlap):
    settings = resolve(given, {"task": "python/toy_envs:Walk"}).settings
    assert fit_to_task(settings, Treadmill().spec, step_cost).effective()["overlap"] == overlap
