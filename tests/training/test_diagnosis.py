"""A run says what is wrong with it, and a healthy one says nothing."""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import covey
from covey.core.spaces import Box, Discrete
from covey.storage.folder import RunFolder
from covey.training.diagnosis import diagnose


def history(*scores, margin=1.0, **columns):
    """An evaluation every 100 steps from step 0, against a random team that scores 0."""
    return [
        {"step": 100 * at, "eval_return": score, "eval_return_margin": margin}
        | {"random_return": 0.0, "over_random": score, "over_random_margin": margin}
        | ({"return": score + at / 100} | columns if at else {})
        for at, score in enumerate(scores)
    ]


def noise(deviation):
    return 3 * math.log(deviation * math.sqrt(2 * math.pi * math.e))


RANDOM, WORSE, SETTLED = "no_better_than_random", "getting_worse", "stopped_exploring"
BEHIND = {"over_baseline": -3.0, "over_baseline_margin": 2.0}


@pytest.mark.parametrize(
    ("rows", "progress", "expected"),
    [
        (history(0, 5, 10, 10, entropy=0.0), 1, []),
        (history(0), 0, []),
        (history(0, 0.5, 0.9), 0.4, []),
        (history(0, 0.5, 0.9), 0.5, [RANDOM]),
        (history(0, 1.1, 0.9), 0.5, []),
        (history(0, 0.5, 1.1), 1, []),
        (history(0, -5, -9), 1, [RANDOM]),
        # From 20, a quarter of the lead is 5, and the noise of two scores is 1.41.
        (history(0, 20, 13.7), 1, []),
        (history(0, 20, 13.5), 1, [WORSE]),
        (history(0, 20, 13.5), 0.9, []),
        (history(0, 20, 13.5, 13.5), 0.9, [WORSE]),
        (history(0, 20, 5, 5, 19), 1, []),
        (history(20, 10), 1, [WORSE]),
        (history(0, 20, -5, **{"multiplier/cost": 1.0}), 1, []),
        (history(0, 0, 0, entropy=0.02), 0.2, [SETTLED]),
        (history(0, 0, 0, entropy=0.04), 0.2, []),
        (history(0, 0, 0, epsilon=0.0), 0.2, [SETTLED]),
        (history(0, 0, 0, epsilon=0.02), 0.2, []),
        (history(0, 9, 9, entropy=0.0, **BEHIND), 0.4, []),
        (history(0, 9, 9, entropy=0.0, **BEHIND), 0.6, [SETTLED]),
        (history(0, 9, 9, eval_stuck_actions=0.5), 1, []),
        (history(0, 9, 9, eval_stuck_actions=0.6), 1, ["stuck_at_bound"]),
        (history(0, 0, 0, eval_stuck_actions=0.1), 0.2, ["stuck_at_bound"]),
        (history(0, 0, **{"return": 0.0}), 0.05, []),
        (history(0, 0, **{"return": 0.0}), 1, ["no_reward"]),
        ([{"step": 0}, {"step": 9, "mean_reward": 0.0}], 0.1, ["no_reward"]),
        ([{"step": step, "return": -200.0} for step in (9, 18)], 0.1, ["no_reward"]),
        (history(9, 9, 9, **{"return": 9.0}), 1, []),
    ],
)
def test_troubles_are_read_from_the_history(rows, progress, expected):
    assert list(diagnose(rows, progress)) == expected


def test_box_actions_are_judged_by_their_noise_and_not_by_the_sign_of_their_entropy():
    assert not diagnose(history(0, 0, 0, entropy=noise(0.03)), 0.2, box_size=3)
    assert "0.015" in diagnose(history(0, 0, 0, entropy=noise(0.015)), 0.2, box_size=3)[SETTLED]


@dataclass(frozen=True)
class Cue(covey.Env):
    """One agent sees a cue of -1 or 1, and should answer with the same sign."""

    pays: str
    space: object = Discrete(2)

    @property
    def spec(self):
        return covey.TeamSpec((covey.AgentSpec("only", Box((1,), -1, 1), self.space),), max_steps=4)

    def reset(self, key):
        return jnp.int32(0), jax.random.rademacher(key, dtype=jnp.float32)

    def step(self, state, actions, key):
        time, cue = state
        answer = actions[:, 0] if isinstance(self.space, Box) else 2.0 * actions - 1
        pay = {"match": answer * cue, "blind": answer * cue, "more": answer, "nothing": 0 * answer}
        outcome = covey.Outcome(pay[self.pays], time == 3, jnp.bool(False), {})
        return (time + 1, self.reset(key)[1]), outcome

    def observe(self, state):
        return covey.Observation(state[1].reshape(1, 1) * (self.pays != "blind"))


def train(task, out, algo="iac", **changes):
    settings = {"parallels": 16, "horizon_size": 8, "running_steps": 20_000, "use_rnn": False}
    settings |= {"representation_hidden_size": [8], "learning_rate": 0.02, "optimizer": "adam"}
    return covey.train(algo, task, out=out, use_last_action=False, **settings | changes)


def warned(capsys):
    return [line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning")]


def test_a_run_that_is_never_paid_says_so_early_once_and_at_its_end(tmp_path, capsys):
    result = train(Cue("nothing"), tmp_path)
    (early,) = warned(capsys)
    assert "never seen a reward" in early and f"{result.steps:,}" not in early
    assert list(result.warnings) == ["no_reward"]
    assert RunFolder(tmp_path).record()["warnings"] == result.warnings
    assert f"Warning: {result.warnings['no_reward']}" in str(result)


def test_a_run_that_cannot_see_the_cue_and_has_settled(tmp_path):
    result = train(Cue("blind"), tmp_path, learning_rate=1.0, ent_coef=0.0, start_ent_coef=0.0)
    assert list(result.warnings) == [RANDOM, SETTLED]


@pytest.mark.slow
def test_a_run_that_is_paid_for_ever_more(tmp_path):
    result = train(Cue("more", Box((1,), 0, 5)), tmp_path)
    assert list(result.warnings) == ["stuck_at_bound"]


@pytest.mark.slow
def test_a_run_that_unlearns_a_good_start(tmp_path):
    good = train(Cue("match"), tmp_path / "good", use_layer_norm=False).run_dir
    wild = {"learning_rate": 1.0, "weight_decay": 1.0, "use_layer_norm": False}
    assert WORSE in train(Cue("match"), tmp_path / "wild", init_from=good, **wild).warnings


@pytest.mark.parametrize(
    ("algo", "space"),
    [
        ("iac", Discrete(2)),
        pytest.param("iac", Box((1,), -1, 1), marks=pytest.mark.slow),
        pytest.param("iql", Discrete(2), marks=pytest.mark.slow),
    ],
)
def test_healthy_runs_stay_quiet_though_they_settle_or_go_from_bound_to_bound(
    algo, space, tmp_path, capsys
):
    result = train(Cue("match", space), tmp_path, algo)
    assert result.mean_return == pytest.approx(4, abs=0.2)
    assert not result.warnings and not warned(capsys)
    if isinstance(space, Box):
        assert np.nanmax(result.metrics["eval_stuck_actions"][-10:]) == 0
