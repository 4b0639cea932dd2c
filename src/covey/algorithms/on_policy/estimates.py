"""A critic's networks: how they are built, what they read, and what they estimate."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.on_policy.critics import BACKGROUND, Context, Critic, Estimator
from covey.algorithms.state import TrainState
from covey.core.errors import SettingsError
from covey.core.trajectories import Array, TimeStep
from covey.maths.distributions import pick
from covey.maths.statistics import Moments
from covey.networks.inputs import Inputs, join
from covey.networks.network import Duelling, Network
from covey.networks.parts import blaming

CriticNetworks = tuple[Network | Duelling, ...]


def critic_inputs(
    critic: Critic, state_alone: bool, train: TrainState, timesteps: TimeStep, actions: Array | None
) -> tuple[Inputs, ...]:
    """What each estimator reads. `actions` are given only to critics that value them."""
    policy = train.policy
    history = replace(policy.inputs(timesteps), waiting=None)  # a critic remembers every slot
    state = train.central_state(timesteps)
    joined = timesteps.observation.state is None and history.image is not None
    central = replace(history, shared=BACKGROUND * state, all_images=joined)
    if state_alone:
        central = replace(
            central,
            own=join(history.own[..., :0], policy.identities()),
            shared=state,
            image=history.image if joined else None,
            observed=0,
            own_image=False,
        )
    if actions is not None:
        width = policy.spec.team.action_slots.shape[1]
        actions = jax.nn.one_hot(actions, width, dtype=jnp.float32)
    context = Context(history, central, actions)
    return tuple(_read(estimator, context) for estimator in critic.estimators)


def _read(estimator: Estimator, context: Context) -> Inputs:
    with blaming(estimator.inputs):
        inputs = estimator.inputs(context)
    slots = context.history.own.shape[:3]
    if not (
        isinstance(inputs, Inputs)
        and inputs.own.shape[:-1] == slots
        and (inputs.shared is None or inputs.shared.shape[:-1] == slots[:2])
    ):
        raise SettingsError(
            f"the estimator {getattr(estimator.inputs, '__name__', '')} must return inputs, such "
            "as context.history.plus(...), whose own features are [time, env, agent, feature] and "
            "whose shared ones are [time, env, feature]"
        )
    return inputs


def create_networks(
    critic: Critic,
    state_alone: bool,
    values_actions: bool,
    head_layers: tuple[int, ...],
    train: TrainState,
    rng: np.random.Generator,
) -> CriticNetworks:
    spec = train.policy.spec
    timesteps = spec.blank_timestep(spec.blank_observation(2, 3))
    actions = np.zeros((2, 3, spec.team.n_agents), np.int32) if values_actions else None
    read = partial(critic_inputs, critic, state_alone)
    shape = spec.architecture.for_critic(head_layers)
    shape = replace(shape, memory_size=0) if state_alone else shape
    networks: list[Network | Duelling] = []
    all_inputs = jax.eval_shape(read, train, timesteps, actions)
    for estimator, inputs in zip(critic.estimators, all_inputs, strict=True):
        create = partial(Network.create, rng, shape, spec.sharing, spec.team, inputs)
        # Values start at 0. Until a reward comes, random ones would be taken for advantages,
        # and standardising would magnify them until the policy stopped exploring.
        value = create(np.zeros(1))
        if estimator.kind == "q":
            networks.append(Duelling(value, create(np.zeros(spec.team.action_slots.shape[1]))))
        else:
            networks.append(value)
    return tuple(networks)


def value_taken(estimator: Estimator, outputs: Array, actions: Array) -> Array:
    """V, or Q of the actions taken."""
    if estimator.kind == "q":
        return pick(jnp.moveaxis(outputs, -1, 0), actions)
    return outputs[..., 0]


def rescaled(networks: CriticNetworks, old: Moments, new: Moments) -> CriticNetworks:
    """Networks whose values in the `new` scale mean what they did in the `old`.

    This is PopArt (van Hasselt et al. 2016). Untrained values are left at the new mean.
    """
    ratio = jnp.where(old.count > 0, old.scale / new.scale, 1)
    shift = jnp.where(old.count > 0, (old.mean - new.mean) / new.scale, 0)
    return tuple(network.with_outputs_scaled(ratio, shift) for network in networks)
