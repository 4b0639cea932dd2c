"""Episode ends, schedules, scores and bad numbers, through whole compiled runs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import (
    Kitchen,
    Treadmill,
    assemble,
    clock_at,
    estimate,
    flat,
    jit,
    one_step,
    seeing,
    settings_for,
    train,
)

import covey
from covey.core.errors import RunError, SettingsError
from covey.core.trajectories import Observation
from covey.training import evaluation
from covey.training.trainer import Trainer


@dataclass(frozen=True)
class Cliff(Treadmill):
    """Only an episode's first observation differs, and its step pays nothing."""

    def step(self, steps, actions, key):
        later, outcome = super().step(steps, actions, key)
        return later, outcome._replace(rewards=outcome.rewards * (steps > 0))

    def observe(self, steps):
        return Observation(jax.nn.one_hot(jnp.minimum(steps, 1)[None], 3, dtype=jnp.float32))


@pytest.mark.parametrize(
    ("algo", "given"),
    [
        ("mappo", {"n_minibatch": 3}),
        ("coma", {"sync_frequency": 3, "td_lambda": 0.5, "learning_rate": 0.03}),
        ("iql", {"importance_sampling": True, "learning_rate": 0.03}),
    ],
)
@pytest.mark.slow
def test_one_agents_time_out_bootstraps_from_the_observation_before_the_reset(algo, given):
    # A terminal state would give about 3, and bootstrapping from the next episode 8.
    trainer = train(algo, Cliff(), 60_000, gamma=0.9, parallels=16, horizon_size=7, **given)
    learner, _ = assemble(
        algo, Cliff(), parallels=1, **given | ({"n_minibatch": 1} if algo == "mappo" else {})
    )
    step = seeing(
        one_step(Cliff().spec, reward=1), vector=np.eye(3, dtype="f4")[[1, 1], None, None]
    )

    @jit
    def value(learned):
        if algo == "iql":
            return learner.errors(learned, step)[1]
        return estimate(learner, learned, step)[0][0].expected

    assert value(trainer.state.common.train).item() == pytest.approx(10, abs=0.1)


@pytest.fixture(scope="module", params=[1, 8])
def halfway(request):
    """A run at step 500 or so of 1,000, and what its next rollout does."""
    given = {
        "decay_step_greedy": 1000,
        "start_greedy": 1.0,
        "end_greedy": 0.05,
        "running_steps": 1000,
    }
    given |= {"training_frequency": 4, "start_training": 100, "sync_frequency": 1000}
    env = Treadmill(agents=3, reward=-1.0, limit=25)
    trainer = Trainer(
        settings_for("vdn", env, parallels=request.param, horizon_size=2, **given), env
    )
    trainer.advance(500)
    return trainer, trainer.take_metrics()


def test_epsilon_is_counted_in_environment_steps(halfway):
    trainer, metrics = halfway
    assert 500 <= trainer.steps < 500 + 2 * trainer.settings.parallels
    assert metrics["epsilon"] == pytest.approx(0.525 - 0.00095 * (trainer.steps - 500))


def test_updates_follow_the_steps_and_not_the_number_of_environments(halfway):
    trainer, metrics = halfway
    assert metrics["updates"] == (trainer.steps - 100) // 4


def test_training_reports_whole_episodes_of_the_right_length(halfway):
    trainer, metrics = halfway
    assert (metrics["return"], metrics["episode_length"]) == (-25, 25)
    assert (
        metrics["episodes"]
        == trainer.steps // trainer.settings.parallels // 25 * trainer.settings.parallels
    )


def test_the_learning_rate_is_counted_in_environment_steps():
    given = {"running_steps": 1000, "end_factor_lr_decay": 0.05, "learning_rate": 0.01}
    learner, learned = assemble("iql", Treadmill(), **given)
    batch = one_step(Treadmill().spec, reward=5)
    update = jit(lambda clock: learner.update(learned, batch, np.ones(1, bool), clock)[0])
    for steps, factor in ((0, 1), (500, 0.525), (2000, 0.05)):
        # Adam's first step has the length of the learning rate.
        moved = flat(update(clock_at(steps)).policy.weights) - flat(learned.policy.weights)
        assert np.abs(moved).max() == pytest.approx(0.01 * factor, rel=1e-3)


@dataclass(frozen=True)
class Lottery(Treadmill):
    """An episode lasts 1 step or 20, evenly, and its return is always -10."""

    def reset(self, key):
        return jnp.int32(0), jnp.where(jax.random.key_data(key)[0] & 1, 1, self.limit)

    def step(self, state, actions, key):
        steps, length = state
        steps, outcome = super().step(steps, actions, key)
        over = steps == length
        return (steps, length), outcome._replace(
            rewards=jnp.full(1, -10.0 * over, "f4"), terminated=over
        )


def test_evaluation_is_neither_padded_nor_biased_to_short_episodes(monkeypatch):
    monkeypatch.setattr("covey.training.playing.COMPILED_BATCH", 4)
    env = Lottery(limit=20)
    policy = assemble("iac", env)[1].policy
    evaluate = evaluation.Evaluator(env, policy.spec, 5, "mean", greedy=False)
    results = [evaluate(policy, [seed]) for seed in range(60)]
    assert all(result.returns.tolist() == [-10] * 5 for result in results)
    assert np.mean([result.lengths == 1 for result in results]) == pytest.approx(0.5, abs=0.09)


@pytest.mark.parametrize(("team_reward", "truth"), [("mean", -25), ("sum", -75)])
def test_results_say_how_the_rewards_were_joined(team_reward, truth):
    env = Treadmill(agents=3, reward=-1.0, limit=25)
    policy = assemble("iac", env)[1].policy
    result = evaluation.Evaluator(env, policy.spec, 1, team_reward, greedy=False)(policy, [0])
    assert (result.returns.tolist(), result.lengths.tolist()) == ([truth], [25])
    assert f"the {team_reward} over agents" in str(result)


def test_a_task_option_is_obeyed_and_a_misspelt_one_refused():
    team = covey.Team({"agent_0": "random", "agent_1": "random"})
    result = covey.evaluate(team, "games/climbing", episodes=2, env_args={"max_cycles": 7})
    assert result.lengths.tolist() == [7, 7]
    with pytest.raises(SettingsError, match="max_cycles"):
        covey.get_runner("iac", "games/climbing", env_args={"max_cycle": 7})


class GoesBad(Treadmill):
    """It pays 0 for 200 steps, and then NaN."""

    def __init__(self):
        super().__init__(agents=2, limit=1000)

    def step(self, steps, actions, key):
        later, outcome = super().step(steps, actions, key)
        return later, outcome._replace(
            rewards=jnp.full(2, jnp.where(steps < 200, 0, jnp.nan), "f4")
        )


@pytest.mark.slow
def test_zero_rewards_are_safe_and_a_late_nan_stops_the_run(tmp_path):
    scaling = {"use_advnorm": True, "use_value_norm": True, "use_obsnorm": True}
    given = {"parallels": 4, "horizon_size": 8, "running_steps": 2000, "eval_interval": 5000}
    given["test_steps"] = 100  # so that no evaluation meets the NaN first
    runner = covey.get_runner(
        "iac",
        GoesBad,
        out=tmp_path / "run",
        checkpoint_seconds=0,
        verbose=False,
        **scaling,
        **given,
    )
    with pytest.raises(RunError, match=r"NaN or infinite reward .* step 828") as caught:
        runner.run()
    assert "last good checkpoint" in caught.value.__notes__[0]
    kept = covey.load_policy(tmp_path / "run")
    assert kept.origin.steps == 796 and np.isfinite(flat(kept.policy)).all()


@pytest.mark.parametrize("algo", ["ippo", "coma"])
@pytest.mark.slow
def test_a_policy_stays_as_it_is_until_the_first_reward(algo):
    given = {"parallels": 4, "horizon_size": 8, "ent_coef": 0, "use_advnorm": True}
    trainer = Trainer(settings_for(algo, GoesBad(), **given), GoesBad())
    before = flat(trainer.policy.weights)
    trainer.advance(400)
    np.testing.assert_array_equal(flat(trainer.policy.weights), before)


class Cornered(Kitchen):
    def observe(self, state):
        seen = super().observe(state)
        stuck = (state[0] == 1) & (np.arange(3) == 2)
        return seen._replace(action_mask=seen.action_mask & ~stuck[:, None])


def test_a_living_agent_with_no_legal_action_is_named():
    with pytest.raises(RunError, match="waiter_0 was alive but had no legal action"):
        train("iac", Cornered(), 1000)
