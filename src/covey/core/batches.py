"""One agent's observations, masks and actions for many rows at once, in NumPy.

These are `observations` and `encoding` with a leading axis, for scripts and logs.
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np

from covey.core.encoding import action_shape
from covey.core.observations import agent_observation, decode_observation, encode_observation
from covey.core.spaces import Box, PlainSpace, choices, flat_size, leaves, one_hot_size
from covey.core.spec import TeamSpec
from covey.core.trajectories import Observation


def limits(space: PlainSpace) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest value of each number that the environment writes."""
    if isinstance(space, Box):
        return space.bounds()
    starts, sizes = np.array([(choice.start, choice.n) for choice in choices(space)]).T
    return starts, starts + sizes - 1


def outside(space: PlainSpace, values: np.ndarray) -> np.ndarray:
    """Which of [row, number] are not in the space. A Box's bounds may be passed by rounding."""
    low, high = limits(space)
    if isinstance(space, Box):
        low, high = low - 1e-6 * np.abs(low), high + 1e-6 * np.abs(high)
    inside = np.isfinite(values) & (values >= low) & (values <= high)
    return ~(inside if "float" in space.dtype else inside & (values == np.floor(values)))


def encode_actions(spec: TeamSpec, index: int, parts: Sequence[np.ndarray]) -> np.ndarray:
    """The padded actions, from [row, number] for each plain space, in the environment's terms."""
    actions = np.zeros((len(parts[0]), *action_shape(spec)[1:]), spec.action_dtype)
    columns = actions[:, None] if actions.ndim == 1 else actions
    for (leaf, place), values in zip(spec.action_parts[index], parts, strict=True):
        low, high = limits(leaf)
        columns[:, place] = values.clip(low, high) if isinstance(leaf, Box) else values - low
    return actions


def decode_actions(spec: TeamSpec, index: int, actions: np.ndarray) -> Iterator[np.ndarray]:
    """The inverse of `encode_actions`."""
    for leaf, place in spec.action_parts[index]:
        own = (actions[:, None] if actions.ndim == 1 else actions)[:, place]
        own = own if "float" in leaf.dtype else np.rint(own).astype(np.int64)
        yield own if isinstance(leaf, Box) else own + limits(leaf)[0]


def decode_masks(spec: TeamSpec, index: int, masks: np.ndarray) -> np.ndarray:
    """[row, action]: the masks without their padding, in PettingZoo's int8."""
    size = one_hot_size(spec.agents[index].action_space)
    return masks[:, spec.action_slots[index]][:, :size].astype(np.int8)


def decode_observations(
    spec: TeamSpec, index: int, seen: Observation, rows: np.ndarray
) -> Sequence[Any] | np.ndarray:
    """What the environment gave the agent in each of the batch's `rows`."""
    space = spec.agents[index].observation_space
    if isinstance(space, Box) and space.shape and not space.image_shape:
        values = seen.vector[rows, index, : space.size]
        values = values + np.array(space.origin) if space.origin else values
        return values.reshape(len(rows), *space.shape).astype(space.dtype)
    return [agent_observation(spec, index, seen, row) for row in rows.tolist()]


def decode_parts(
    spec: TeamSpec, index: int, vector: np.ndarray, image: np.ndarray | None
) -> list[np.ndarray]:
    """[row, number] for each plain space in the observation, in the environment's terms."""
    agent, parts, used = spec.agents[index], [], 0
    if agent.images:
        assert image is not None
        whole = [decode_observation(spec, index, *row) for row in zip(vector, image, strict=True)]
        return [
            np.reshape([reduce(getitem, path, each) for each in whole], (-1, flat_size(leaf)))
            for path, leaf in leaves(agent.observation_space)
        ]
    for _, leaf in leaves(agent.observation_space):
        if isinstance(leaf, Box):
            own = vector[:, used : (used := used + leaf.size)]
            parts.append(own + np.array(leaf.origin) if leaf.origin else own)
        else:
            hot = [vector[:, used : (used := used + choice.n)] for choice in choices(leaf)]
            parts.append(np.stack([each.argmax(1) for each in hot], 1) + limits(leaf)[0])
    return parts


def encode_parts(
    spec: TeamSpec, index: int, parts: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The inverse of `decode_parts`: the padded vectors, and the images if the agent has any."""
    agent, rows, used = spec.agents[index], len(parts[0]), 0
    places = list(zip(leaves(agent.observation_space), parts, strict=True))
    vector = np.zeros((rows, spec.vector_size), np.float32)
    if agent.images:
        assert spec.image_shape is not None
        image = np.zeros((rows, *spec.image_shape), spec.image_dtype)
        for row in range(rows):
            whole: dict[Any, Any] = {}
            for (path, leaf), values in places:
                *outer, key = (None, *path)
                home = reduce(lambda nest, name: nest.setdefault(name, {}), outer, whole)
                home[key] = values[row].reshape(getattr(leaf, "shape", ()))
            vector[row], image[row] = encode_observation(spec, index, whole[None])
        return vector, image
    for (_, leaf), values in places:
        if isinstance(leaf, Box):
            own = values - np.array(leaf.origin) if leaf.origin else values
            vector[:, used : (used := used + leaf.size)] = own
            continue
        for choice, chosen in zip(choices(leaf), values.T, strict=True):
            vector[np.arange(rows), used + chosen.astype(int) - choice.start] = 1
            used += choice.n
    return vector, None
