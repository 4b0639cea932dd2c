"""Defaults that follow from the task and the budget, and `auto`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from probes import optimised

import covey
from covey.algorithms.resolve import fit_to_task, resolve
from covey.maths.schedules import lengthening
from covey.spaces import Box, Discrete, MultiDiscrete

TASK = "python/mine:Env"


def team(actions=None, max_steps=50, observed=None, agents=2):
    spaces = observed or Box((4,)), actions or Discrete(2)
    members = tuple(covey.AgentSpec(f"agent_{index}", *spaces) for index in range(agents))
    return covey.TeamSpec(members, max_steps=max_steps)


def fitted(algo, spec, step_cost=0.0, reward_density=0.0, say=lambda _: None, **given):
    settings = resolve({"algo": algo, "task": TASK}, given).settings
    return fit_to_task(settings, spec, step_cost, None, reward_density, say)


BOUNDED, FRAMES = Box((2,), -3, 3), Box((32, 32, 3), 0, 255, "uint8", "channels_last")
DENSE = {"step_cost": 2e-4, "reward_density": 0.9, "running_steps": 100_000}


@pytest.mark.parametrize(
    ("spec", "facts", "picked", "why"),
    [
        (team(), {}, "mappo", "cheap"),
        (team(BOUNDED), {}, "mappo", "cheap"),
        (team(BOUNDED), DENSE, "mappo", "cheap"),
        (team(BOUNDED, max_steps=500), DENSE, "masac", "budget is small"),
        (team(BOUNDED), {"step_cost": 3e-3}, "masac", "3 ms"),
        (team(Box((2,))), {"step_cost": 3e-3}, "mappo", "masac cannot"),
        (team(), DENSE, "qmix", "dense"),
        (replace(team(), state_size=3), DENSE, "vdn", "dense"),
        (team(), DENSE | {"reward_density": 0.02}, "mappo", "rare"),
        (team(), DENSE | {"running_steps": 10**7}, "mappo", "cheap"),
        (team(), DENSE | {"coordination": "message"}, "mappo", "qmix cannot"),
        (team(), DENSE | {"clip_range": 0.1}, "mappo", "qmix cannot"),
        (team(MultiDiscrete((Discrete(2), Discrete(3)), (2,))), DENSE, "mappo", "cheap"),
        (team(agents=1000), {}, "ippo", "cheap"),
        (team(observed=FRAMES), DENSE, "ippo", "images"),
        (team(), {"double_q": False}, "vdn", "settings that you gave"),
        (team(BOUNDED), {"buffer_size": 50_000}, "masac", "settings that you gave"),
    ],
)
def test_auto_picks_an_algorithm_that_can_run_and_says_why(spec, facts, picked, why):
    said = []
    assert fitted("auto", spec, say=said.append, **facts).algo == picked
    (line,) = said
    assert line.startswith(f"auto picked {picked}: ") and why in line


def test_auto_refuses_what_no_algorithm_takes():
    with pytest.raises(covey.SettingsError, match="no algorithm has all of clip_range, double_q"):
        fitted("auto", team(), clip_range=0.1, double_q=False)
    with pytest.raises(covey.SettingsError, match="did you mean 'learning_rate'"):
        fitted("auto", team(), lerning_rate=0.1)


@pytest.mark.parametrize("algo", ["ippo", "iac", "coma", "vdn"])
def test_the_horizon_follows_the_episode_unless_it_is_given(algo):
    short, long = (fitted(algo, team(max_steps=steps)) for steps in (25, 400))
    assert short.start_gamma < short.gamma < long.gamma < 1
    given = fitted(algo, team(), gamma=0.5)
    assert [given.scheduled(steps)["gamma"] for steps in (0, 10**6)] == [0.5, 0.5]


def test_a_horizon_grows_by_equal_factors():
    horizons = [1 / (1.001 - lengthening(0.801, 0.9885, steps, 4)) for steps in range(6)]
    assert horizons == pytest.approx([5, 10, 20, 40, 80, 80])


def test_steps_are_reused_more_where_they_are_few_or_slow():
    situations = [{"running_steps": 10**7}, {}, {"step_cost": 1e-4}, {"step_cost": 1e-2}]
    epochs = [fitted("ippo", team(), **each).n_epochs for each in situations]
    between = [fitted("vdn", team(), **each).training_frequency for each in situations]
    assert epochs == sorted(set(epochs)) and between == sorted(set(between), reverse=True)


def test_a_rollout_of_images_stays_small():
    settings = fitted("ippo", team(observed=FRAMES, agents=10), running_steps=10**8)
    assert 2048 < settings.parallels * settings.horizon_size * 10 <= 4096


class Cue(covey.Env):
    """Each agent is shown a side, then noise, and 50 steps later is paid for naming the side."""

    DELAY = 50
    spec = team(max_steps=DELAY + 1)

    def reset(self, key):
        return jax.random.randint(key, (2,), 0, 2), jnp.int32(0), jnp.zeros(2)

    def observe(self, state):
        side, time, noise = state
        shown = (time == 0) * jax.nn.one_hot(side, 2)
        return covey.Observation(jnp.column_stack([shown, jnp.full(2, time == self.DELAY), noise]))

    def step(self, state, actions, key):
        side, time, _ = state
        asked = time == self.DELAY
        outcome = covey.Outcome(jnp.float32(asked & (actions == side)), asked, False, {})
        return (side, time + 1, jax.random.normal(key, (2,))), outcome


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["auto", "vdn"])
@optimised()
def test_use_rnn_alone_recalls_a_cue_from_50_steps_back(algo, tmp_path):
    def stop_once_learned(progress):
        if progress.metrics.get("return", 0) > 0.95:
            progress.stop()

    quiet = {"verbose": False, "devices": 1, "callbacks": [stop_once_learned], "out": tmp_path}
    assert covey.train(algo, Cue(), use_rnn=True, running_steps=200_000, **quiet).mean_return > 0.9
