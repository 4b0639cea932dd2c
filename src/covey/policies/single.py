"""One agent's step as two pure functions, which `Agent` compiles and export converts.

Their arrays have no time, environment or agent axis.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from covey.core.trajectories import Array, Observation, TimeStep
from covey.maths.distributions import Categorical, Distribution, Factored, Mixed
from covey.policies.policy import Policy


class Situation(NamedTuple):
    """All that one agent reads before this step's messages. Unused fields are None."""

    vector: Array
    image: Array | None
    action_mask: Array | None
    memory: Array
    last_action: Array | None
    last_messages: Array | None
    signal: Array | None


class Decision(NamedTuple):
    action: Array
    """As the policy drew it: the next step's `last_action`."""
    environment_action: Array
    """The same, but within the bounds of a Box."""
    memory: Array
    parameters: Array
    """Probabilities in the shape of the action mask. With no choice, [mean, deviation]."""


def _think(policy: Policy, situation: Situation) -> tuple[TimeStep, Array, Array]:
    def lift(tree: Any, axes: int) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape((1,) * axes + leaf.shape), tree)

    own = lift(situation, 3)
    never = jnp.zeros((1, 1), bool)
    timestep = TimeStep(
        Observation(own.vector, own.action_mask, image=own.image),
        ended=never,
        terminal=never,
        last_actions=own.last_action,
        last_messages=lift(situation.last_messages, 2),
        signal=lift(situation.signal, 2),
    )
    timestep = policy.with_own_fingerprint(timestep)
    outputs, memory = policy.weights.network(policy.inputs(timestep), own.memory[0], never)
    return timestep, outputs, memory[0, 0, 0]


def _parameters(distribution: Distribution) -> Array:
    if isinstance(distribution, Mixed):
        distribution = distribution.discrete
    if isinstance(distribution, Factored):
        distribution = distribution.parts
    if isinstance(distribution, Categorical):
        return jnp.moveaxis(distribution.probs[:, 0, 0, 0], 0, -1)
    both = jnp.broadcast_arrays(distribution.mean, jnp.exp(distribution.log_std))
    return jnp.stack(both)[:, 0, 0, 0]


def send(policy: Policy, greedy: bool, situation: Situation, noise: Array) -> tuple[Array, Array]:
    """The agent's message, and each bit's chance of being 1. `noise` is uniform, one a bit."""
    speech = policy.message_distribution(_think(policy, situation)[1])
    message = (speech.mode() if greedy else speech.sample(noise))[0, 0, 0]
    return message, _parameters(speech)[:, 1]


def act(
    policy: Policy, greedy: bool, situation: Situation, messages: Array | None, noise: Array
) -> Decision:
    """`messages` is [agent, bit]. `noise` has the action's shape: uniform, or normal with a Box."""
    timestep, outputs, memory = _think(policy, situation)
    heard = None if messages is None else messages[None, None]
    distribution = policy.action_distribution(outputs, heard, policy.legal(timestep))
    action = distribution.mode() if greedy else distribution.sample(noise)
    bounded = policy.to_environment(action)
    return Decision(action[0, 0, 0], bounded[0, 0, 0], memory, _parameters(distribution))
