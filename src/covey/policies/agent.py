"""One trained agent, which acts alone on what its environment gives it."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import jax
import numpy as np

from covey.core.encoding import decode_action, encode_mask, undeclared_parts
from covey.core.errors import TaskError, unknown
from covey.core.observations import encode_observation
from covey.core.spaces import Composite, Space, choices
from covey.policies import single
from covey.policies.policy import Policy
from covey.policies.scripted import mask_of
from covey.policies.seeds import private_generator, shared_signal

Messages = Mapping[Any, Any] | Sequence[Any]


@lru_cache(maxsize=64)
def _compiled(function: Callable, structure: Any, greedy: bool) -> Callable:
    """Takes the policy as bare arrays: quick to pass, and one compilation serves a whole team."""
    return jax.jit(lambda arrays, *rest: function(structure.unflatten(arrays), greedy, *rest))


class Agent:
    """It holds its own network and memory, and nothing of its teammates'."""

    def __init__(self, team_policy: Policy, index: int, greedy: bool) -> None:
        self.index, self.greedy = index, greedy
        self.policy = team_policy.for_play(greedy).for_agent(index)
        self.policy_spec = self.policy.spec
        self.name = self.policy_spec.team.names[index]
        arrays, structure = jax.tree.flatten(self.policy)
        arrays = jax.device_put(arrays)
        self._act = partial(_compiled(single.act, structure, greedy), arrays)
        self._send = partial(_compiled(single.send, structure, greedy), arrays)
        self._seed: int | None = None
        self._step, self._generator = 0, private_generator(None, self.name)
        self.reset()

    @property
    def action_space(self) -> Space:
        return self.policy_spec.team.agents[self.index].action_space

    def seated(self, name: str) -> Self:
        """A copy with its own memory, whose private draws are those of the seat `name`."""
        other = copy.copy(self)
        other.name, other._seed, other._generator = name, None, private_generator(None, name)
        other.reset()
        return other

    def reset(self, seed: int | None = None) -> None:
        """Start an episode. Give teammates the same seed; with none, the last one goes on."""
        policy_spec = self.policy_spec
        if seed is not None:
            self._seed, self._step = int(seed), 0
            self._generator = private_generator(self._seed, self.name)
        self._memory: Any = np.zeros(policy_spec.architecture.memory_size, np.float32)
        self._last_action: Any = policy_spec.no_actions()
        self._last_messages = np.zeros(
            policy_spec.team.n_agents * policy_spec.message_bits, np.int32
        )

    def situation(self, observation: Any, action_mask: Any, signal: int) -> single.Situation:
        policy_spec, spec = self.policy_spec, self.policy_spec.team
        space = spec.agents[self.index].observation_space
        if not policy_spec.continuous:
            action_mask = mask_of(observation, action_mask)
        if strangers := undeclared_parts(space, observation):
            raise TaskError(f"{self.name} was not trained on the observation{strangers[0]}")
        if not isinstance(space, Composite) and isinstance(observation, Mapping):
            observation = observation.get("observation", observation)
        if policy_spec.signal_size and signal not in range(policy_spec.signal_size):
            raise TaskError(
                f"the signal runs from 0 to {policy_spec.signal_size - 1}, not {signal!r}"
            )
        try:
            vector, image = encode_observation(spec, self.index, observation)
            mask = encode_mask(spec, self.index, action_mask)
        except ValueError as error:
            raise TaskError(f"{self.name}: {error}") from None
        if not all(np.isfinite(part).all() for part in (vector, image) if part is not None):
            raise TaskError(f"{self.name}: the observation holds NaN or infinity")
        if action_mask is not None and not mask.any(-1).all():
            raise TaskError(f"{self.name} has no legal action")
        return single.Situation(
            vector,
            image,
            None if policy_spec.continuous else mask,
            self._memory,
            self._last_action if policy_spec.last_action else None,
            self._last_messages if policy_spec.remembers_messages else None,
            np.int32(signal) if policy_spec.signal_size else None,
        )

    def _signal(self, step: int) -> int:
        if not self.policy_spec.signal_size:
            return 0
        if self._seed is None:
            raise TaskError(
                f"{self.name} reads a shared signal: call reset(seed) first, with the same "
                "seed for every agent"
            )
        return shared_signal(self._seed, step, self.policy_spec.signal_size)

    def _heard(self, messages: Messages | None) -> np.ndarray | None:
        names, bits = self.policy_spec.team.names, self.policy_spec.message_bits
        if not bits:
            if messages is not None:
                raise TaskError(f"{self.name} was trained without messages, so it takes none")
            return None
        if isinstance(messages, Mapping):
            messages = {str(sender): message for sender, message in messages.items()}
            for stranger in messages.keys() - set(names):
                raise unknown("sender", stranger, names)
            messages = [messages.get(name, np.zeros(bits)) for name in names]
        shapes = [] if messages is None else [np.shape(message) for message in messages]
        if shapes != [(bits,)] * len(names) or not np.isin(np.asarray(messages), (0, 1)).all():
            raise TaskError(
                f"{self.name} needs `messages`: what send() gave for each of {', '.join(names)}, "
                f"by name or in that order, {bits} bit(s) each"
            )
        return np.asarray(messages, np.int32)

    def send(self, observation: Any) -> np.ndarray:
        """This step's message, as bits. Send before `act`; it leaves the memory alone."""
        noise = self._generator.random(self.policy_spec.message_bits, np.float32)
        return np.array(self._speak(observation, noise)[0])

    def _speak(self, observation: Any, noise: np.ndarray) -> Any:
        if not self.policy_spec.message_bits:
            raise TaskError(f"{self.name} was trained without messages (coordination=message)")
        return self._send(self.situation(observation, None, 0), noise)

    def act(
        self,
        observation: Any,
        action_mask: Any = None,
        messages: Messages | None = None,
        step: int | None = None,
    ) -> Any:
        """Choose an action and remember the step.

        `step` numbers the shared signal. By default it counts this agent's calls since it was
        seeded, so an agent that sits steps out must be told. Agents missing from a dict of
        `messages` count as dead, and so as sending zeros.
        """
        step = self._step if step is None else int(step)
        situation = self.situation(observation, action_mask, self._signal(step))
        heard, generator = self._heard(messages), self._generator
        draw = generator.standard_normal if self.policy_spec.team.has_boxes else generator.random
        decision = self._act(situation, heard, draw(self.policy_spec.action_shape, np.float32))
        self._step, self._memory, self._last_action = step + 1, decision.memory, decision.action
        if heard is not None:
            self._last_messages = heard.ravel()
        return decode_action(
            self.policy_spec.team, self.index, np.array(decision.environment_action)
        )

    def message_probabilities(self, observation: Any) -> np.ndarray:
        """Each bit's chance of being 1, at the present memory."""
        noise = np.zeros(self.policy_spec.message_bits, np.float32)
        message, chances = self._speak(observation, noise)
        return np.asarray(message if self.greedy else chances, float)

    def action_probabilities(
        self,
        observation: Any,
        action_mask: Any = None,
        messages: Messages | None = None,
        signal: int = 0,
    ) -> np.ndarray:
        """Padded [action] or [choice, action] probabilities, without advancing the memory."""
        if not choices(self.action_space):
            raise TaskError(f"{self.name}'s actions are continuous, so they have no probabilities")
        situation = self.situation(observation, action_mask, signal)
        noise = np.zeros(self.policy_spec.action_shape, np.float32)
        decision = self._act(situation, self._heard(messages), noise)
        probabilities = np.asarray(decision.parameters, float)
        if self.greedy:
            chosen = np.ravel(decision.action)[: self.policy_spec.team.n_choices].astype(int)
            return np.eye(probabilities.shape[-1])[chosen].reshape(probabilities.shape)
        return probabilities / probabilities.sum(-1, keepdims=True)
