"""A team's policy as arrays. The same code acts, is trained and is exported.

An agent reads only its own row of a time step, the shared signal and the messages.
"""

from dataclasses import fields, replace
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.errors import RunError
from covey.core.spaces import NO_BOUND
from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.maths.distributions import Categorical, Distribution, Factored, Gaussian, Mixed, Squashed
from covey.maths.scaling import Scaling
from covey.networks.inputs import Inputs, join
from covey.networks.network import Network
from covey.networks.sharing import Sharing
from covey.policies.spec import PolicySpec

LOGIT_GAIN = 0.01  # start near uniform
INITIAL_LOG_STD = -0.5
LEAST_NOISE = 1e-6


class Weights(eqx.Module):
    """What gradients change. Each array's first axis is the parameter set."""

    network: Network
    listener: Network | None
    """With messages, `network` gives the bits and some features, and this gives the action."""
    log_std: Array | None


class Choice(NamedTuple):
    actions: Array
    messages: Array | None
    log_probs: Array
    memory: Array


def _first_image_scaling(policy_spec: PolicySpec) -> Scaling | None:
    """Where no scaling is fitted to the data, an image's bounds become 0 and 1."""
    spec = policy_spec.team
    if spec.image_shape is None:
        return None
    scaling = Scaling.unknown(spec.n_agents, spec.image_shape[2])
    if not policy_spec.scaled_inputs:
        scaling.limit[:] = np.finfo(np.float32).max
        for index, image, channels in spec.image_channels():
            low, high = np.min(image.low), np.max(image.high)
            if image.bounded.all() and low < high:
                scaling.centre[index, channels], scaling.scale[index, channels] = low, high - low
    return scaling


class Policy(eqx.Module):
    """The whole team's policy in training. Gradients change its `weights`."""

    weights: Weights
    scaling: Scaling | None
    """[agent, feature]"""
    image_scaling: Scaling | None
    """[agent, channel]"""
    epsilon: Array
    progress: Array
    """The second number of the fingerprint."""
    spec: PolicySpec = eqx.field(static=True)
    seats: Array | None = None
    """Which agents the rows of a time step belong to. None is the whole team."""

    @classmethod
    def create(cls, spec: PolicySpec, rng: np.random.Generator) -> Self:
        team, sharing, shape = spec.team, spec.sharing, spec.architecture
        scaling = Scaling.unknown(team.n_agents, team.vector_size) if spec.scaled_inputs else None
        zero = np.zeros((), np.float32)
        blank = cls(None, scaling, _first_image_scaling(spec), zero, zero.copy(), spec)  # type: ignore[arg-type]
        inputs = jax.eval_shape(blank.inputs, spec.blank_timestep(spec.blank_observation(1, 1)))
        logits = 0 if spec.continuous else team.action_slots[0].size
        # A soft policy gives a deviation beside each mean.
        gains = np.full(logits + team.box_slots.shape[1] * (1 + (spec.kind == "soft")), LOGIT_GAIN)
        listener = log_std = None
        if spec.message_bits:
            width = (shape.head_layers or (shape.memory_size,))[-1] or 64
            heard = np.zeros((1, 1, team.n_agents * spec.message_bits))
            features = Inputs(np.zeros((1, 1, team.n_agents, width)), heard)
            dense = replace(shape, layers=(), memory_size=0, head_layers=(width,), own_parts=())
            listener = Network.create(rng, dense, sharing, team, features, gains)
            gains = np.repeat([LOGIT_GAIN, 1.0], [spec.message_bits, width])
            shape = replace(shape, head_layers=shape.head_layers[:-1])
        if team.has_boxes and spec.kind == "softmax":
            log_std = np.full((sharing.n_sets, team.box_slots.shape[1]), INITIAL_LOG_STD, "f4")
        network = Network.create(rng, shape, sharing, team, inputs, gains)
        return replace(blank, weights=Weights(network, listener, log_std))

    def adopting(self, source: Policy) -> Self:
        """This policy with another's weights and input scaling."""
        mine, theirs = ((p.weights, p.scaling, p.image_scaling) for p in (self, source))
        arrays, structure = jax.tree.leaves(theirs), jax.tree.structure(mine)
        same_shapes = [x.shape for x in arrays] == [x.shape for x in jax.tree.leaves(mine)]
        if (
            not same_shapes
            or self.spec.architecture != source.spec.architecture
            or self.spec.sharing != source.spec.sharing
        ):
            names = [field.name for field in fields(self.spec)]
            differ = [n for n in names if getattr(self.spec, n) != getattr(source.spec, n)]
            raise RunError(
                "the stored policy does not fit this run's networks; they differ in "
                + ", ".join(differ).replace("team", "the task's spaces")
            )
        weights, scaling, image_scaling = jax.tree.unflatten(structure, arrays)
        return replace(self, weights=weights, scaling=scaling, image_scaling=image_scaling)

    def for_agent(self, index: int) -> Self:
        """One agent's policy, which holds nothing of its teammates'."""
        own_set = self.spec.sharing.set_of_agent[index]
        return jax.tree.map(np.asarray, self).alone(np.int32(index), own_set)

    def alone(self, index: Array, own_set: Array) -> Self:
        """As `for_agent`, where the agent and its parameter set may be traced."""
        weights = jax.tree.map(lambda leaf: leaf[own_set][None], self.weights)
        alone = Sharing((0,))
        weights = replace(
            weights,
            network=replace(weights.network, sharing=alone),
            listener=weights.listener and replace(weights.listener, sharing=alone),
        )
        scaling, image_scaling = jax.tree.map(
            lambda leaf: leaf[index][None], (self.scaling, self.image_scaling)
        )
        seats = index[None]
        return replace(
            self, weights=weights, scaling=scaling, image_scaling=image_scaling, seats=seats
        )

    def _rows(self, table: np.ndarray) -> Array:
        return table if self.seats is None else jnp.asarray(table)[self.seats]

    def sent(self, messages: Array) -> Array:
        """Of the team's [time, env, agent, bit] messages, those of this policy's own agents."""
        return messages if self.seats is None else jnp.take(messages, self.seats, axis=2)

    def with_own_fingerprint(self, timestep: TimeStep) -> TimeStep:
        if not self.spec.fingerprint:
            return timestep
        now = jnp.stack([self.epsilon, self.progress])
        return timestep._replace(fingerprint=jnp.broadcast_to(now, (*timestep.ended.shape, 2)))

    def observed(self, timestep: TimeStep) -> Array:
        """The observation vectors as networks take them."""
        vector = timestep.observation.vector.astype(jnp.float32)
        return vector if self.scaling is None else self.scaling(vector)

    def identities(self) -> Array | None:
        eye = np.eye(self.spec.team.n_agents, dtype=np.float32)
        return self._rows(eye) if self.spec.agent_id else None

    def signal(self, timestep: TimeStep) -> Array | None:
        size = self.spec.signal_size
        return jax.nn.one_hot(timestep.signal, size, dtype=jnp.float32) if size else None

    def action_features(self, actions: Array) -> Array:
        """[time, env, agent, feature]: choices one-hot, and a Box's numbers clipped."""
        team, numbers = self.spec.team, None
        if self.spec.continuous:
            return jnp.clip(actions, -1, 1)
        if team.has_boxes:
            numbers = jnp.clip(actions[..., team.n_choices :], -1, 1)
            actions = actions[..., : team.n_choices].astype(jnp.int32)
        chosen = jax.nn.one_hot(actions, team.action_slots.shape[-1], dtype=jnp.float32)
        return join(jax.lax.collapse(chosen, 3), numbers)

    def inputs(self, timestep: TimeStep) -> Inputs:
        """What each agent adds to its history in each slot of a [time, env] time step."""
        last_actions = timestep.last_actions
        last_actions = None if last_actions is None else self.action_features(last_actions)
        public = (self.signal(timestep), timestep.last_messages, timestep.fingerprint)
        for_all = [part[:, :, None].astype(jnp.float32) for part in public if part is not None]
        waiting = its_turn = None
        if self.spec.team.turn_based:  # or waiting could not be told from choosing action 0
            alive, its_turn = timestep.observation.alive, np.ones(1, np.float32)
            if alive is not None:
                waiting, its_turn = ~alive, alive[..., None].astype(jnp.float32)
        own = join(self.observed(timestep), self.identities(), last_actions, its_turn, *for_all)
        image, slots = timestep.observation.image, own.shape[:3]
        image_scaling = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, (*slots, leaf.shape[-1])),
            self.image_scaling,
        )
        return Inputs(own, None, image, image_scaling, waiting, observed=self.spec.team.vector_size)

    def legal(self, timestep: TimeStep) -> Array | None:
        """[action, time, env, agent, ...] booleans, or None if all is allowed.

        A dead agent's only action is 0, so its log-probability is 0.
        """
        slots, (_, mask, alive, *_) = self.spec.team.action_slots, timestep.observation
        if self.spec.continuous:
            return None
        if mask is None or not self.spec.masks:
            if alive is None and slots.all():
                return None
            mask = self._rows(slots)[None, None]
        elif not slots.all():
            mask = mask & self._rows(slots)
        if alive is not None:
            living = alive.reshape(alive.shape + (1,) * (slots.ndim - 1))
            mask = jnp.where(living, mask, np.arange(slots.shape[-1]) == 0)
        return jnp.moveaxis(mask, -1, 0)

    def message_distribution(self, outputs: Array) -> Factored:
        logits = outputs[..., : self.spec.message_bits]
        return Factored(Categorical.softmax(jnp.stack([-logits, logits]), None))

    def action_distribution(
        self, outputs: Array, messages: Array | None, legal: Array | None
    ) -> Distribution:
        """`messages` is [time, env, agent, bit], from the whole team."""
        policy_spec, weights = self.spec, self.weights
        if weights.listener is not None:
            assert messages is not None
            features = jnp.tanh(outputs[..., policy_spec.message_bits :])
            heard = Inputs(features, 2.0 * jax.lax.collapse(messages, 2) - 1)
            no_memory = weights.listener.empty_memory(outputs.shape[1])
            outputs = weights.listener(heard, no_memory, np.zeros(outputs.shape[:2], bool))[0]
        if policy_spec.continuous:
            return self._box_distribution(outputs)
        slots = policy_spec.team.action_slots[0]
        logits = outputs[..., : slots.size].reshape(*outputs.shape[:3], *slots.shape)
        form = Categorical.greedy if policy_spec.kind == "epsilon_greedy" else Categorical.softmax
        choices = form(jnp.moveaxis(logits, -1, 0), legal)
        if policy_spec.kind not in ("softmax", "soft"):
            return choices.explore(self.epsilon, legal)
        if policy_spec.team.has_boxes:
            boxes = self._box_distribution(outputs[..., slots.size :])
            assert isinstance(boxes, Gaussian)  # the learners that squash refuse mixed actions
            return Mixed(Factored(choices), boxes)
        return Factored(choices) if policy_spec.action_shape else choices

    def _box_distribution(self, outputs: Array) -> Gaussian | Squashed:
        weights, real = self.weights, self._rows(self.spec.team.box_slots)
        if self.spec.kind == "soft":
            mean, spread = jnp.split(outputs, 2, axis=-1)
            return Squashed.of(mean, spread, real)
        if self.spec.kind == "deterministic":
            log_std = jnp.log(jnp.maximum(self.epsilon, LEAST_NOISE))
            return Gaussian(jnp.tanh(outputs), log_std, real)
        log_std = jnp.asarray(weights.log_std)[np.array(weights.network.sharing.set_of_agent)]
        return Gaussian(outputs, log_std, real)

    def outputs(self, rollout: Trajectory) -> Array:
        """The network's [time + 1, env, agent, output] in every slot: logits, means or values."""
        timesteps = rollout.timesteps
        return self.weights.network(self.inputs(timesteps), rollout.memory, timesteps.ended)[0]

    def distribution(self, rollout: Trajectory) -> Distribution:
        """What these weights would choose from in each slot of the rollout that was played."""
        played = rollout._replace(timesteps=jax.tree.map(lambda x: x[:-1], rollout.timesteps))
        legal = self.legal(played.timesteps)
        return self.action_distribution(self.outputs(played), rollout.messages, legal)

    def for_play(self, greedy: bool) -> Self:
        """The policy without its exploration, unless that is all that sampling could draw from."""
        kind = self.spec.kind
        by_epsilon = kind == "epsilon_greedy" or (
            kind == "deterministic" and not self.spec.continuous
        )
        # The largest value is also the softmax's mode, even where epsilon is 1.
        if kind == "bounded_softmax" or (by_epsilon and greedy):
            return replace(self, spec=replace(self.spec, kind="softmax"))
        return self

    def choose(
        self,
        timestep: TimeStep,
        memory: Array,
        noise: Array,
        message_noise: Array,
        greedy: Array = False,
    ) -> Choice:
        """The whole team's choice in one slot of a batch of environments."""

        def draw(choices: Distribution, noise: Array) -> Array:
            sampled = choices.sample(noise[None])
            return sampled if greedy is False else jnp.where(greedy, choices.mode(), sampled)

        timestep = jax.tree.map(lambda leaf: leaf[None], timestep)
        outputs, memories = self.weights.network(self.inputs(timestep), memory, timestep.ended)
        alive, messages, log_probs = timestep.observation.alive, None, 0.0
        if self.spec.message_bits:
            speech = self.message_distribution(outputs)
            messages = draw(speech, message_noise)
            messages = messages if alive is None else messages * alive[..., None]
            log_probs = speech.log_prob(messages)
        distribution = self.action_distribution(outputs, messages, self.legal(timestep))
        actions = draw(distribution, noise)
        if alive is not None and self.spec.team.has_boxes:
            actions = actions * alive[..., None]
        log_probs = log_probs + distribution.log_prob(actions)
        return jax.tree.map(lambda leaf: leaf[0], Choice(actions, messages, log_probs, memories))

    def overshoot(self, actions: Array) -> Array:
        """[..., agent]: the squared distance by which unscaled Box actions pass their bounds."""
        centre, radius, low, high = map(self._rows, self.spec.action_ranges)
        scale = jnp.where(radius > 0, radius, 1)
        beyond = actions - jnp.clip(actions, (low - centre) / scale, (high - centre) / scale)
        return jnp.square(beyond).sum(-1)

    def off_centre(self, actions: Array) -> Array:
        """[..., agent]: the squared size of unscaled Box actions, in their bounded dimensions."""
        _, _, low, high = map(self._rows, self.spec.action_ranges)
        bounded = jnp.maximum(abs(low), abs(high)) < NO_BOUND
        return jnp.where(bounded, jnp.square(actions), 0).sum(-1)

    def to_environment(self, actions: Array) -> Array:
        """Box actions scaled and clipped to their bounds; others as they are."""
        if not self.spec.team.has_boxes:
            return actions
        centre, radius, low, high = map(self._rows, self.spec.action_ranges)
        return jnp.clip(centre + radius * actions, low, high)
