"""Actors read only their own histories, and central critics and mixers do read the rest."""

from functools import cache

import jax
import numpy as np
import pytest
from probes import (
    ALGORITHMS,
    CENTRAL,
    Errand,
    Kitchen,
    answering,
    assemble,
    estimate,
    jit,
    rollouts,
    seeing,
    shaken,
    with_network,
    with_state,
)

from covey.core.spaces import Discrete

GIVEN = {"use_rnn": True, "use_last_action": True, "use_obsnorm": True, "parallels": 4}


@cache
def kitchen_trajectory():
    return next(rollouts(Kitchen(), assemble("iac", Kitchen(), **GIVEN)[1].policy, 6, 4))


@jit
def distributions(policy, trajectory):
    """[time, env, agent, ...]: the probabilities, then the logits or values behind them."""
    timesteps = trajectory.timesteps
    outputs = policy.weights.network(policy.inputs(timesteps), trajectory.memory, timesteps.ended)[
        0
    ]
    probs = policy.action_distribution(outputs, None, policy.legal(timesteps)).probs
    return jax.numpy.concatenate([jax.numpy.moveaxis(probs, 0, -1), outputs], axis=-1)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_an_agents_distribution_ignores_the_state_and_its_teammates(algo):
    policy, trajectory = assemble(algo, Kitchen(), **GIVEN)[1].policy, kitchen_trajectory()
    seen, others = trajectory.timesteps.observation, np.arange(3) != 1
    changed = seeing(
        trajectory,
        state=shaken(seen.state),
        vector=np.where(others[:, None], shaken(seen.vector), seen.vector),
        alive=seen.alive ^ others,
    )
    last_actions = np.where(others, 2, trajectory.timesteps.last_actions)
    changed = changed._replace(timesteps=changed.timesteps._replace(last_actions=last_actions))
    before, after = (np.asarray(distributions(policy, each)) for each in (trajectory, changed))
    np.testing.assert_array_equal(before[:, :, 1], after[:, :, 1])
    assert not np.allclose(before[:, :, 0], after[:, :, 0])


def value_errors(algo, env, **given):
    """The errors that the first agent's values, or the team's, are trained on."""
    learner, learned = assemble(algo, env, **given)

    @jit
    def errors(learned, trajectory):
        if hasattr(learner, "mixer"):
            return learner.errors(learned, trajectory)[0][..., 0]
        return [(e.value - e.returns)[..., 0] for e in estimate(learner, learned, trajectory)[0]]

    return lambda trajectory: np.array(errors(learned, trajectory), ndmin=3)


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_the_state_reaches_central_losses_and_no_others(algo):
    trajectory = kitchen_trajectory()
    trajectory = trajectory._replace(
        timesteps=trajectory.timesteps._replace(last_actions=None),
        memory=trajectory.memory[..., :0],
    )
    errors = value_errors(algo, Kitchen(), parallels=4)
    changed = seeing(trajectory, state=shaken(trajectory.timesteps.observation.state))
    differs = (errors(trajectory) != errors(changed)).any((1, 2))
    assert (differs == (algo in CENTRAL)).all()


def nothing(cues, actions):
    return 0.0


PICTURES = Errand((Discrete(2),) * 3, nothing, pictures=True)


@cache
def picture_trajectory():
    return next(rollouts(PICTURES, assemble("iac", PICTURES)[1].policy, 6, 4))


def with_inverted_image(trajectory, agent):
    image = trajectory.timesteps.observation.image.copy()
    image[:, :, agent] = 255 - image[:, :, agent]
    return seeing(trajectory, image=image)


@pytest.mark.parametrize(
    ("algo", "given", "reads_teammates"),
    [("iac", {}, False), ("coma", {}, True), ("mappo", {"critic_input": "state"}, True)],
)
def test_with_no_state_central_critics_read_every_agents_image(algo, given, reads_teammates):
    errors = value_errors(algo, PICTURES, parallels=4, **given)
    trajectory = picture_trajectory()
    differs = [
        (errors(trajectory) != errors(with_inverted_image(trajectory, agent))).any()
        for agent in (0, 2)
    ]
    assert differs == [True, reads_teammates]


def test_with_no_state_qmix_mixes_by_the_images():
    learner, learned = assemble("qmix", PICTURES, parallels=4)
    # With the agents' own values held fixed, only the mixer can see a change.
    fixed = with_network(learned.policy, answering(np.ones((7, 4, 3, 2), "f4")))
    learned, trajectory = (
        with_state(learned, target=None)._replace(policy=fixed),
        picture_trajectory(),
    )
    values = jit(lambda trajectory: learner.errors(learned, trajectory)[1])
    assert (values(trajectory) != values(with_inverted_image(trajectory, 2))).all()
