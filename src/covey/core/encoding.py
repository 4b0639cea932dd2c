"""Between what an environment writes for one agent and the team's arrays: actions, masks, keys."""

from collections.abc import Iterator, Mapping
from functools import reduce
from itertools import batched
from operator import getitem
from typing import Any

import numpy as np

from covey.core.spaces import (
    Box,
    Composite,
    Discrete,
    MultiDiscrete,
    PlainSpace,
    Space,
    assemble,
    choices,
    flat_size,
    leaves,
    one_hot_size,
)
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
    return isinstance(mask, Mapping) or (several and not all(map(np.isscalar, mask)))


def _flat_mask(mask: Any, xp: Any) -> Array:
    if _is_nested(mask):
        return xp.concatenate([_flat_mask(part, xp) for part in mask])
    return xp.asarray(mask).ravel()


def _is_multi_binary(space: Space) -> bool:
    if not isinstance(space, MultiDiscrete):
        return False
    return set(space.parts) == {Discrete(2)} and space.dtype == "int8"


def _legal(space: Space, mask: Any, xp: Any) -> Array:
    """A flag for each action of each choice. A part with no mask allows them all."""
    size = one_hot_size(space)
    if mask is None:
        return np.ones(size, bool)
    if isinstance(space, Composite) and _is_nested(mask):
        masks = dict(mask) if isinstance(mask, Mapping) else dict(enumerate(mask))
        parts = [_legal(part, masks.pop(key, None), xp) for key, part in space.items()]
        for key in masks:
            raise ValueError(f"the action mask has a part {key!r}, which the action does not")
        return xp.concatenate(parts)
    if not size:
        raise ValueError("continuous actions cannot be masked")
    if isinstance(mask, Mapping):
        raise ValueError("the action mask is a dict, but the action is not")
    flat = _flat_mask(mask, xp)
    if flat.size == size:
        return flat != 0
    if flat.size != len(choices(space)) or not _is_multi_binary(space):
        raise ValueError(f"the action mask has {flat.size} entries, but there are {size} actions")
    return xp.stack([flat != 1, flat != 0], axis=-1).ravel()  # 0 and 1 fix a bit; 2 frees it


def encode_mask(spec: TeamSpec, index: int, mask: Any, xp: Any = np) -> Array:
    """Agent `index`'s padded action mask, from a flat one or one that `space.sample` takes."""
    space, slots = spec.agents[index].action_space, spec.action_slots[index]
    if mask is None:
        return slots
    flat = _legal(space, mask, xp)
    # Real slots come first in reading order, and the slots of padded parts stay open.
    place = np.minimum(np.cumsum(slots) - 1, len(flat)).reshape(slots.shape)
    legal = xp.append(flat, True)[place] & slots
    if _is_nested(mask) and len(choices(space)) > 1:
        # In Gymnasium's form, a part with no choice takes its start.
        idle = ~legal.any(-1, keepdims=True) & flat.any()
        legal = legal | (idle & (np.arange(slots.shape[-1]) == 0))
    return legal


def decode_mask(spec: TeamSpec, index: int, mask: Array) -> np.ndarray:
    """Agent `index`'s mask without its padding, flat, in PettingZoo's int8."""
    size = one_hot_size(spec.agents[index].action_space)
    return np.asarray(mask)[spec.action_slots[index]][:size].astype(np.int8)


def gymnasium_mask(spec: TeamSpec, index: int, mask: Array) -> Any:
    """As `decode_mask`, but as `space.sample` takes it: nested as the space is."""
    space = spec.agents[index].action_space
    ends = np.cumsum([choice.n for choice in choices(space)], dtype=int)
    of_choices = iter(np.split(decode_mask(spec, index, mask), ends))

    def of_part(leaf: PlainSpace) -> Any:
        nested: Any = [next(of_choices) for _ in choices(leaf)]
        for length in reversed(leaf.shape) if isinstance(leaf, MultiDiscrete) else ():
            nested = list(batched(nested, length, strict=True))
        return nested[0] if nested else None

    return assemble(space, (of_part(leaf) for _, leaf in leaves(space)))


def action_shape(spec: TeamSpec) -> tuple[int, ...]:
    """The shape of the team's joint action."""
    width = spec.n_choices + spec.box_slots.shape[1]
    return (spec.n_agents,) if spec.action_kind == "discrete" else (spec.n_agents, width)


def decode_part(space: PlainSpace, own: Array, xp: Any) -> Any:
    """One plain part of an action, from its numbers in the agent's row."""
    if isinstance(space, Box):
        if xp is np:  # in 64 bits, since the nearest float32 to a bound may lie beyond it
            own = np.minimum(np.maximum(own.astype(float), space.low), space.high)
        own = own.reshape(space.shape)
        return xp.asarray(own if "float" in space.dtype else xp.rint(own)).astype(space.dtype)
    if isinstance(space, Discrete):
        return (int(own[0]) if xp is np else own[0].astype("int32")) + space.start
    starts = np.array([part.start for part in space.parts])
    own = (own.astype("int32") + starts).reshape(space.shape)
    return own.astype(space.dtype) if xp is np else own


def decode_action(spec: TeamSpec, index: int, action: Array, xp: Any = np) -> Any:
    """Agent `index`'s action as its environment expects it. With NumPy, it is in the space."""
    row = xp.asarray(action).reshape(-1)
    parts = (decode_part(leaf, row[place], xp) for leaf, place in spec.action_parts[index])
    return assemble(spec.agents[index].action_space, parts)


def _numbers(space: Space, action: Any) -> Iterator[np.ndarray]:
    """Those of each plain part, with choices counted from 0."""
    for path, leaf in leaves(space):
        name = "the action" + "".join(f"[{key!r}]" for key in path)
        try:
            own = reduce(getitem, path, action)
        except LookupError, TypeError:
            raise ValueError(f"{name} is missing from {action!r}") from None
        flat, size = np.asarray(own).ravel(), flat_size(leaf)
        if flat.size != size or flat.dtype.kind not in "biuf" or not np.isfinite(flat).all():
            raise ValueError(f"{name} {own!r} is not {size} finite number(s)")
        if not isinstance(leaf, Box):
            flat = flat - [choice.start for choice in choices(leaf)]
            if any(at not in range(each.n) for at, each in zip(flat, choices(leaf), strict=True)):
                raise ValueError(f"{name} {own!r} is outside its space")
        yield flat


def encode_action(spec: TeamSpec, index: int, action: Any) -> np.ndarray:
    """The inverse of `decode_action`, with Boxes clipped. It raises ValueError for any other."""
    row = np.zeros(action_shape(spec)[1:], spec.action_dtype)
    given = _numbers(spec.agents[index].action_space, action)
    for (leaf, place), own in zip(spec.action_parts[index], given, strict=True):
        row.reshape(-1)[place] = own.clip(*leaf.bounds()) if isinstance(leaf, Box) else own
    return row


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
