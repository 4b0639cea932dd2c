"""Write what one environment returns into its row of the pool's arrays."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from covey.core.encoding import MASK_KEY, encode_mask
from covey.core.errors import TaskError
from covey.core.observations import direct_view, encode_observation
from covey.core.spaces import Composite, Discrete
from covey.envs.adapters.base import Adapter
from covey.envs.vector.config import VectorConfig
from covey.envs.vector.info import write_report

BROKEN_STATE = "has a state() that fails"


def fields(buffer: np.ndarray, index: int) -> dict[str, np.ndarray]:
    """Writable views of one row, including its single numbers."""
    return {name: buffer[name][index, ...] for name in buffer.dtype.names or ()}


class BufferWriter:
    def __init__(self, config: VectorConfig, adapter: Adapter, row: dict[str, np.ndarray]) -> None:
        self.config, self.spec, self.adapter, self.row = config, config.spec, adapter, row
        self.index_of = {agent: index for index, agent in enumerate(adapter.agents)}
        self.masked = [True] * self.spec.n_agents  # whose row may still hold an earlier mask
        self.direct = [direct_view(self.spec, index, row) for index in range(self.spec.n_agents)]

    def observations(
        self, observations: Mapping[Any, Any], info: Any, alive: Collection[Any], ended: bool
    ) -> None:
        row, has_masks = self.row, self.config.has_masks
        masks = self.adapter.masks() if has_masks else None
        acting = self.adapter.acting(alive)
        for agent, index in self.index_of.items():
            if agent not in acting and (agent not in alive or agent not in observations):
                self._clear(index)
                continue
            if agent not in observations:
                if ended:
                    continue  # the one before is the best there is to bootstrap from
                raise TaskError(f"agent {agent!r} is alive, but has no observation")
            value, view = observations[agent], self.direct[index]
            try:
                if (
                    view is not None
                    and type(value) is np.ndarray
                    and value.shape == view.shape
                    and (value.dtype == view.dtype or view.dtype.kind == "f")
                ):
                    view[...] = value
                else:
                    self._encode(index, value)
                if has_masks:
                    mask = None
                    if agent in acting:
                        mask = masks.get(agent) if masks else self._find_mask(agent, value, info)
                    if mask is not None or self.masked[index]:
                        self._mask(index, mask, ended)
            except ValueError as error:
                raise TaskError(f"agent {agent!r}: {error}") from None
        if self.config.has_alive:
            row["alive"][:] = [agent in acting for agent in self.index_of]
        if self.spec.state_size:
            self._state(ended)

    def _clear(self, index: int) -> None:
        self.row["vector"][index] = 0
        if "image" in self.row:
            self.row["image"][index] = 0
        if self.config.has_masks:
            self.row["action_mask"][index] = self.spec.action_slots[index]

    def _encode(self, index: int, value: Any) -> None:
        # PettingZoo's own tutorial declares the space of "observation" alone.
        plain = not isinstance(self.spec.agents[index].observation_space, Composite)
        if plain and isinstance(value, dict) and value.keys() == {"observation", MASK_KEY}:
            value = value["observation"]
        self.row["vector"][index], image = encode_observation(self.spec, index, value)
        if image is not None:
            self.row["image"][index] = image

    def _find_mask(self, agent: Any, observation: Any, info: Any) -> Any:
        if isinstance(observation, dict) and MASK_KEY in observation:
            return observation[MASK_KEY]
        if not info:
            return None
        if isinstance(info, dict) and MASK_KEY in info:
            return self.adapter.by_agent(info[MASK_KEY], "action masks").get(agent)
        own = (info if type(info) is dict else self.adapter.by_agent(info, "infos")).get(agent)
        return own.get(MASK_KEY) if isinstance(own, dict) else None

    def _mask(self, index: int, mask: Any, ended: bool) -> None:
        space, masks = self.spec.agents[index].action_space, self.row["action_mask"]
        self.masked[index] = mask is not None
        size = space.n if isinstance(space, Discrete) and masks.ndim == 2 else None
        if type(mask) is np.ndarray and mask.shape == (size,):
            masks[index, :size] = mask
        else:
            masks[index] = encode_mask(self.spec, index, mask)
        if ended and not masks[index].any(axis=-1).all():  # nobody acts on a last observation
            masks[index] = self.spec.action_slots[index]

    def _state(self, ended: bool) -> None:
        try:
            state = flat_state(self.adapter.state())
            if state.size != self.spec.state_size:
                raise ValueError(f"it has {state.size} numbers, not {self.spec.state_size}")
        except Exception as error:
            # Many environments build the state from `agents`, which is empty by now.
            if ended and not getattr(self.adapter.env, "agents", True):
                return
            raise TaskError(f"it {broken_state(error)}") from None
        self.row["state"][:] = state

    def rewards(self, rewards: Any) -> None:
        row = self.row["rewards"]
        if isinstance(rewards, (dict, Mapping)):
            if "__all__" in rewards and len(rewards) == 1:
                rewards = self._shared(rewards["__all__"])
        elif not isinstance(rewards, (list, tuple)) and np.ndim(rewards) == 0:
            rewards = self._shared(rewards)
        row.fill(0)
        for agent, reward in self.adapter.by_agent(rewards, "rewards").items():
            if agent in self.index_of:
                number = reward if isinstance(reward, float) else _reward(reward, agent)
                row[self.index_of[agent]] = number
            elif agent != "__all__":
                raise TaskError(f"there is a reward for {agent!r}, which is not one of the agents")

    def _shared(self, reward: Any) -> dict[Any, float]:
        """One reward for the team, split so that the team's return is the same."""
        shares = self.spec.n_agents if self.spec.team_reward == "sum" else 1
        return dict.fromkeys(self.index_of, _reward(reward, "the team") / shares)

    def info(self, info: Any) -> None:
        if self.config.reports_all_info:
            self.row["report"][...] = write_report(info, self.index_of.keys(), self._reports)
        if type(info) is dict and all(type(own) is dict and not own for own in info.values()):
            self.row["info"].fill(math.nan)
            return
        for column, key in enumerate(self.config.info_keys):
            values = self._reports(info, key)
            if key == "won" and not values:
                values = self._reports(info, "battle_won")
            try:
                numbers = [float(np.mean(value)) for value in values]
            except TypeError, ValueError:
                if key in self.config.log_info:
                    raise TaskError(f"info[{key!r}] is not a number: {values!r:.60}") from None
                numbers = []  # a `won` that was not asked for may mean something else
            self.row["info"][column] = sum(numbers) / len(numbers) if numbers else math.nan

    def _reports(self, info: Any, key: str) -> list[Any]:
        if isinstance(info, Mapping) and key in info:
            values = info[key].values() if isinstance(info[key], Mapping) else [info[key]]
        else:
            each = info.values() if isinstance(info, Mapping) else info
            infos = each if isinstance(each, Collection) else ()
            values = [own.get(key) for own in infos if isinstance(own, dict | Mapping)]
        return [value for value in values if value is not None]


def broken_state(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{BROKEN_STATE} ({type(error).__name__}: {first_line})"


def _reward(value: Any, owner: Any) -> float:
    if isinstance(value, int | np.number):
        return float(value)
    array = np.asarray(value)
    if array.size != 1 or array.dtype.kind not in "biuf":
        raise TaskError(f"the reward of {owner!r} must be one number, but is {value!r:.60}")
    return float(array.item())


def flat_state(state: Any) -> np.ndarray:
    """The numbers of a state, which may be nested in dicts, lists and tuples."""
    if isinstance(state, Mapping):
        state = [state[key] for key in sorted(state, key=str)]
    if isinstance(state, list | tuple) and not all(map(np.isscalar, state)):
        return np.concatenate([flat_state(part) for part in state])
    return np.asarray(state, np.float32).ravel()
