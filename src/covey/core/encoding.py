"""Between what an environment writes for one agent and the team's arrays: actions, masks, keys."""

from collections.abc import Mapping
from itertools import batched
from typing import Any

import numpy as np

from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete, Space, choices, one_hot_size
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array

MASK_KEY = "action_mask"


def storable_key(key: Any) -> Any:
    """An environment's key for an agent as `AgentSpec.key` holds it; None if its text must do."""
    if isinstance(key, int | np.integer) and str(key) == str(int(key)):
        return int(key)
    plain = type(key) is tuple and all(type(part) in (int, str) for part in key)
    return key if plain else None


def own_key(agent: AgentSpec) -> Any:
    return agent.name if agent.key is None else agent.key


def _is_nested(mask: Any) -> bool:
    several = isinstance(mask, tuple | list) or getattr(mask, "dtype", None) == np.dtype(object)
    return several and not all(map(np.isscalar, mask))


def _flat_mask(mask: Any, xp: Any) -> Array:
    if _is_nested(mask):
        return xp.concatenate([_flat_mask(part, xp) for part in mask])
    return xp.asarray(mask).ravel()


def _is_multi_binary(space: Discrete | MultiDiscrete) -> bool:
    bits = isinstance(space, MultiDiscrete) and set(space.parts) == {Discrete(2)}
    return bits and space.dtype == "int8"


def encode_mask(spec: TeamSpec, index: int, mask: Any, xp: Any = np) -> Array:
    """Agent `index`'s padded action mask, from a flat one or one that `space.sample` takes."""
    space, slots = spec.agents[index].action_space, spec.action_slots[index]
    if mask is None:
        return slots
    if isinstance(space, Box):
        raise ValueError("continuous actions cannot be masked")
    flat, size, parts = _flat_mask(mask, xp), one_hot_size(space), len(choices(space))
    if flat.size != size:
        if flat.size != parts or not _is_multi_binary(space):
            raise ValueError(
                f"the action mask has {flat.size} entries, but there are {size} actions"
            )
        flat = xp.stack([flat != 1, flat != 0], axis=-1).ravel()  # 0 and 1 fix a bit; 2 frees it
    # Real slots come first in reading order, and the slots of padded parts stay open.
    place = np.minimum(np.cumsum(slots) - 1, size).reshape(slots.shape)
    legal = xp.append(flat != 0, True)[place] & slots
    if parts > 1 and _is_nested(mask):  # in Gymnasium's form, a part with no choice takes its start
        idle = ~legal.any(-1, keepdims=True) & (flat != 0).any()
        legal = legal | (idle & (np.arange(slots.shape[-1]) == 0))
    return legal


def decode_mask(spec: TeamSpec, index: int, mask: Array) -> np.ndarray:
    """Agent `index`'s mask without its padding, flat, in PettingZoo's int8."""
    space = spec.agents[index].action_space
    assert not isinstance(space, Box)
    size = one_hot_size(space)
    return np.asarray(mask)[spec.action_slots[index]][:size].astype(np.int8)


def gymnasium_mask(spec: TeamSpec, index: int, mask: Array) -> Any:
    """As `decode_mask`, but as `space.sample` takes it: tuples in a MultiDiscrete's shape."""
    space, flat = spec.agents[index].action_space, decode_mask(spec, index, mask)
    if not isinstance(space, MultiDiscrete):
        return flat
    nested: Any = np.split(flat, np.cumsum([part.n for part in space.parts])[:-1])
    for length in reversed(space.shape):
        nested = list(batched(nested, length, strict=True))
    return nested[0]


def action_shape(spec: TeamSpec) -> tuple[int, ...]:
    """The shape of the team's joint action."""
    return spec.action_slots.shape[: 1 if spec.action_kind == "discrete" else 2]


def decode_action(spec: TeamSpec, index: int, action: Array, xp: Any = np) -> Any:
    """Agent `index`'s action as its environment expects it. With NumPy, it is in the space."""
    space = spec.agents[index].action_space
    if isinstance(space, Box):
        own = xp.asarray(action)[: space.size]
        if xp is np:  # in 64 bits, since the nearest float32 to a bound may lie beyond it
            own = np.minimum(np.maximum(own.astype(float), space.low), space.high)
        own = own.reshape(space.shape)
        return xp.asarray(own if "float" in space.dtype else xp.rint(own)).astype(space.dtype)
    if isinstance(space, Discrete):
        return (int(action) if xp is np else action) + space.start
    starts = np.array([part.start for part in space.parts])
    own = (xp.asarray(action)[: len(starts)] + starts).reshape(space.shape)
    return own.astype(space.dtype) if xp is np else own


def encode_action(spec: TeamSpec, index: int, action: Any) -> np.ndarray:
    """The inverse of `decode_action`. Raises ValueError if the action is not in the space."""
    space, width = spec.agents[index].action_space, spec.action_slots.shape[1]
    flat = np.asarray(action).ravel()
    size = space.size if isinstance(space, Box) else len(choices(space))
    if flat.size != size or flat.dtype.kind not in "biuf" or not np.isfinite(flat).all():
        raise ValueError(f"the action {action!r} is not {size} finite number(s)")
    if isinstance(space, Box):
        return np.pad(flat.astype(np.float32), (0, width - size))
    counted = flat - [choice.start for choice in choices(space)]
    if any(at not in range(choice.n) for at, choice in zip(counted, choices(space), strict=True)):
        raise ValueError(f"the action {action!r} is outside its space")
    counted = counted.astype(np.int32)
    return counted[0] if isinstance(space, Discrete) else np.pad(counted, (0, width - size))


def undeclared_parts(space: Space, observation: Any, path: str = "") -> list[str]:
    """The keys in an observation that its space does not have, apart from its action mask."""
    if isinstance(observation, Mapping):
        given = {key: part for key, part in observation.items() if path or key != MASK_KEY}
    elif isinstance(observation, tuple | list) and isinstance(space, Composite):
        given = dict(enumerate(observation))
    else:
        return []
    # PettingZoo's own tutorial declares the space of "observation" alone.
    declared = dict(space.items()) if isinstance(space, Composite) else {"observation": space}
    found = []
    for key, part in given.items():
        place = f"{path}[{key!r}]"
        found += undeclared_parts(declared[key], part, place) if key in declared else [place]
    return found
