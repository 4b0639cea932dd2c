"""With default settings, what is learned does not depend on the task's units."""

import numpy as np
import pytest
from probes import optimised, score
from units import Cue, InUnits

from covey.algorithms.resolve import resolve
from covey.training.trainer import Trainer

ODD = {"scale": [1e-6, 1e6, 1e3], "offset": [0, 1e7, 1e5]}
OTHERS = (
    "happo",
    "coma",
    "iql",
    "qmix",
    "qplex",
)  # with iac, each critic, objective and mixer


def trained(algo, env, steps):
    given = {"algo": algo, "task": "python/units:Cue", "running_steps": steps}
    trainer = Trainer(resolve(given).settings, env)
    trainer.advance(steps)
    return trainer


@pytest.mark.parametrize(
    "algo", ["iac", *(pytest.param(a, marks=pytest.mark.slow) for a in OTHERS)]
)
def test_other_units_give_the_same_run(algo):
    plain, odd = (
        trained(algo, env, 4000)
        for env in (InUnits(Cue(), reward_scale=1e-4), InUnits(Cue(), **ODD, reward_scale=1e4))
    )
    ours, theirs = plain.take_metrics(), odd.take_metrics()
    assert ours["updates"] == theirs["updates"] > 5
    for name in ours.keys() & {"entropy", "critic_loss", "td_loss"}:
        assert theirs[name] == pytest.approx(ours[name], rel=0.02), name
    for name in ours.keys() & {"return", "q_value"}:
        assert theirs[name] / 1e4 == pytest.approx(ours[name] / 1e-4, rel=0.02, abs=0.01), name


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ippo", "qmix"])
def test_the_cue_is_learned_in_odd_units_with_wild_readings_and_rewards(algo):
    env = InUnits(Cue(), **ODD, reward_scale=1e-3, wild_readings=1e-3, wild_rewards=1e-4)
    with optimised():
        trainer = trained(algo, env, 40_000)
    assert np.isfinite(trainer.policy.scaling).all()
    trainer.task = env.tame()
    assert score(trainer, greedy=True).mean_return / 1e-3 > 0.98  # chance earns 0.5


@pytest.mark.slow
def test_a_run_from_a_policy_keeps_its_scaling_and_fits_the_states():
    first = trained("qmix", InUnits(Cue()), 4000)
    second = Trainer(first.settings, first.task, start_from=first.policy)
    second.advance(4000)
    np.testing.assert_array_equal(second.policy.scaling, first.policy.scaling)
    of_state = second.state.common.train.state_scaling
    # The cue is a fair flag, whose scale is the root of 1/4 + 1/10.
    assert (of_state.scale[0], of_state.limit[0]) == pytest.approx((0.35**0.5, 10), rel=0.2)
