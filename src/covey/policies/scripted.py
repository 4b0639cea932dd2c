"""Teammates that were not trained: the user's own rules, and random play."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.core.encoding import MASK_KEY, action_shape, decode_action, encode_mask
from covey.core.errors import SettingsError, TaskError
from covey.core.spaces import Box, Space, from_gymnasium
from covey.core.spec import AgentSpec, TeamSpec
from covey.policies.seeds import private_generator


def mask_of(observation: Any, action_mask: Any) -> Any:
    """The given mask, or else the one that PettingZoo puts inside the observation."""
    inside = action_mask is None and isinstance(observation, Mapping)
    return observation.get(MASK_KEY) if inside else action_mask


def _takes(function: Callable, name: str) -> bool:
    try:
        return name in inspect.signature(function).parameters
    except ValueError:  # built-ins such as int have no signature
        return False


class ScriptedAgent:
    """Wraps a function of the observation, or an object with `act` and, if it likes, `reset`."""

    def __init__(self, name: str, script: Any) -> None:
        self.name, self.script = name, script
        self._act = getattr(script, "act", script)
        if not callable(self._act):
            raise SettingsError(
                f"{name} must be a loaded agent, a function of the observation, an object with "
                f"an act method or covey.RandomAgent(), not {script!r:.60}"
            )
        self._takes_mask = _takes(self._act, "action_mask")

    def reset(self, seed: int | None = None) -> None:
        if reset := getattr(self.script, "reset", None):
            reset(**({"seed": seed} if _takes(reset, "seed") else {}))

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        if self._takes_mask:
            return self._act(observation, action_mask=mask_of(observation, action_mask))
        return self._act(observation)

    def action_probabilities(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        if not hasattr(self.script, "action_probabilities"):
            raise TaskError(
                f"{self.name} is scripted, so its distribution is unknown; give it a method "
                "action_probabilities(observation, action_mask)"
            )
        action_mask = mask_of(observation, action_mask)
        table = np.array(self.script.action_probabilities(observation, action_mask), float, ndmin=1)
        totals = table.sum(-1, keepdims=True)
        if (table < 0).any() or not np.allclose(totals, 1, atol=1e-4):
            raise TaskError(f"{self.name}'s probabilities must not be negative, and add up to 1")
        return table / totals


class RandomAgent:
    """Plays every legal action equally often. A team or a task supplies a missing space."""

    def __init__(self, action_space: Any = None, name: str = "random") -> None:
        if not isinstance(action_space, Space | None):
            action_space = from_gymnasium(action_space)
        self.action_space, self.name = action_space, name
        self._alone = action_space and TeamSpec((AgentSpec(name, Box((0,)), action_space),))
        self._generator = private_generator(None, name)

    @property
    def _spec(self) -> TeamSpec:
        if self._alone is None:
            raise TaskError(f"{self.name} has no action space: use covey.RandomAgent(space)")
        spec: TeamSpec = self._alone
        return spec

    def reset(self, seed: int | None = None) -> None:
        if seed is not None:
            self._generator = private_generator(seed, self.name)

    def action_probabilities(self, observation: Any, action_mask: Any = None) -> np.ndarray:
        try:
            mask = encode_mask(self._spec, 0, mask_of(observation, action_mask))
        except ValueError as error:
            raise TaskError(f"{self.name}: {error}") from None
        if not mask.any(-1).all():
            raise TaskError(f"{self.name} has no legal action")
        return mask / mask.sum(-1, keepdims=True)

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        spec, generator = self._spec, self._generator
        row = np.zeros(action_shape(spec)).ravel()
        if spec.n_choices:
            legal = self.action_probabilities(observation, action_mask) > 0
            row[: spec.n_choices] = (legal * (1 + generator.random(legal.shape))).argmax(-1)
        for _, box, place in spec.action_boxes():
            (low, high), bounded = box.bounds(), box.bounded
            margin = 0 if "float" in box.dtype else 0.5  # whole numbers are rounded
            even = generator.uniform(
                np.where(bounded, low - margin, 0), np.where(bounded, high + margin, 1)
            )
            row[place] = np.where(bounded, even, generator.standard_normal(len(low)))
        return decode_action(spec, 0, row)
