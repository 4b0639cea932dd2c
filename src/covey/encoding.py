"""Between one agent's actions and masks as its environment writes them, and the team's arrays."""

from typing import Any

import numpy as np

from covey.spaces import Box, Discrete, choices, one_hot_size
from covey.types import Array, TeamSpec


def encode_mask(spec: TeamSpec, index: int, mask: Any, xp: Any = np) -> Array:
    """Agent `index`'s padded action mask. MultiDiscrete takes one mask a part, or them joined."""
    space, slots = spec.agents[index].action_space, spec.action_slots[index]
    if mask is None:
        return slots
    if isinstance(space, Box):
        raise ValueError("continuous actions cannot be masked")
    nested = isinstance(mask, tuple | list) and len(mask) > 0 and np.ndim(mask[0]) > 0
    flat = xp.concatenate([xp.asarray(p) for p in mask]) if nested else xp.asarray(mask).ravel()
    size = one_hot_size(space)
    if flat.size != size:
        raise ValueError(f"the action mask has {flat.size} entries, but there are {size} actions")
    # Real slots come first in reading order, and the slots of padded parts stay open.
    place = np.minimum(np.cumsum(slots) - 1, size).reshape(slots.shape)
    return xp.append(flat != 0, True)[place] & slots


def decode_mask(spec: TeamSpec, index: int, mask: Array) -> np.ndarray:
    """Agent `index`'s mask without its padding, flat, in PettingZoo's int8."""
    space = spec.agents[index].action_space
    assert not isinstance(space, Box)
    size = one_hot_size(space)
    return np.asarray(mask)[spec.action_slots[index]][:size].astype(np.int8)


def action_shape(spec: TeamSpec) -> tuple[int, ...]:
    """The shape of the team's joint action."""
    return spec.action_slots.shape[: 1 if spec.action_kind == "discrete" else 2]


def decode_action(spec: TeamSpec, index: int, action: Array, xp: Any = np) -> Any:
    """Agent `index`'s action as its environment expects it."""
    space = spec.agents[index].action_space
    if isinstance(space, Box):
        own = xp.asarray(action)[: space.size].reshape(space.shape)
        return (own if "float" in space.dtype else xp.rint(own)).astype(space.dtype)
    if isinstance(space, Discrete):
        return (int(action) if xp is np else action) + space.start
    starts = np.array([part.start for part in space.parts])
    return (xp.asarray(action)[: len(starts)] + starts).reshape(space.shape)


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
