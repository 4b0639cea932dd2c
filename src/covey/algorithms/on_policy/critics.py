"""Critics. Each is a few value estimators and a rule that makes advantages of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import numpy as np

from covey.core.trajectories import Array
from covey.networks.inputs import Inputs
from covey.networks.parts import refuse_hidden_weights

BACKGROUND = 0.2
"""Scales the state and the teammates' actions. At full size their many features drown out the
agent's own, and a central critic learns far more slowly than an independent one."""


class Context(NamedTuple):
    """What an estimator can read. Arrays are [time, env, agent, feature]."""

    history: Inputs
    """What the agent's actor reads, before this step's messages."""
    central: Inputs
    """That and the state, or the state alone, as `critic_input` says."""
    actions: Array | None
    """This step's actions, one-hot. Only for critics that value actions."""


class Estimate(NamedTuple):
    """One estimator's view of a rollout, in units of reward, as [time, env, agent] arrays."""

    value: Array
    """V, or Q of the actions taken."""
    expected: Array
    """For Q, its mean under the agent's policy. Otherwise `value`."""
    returns: Array
    """The lambda-return that `value` is trained towards."""


@dataclass(frozen=True)
class Estimator:
    """`v` gives one value for the situation, and `q` one for each of the agent's own actions."""

    kind: Literal["v", "q"]
    inputs: Callable[[Context], Inputs]


@dataclass(frozen=True)
class Critic:
    """Value estimators, which Covey builds and trains, and a rule that makes advantages."""

    estimators: tuple[Estimator, ...]
    advantage: Callable[..., Array]
    """Takes one `Estimate` for each estimator, and returns [time, env, agent]."""
    centre: bool = False
    """Whether `use_advnorm` may subtract the advantages' mean. Otherwise it only scales them."""

    def __post_init__(self) -> None:
        for function in (self.advantage, *(each.inputs for each in self.estimators)):
            refuse_hidden_weights(
                f"the critic's {getattr(function, '__name__', 'function')}", function
            )
        object.__setattr__(self, "estimators", tuple(self.estimators))  # a list cannot be hashed


def generalised_advantage(v: Estimate) -> Array:
    return v.returns - v.value


def counterfactual_advantage(q: Estimate) -> Array:
    return q.value - q.expected


def with_teammates_actions(context: Context) -> Inputs:
    assert context.actions is not None
    agents, width = context.actions.shape[2:]
    teammates = np.repeat(BACKGROUND * (1 - np.eye(agents, dtype=np.float32)), width, axis=1)
    return context.central.plus(own=jax.lax.collapse(context.actions, 2)[:, :, None] * teammates)


OWN_V = Estimator("v", lambda context: context.history)
OWN_Q = Estimator("q", lambda context: context.history)
CENTRAL_V = Estimator("v", lambda context: context.central)
CENTRAL_Q = Estimator("q", with_teammates_actions)
