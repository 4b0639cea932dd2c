"""Between an agent's observation as its environment writes it, and its row of the arrays."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from covey.core.spaces import (
    Box,
    Composite,
    Discrete,
    PlainSpace,
    Space,
    choices,
    compact_bound,
    leaves,
    map_boxes,
)
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Observation

FINEST_CHANGE = 2**17
"""A feature this many times larger than its changes has under 7 bits of them in float32."""


def encode_observation(
    spec: TeamSpec, index: int, observation: Any, xp: Any = np
) -> tuple[Array, Array | None]:
    """The padded vector and image of agent `index`. Pass `xp=jax.numpy` for traced values.

    Raises ValueError if the observation does not fit the agent's space.
    """
    agent = spec.agents[index]
    pieces, images = [], []
    for path, leaf in leaves(agent.observation_space):
        value = _look_up(observation, path, leaf, xp)
        if not isinstance(leaf, Box):
            for choice, chosen in zip(choices(leaf), value.reshape(-1), strict=True):
                if xp is np and chosen.item() - choice.start not in range(choice.n):
                    raise ValueError(f"{_describe(path)} is {chosen}, outside its space")
                pieces.append(xp.arange(choice.start, choice.start + choice.n) == chosen)
        elif leaf.image_shape:
            if xp is np and leaf.dtype == "uint8" != value.dtype and not _fits_bytes(value):
                raise ValueError(f"{_describe(path)} must hold whole numbers from 0 to 255")
            images.append(_as_image(spec, leaf, value, xp))
        elif leaf.origin:
            pieces.append(value.reshape(-1) - np.array(leaf.origin))
        else:
            pieces.append(value.reshape(-1))
    pieces.append(xp.zeros(spec.vector_size - agent.vector_size, np.float32))
    vector = xp.concatenate(pieces).astype(np.float32, copy=False)
    if spec.image_shape is None:
        return vector, None
    spare_channels = spec.image_shape[2] - sum(image.shape[2] for image in images)
    images.append(xp.zeros((*spec.image_shape[:2], spare_channels), spec.image_dtype))
    return vector, xp.concatenate(images, axis=2)


def _fits_bytes(value: np.ndarray) -> bool:
    return bool((value == np.rint(value.clip(0, 255))).all())


def _describe(path: tuple[str | int, ...]) -> str:
    return "the observation" + "".join(f"[{key!r}]" for key in path)


def _look_up(observation: Any, path: tuple[str | int, ...], leaf: PlainSpace, xp: Any) -> Array:
    try:
        for key in path:
            observation = observation[key]
        value = xp.asarray(observation)
    except LookupError, TypeError:
        raise ValueError(f"{_describe(path)} is missing") from None
    if value.dtype.kind not in "biuf":
        raise ValueError(f"{_describe(path)} is not numeric: {observation!r:.60}")
    shape = () if isinstance(leaf, Discrete) else leaf.shape
    if value.shape != shape and not value.size == 1 == np.prod(shape):
        raise ValueError(f"{_describe(path)} has shape {value.shape}, but its space has {shape}")
    return value


def _block_means(array: Array, block: int, xp: Any) -> Array:
    """Along the first axis. The last block may be short."""
    whole = len(array) // block * block
    means = [array[:whole].reshape(-1, block, *array.shape[1:]).sum(1, np.float32) / block]
    if whole < len(array):
        means.append(array[whole:].mean(0, np.float32)[None])
    return xp.concatenate(means)


def _as_image(spec: TeamSpec, leaf: Box, value: Array, xp: Any) -> Array:
    assert spec.image_shape is not None
    image = value[..., None] if value.ndim == 2 else value
    if leaf.axes == "channels_first" and value.ndim == 3:
        image = xp.moveaxis(image, 0, 2)
    if leaf.shrink > 1:
        # NumPy adds quickly only along whole stretches of memory, and frames may come transposed.
        transposed = xp is np and abs(image.strides[0]) < abs(image.strides[1])
        image = _block_means(image.swapaxes(0, 1) if transposed else image, leaf.shrink, xp)
        image = _block_means(image.swapaxes(0, 1).copy(), leaf.shrink, xp)
        image = image if transposed else image.swapaxes(0, 1)
        image = xp.round(image) if spec.image_dtype == "uint8" else image
    image = image.astype(spec.image_dtype, copy=False)
    margins = [(0, spec.image_shape[axis] - image.shape[axis]) for axis in (0, 1)]
    return xp.pad(image, [*margins, (0, 0)]) if margins != [(0, 0)] * 2 else image


def decode_observation(
    spec: TeamSpec, index: int, vector: Array, image: Array | None, xp: Any = np
) -> Any:
    """The inverse of `encode_observation`, for a spec that scales no image down."""
    used_numbers = 0
    channels = (place for owner, _, place in spec.image_channels() if owner == index)

    def take(count: int) -> Array:
        nonlocal used_numbers
        used_numbers += count
        return xp.asarray(vector[used_numbers - count : used_numbers])

    def take_image(leaf: Box, height: int, width: int, _: int) -> Array:
        own = xp.asarray(image)[:height, :width, next(channels)]
        return xp.moveaxis(own, 2, 0) if leaf.axes == "channels_first" else own

    def decode(space: Space) -> Any:
        if isinstance(space, Composite):
            parts: Iterator[Any] = map(decode, space.parts)
            return tuple(parts) if space.keys is None else dict(zip(space.keys, parts, strict=True))
        if isinstance(space, Box):
            value = take_image(space, *space.image_shape) if space.image_shape else take(space.size)
            value = value + np.array(space.origin) if space.origin else value
            return value.reshape(space.shape).astype(space.dtype if xp is np else value.dtype)
        chosen = xp.stack([take(choice.n).argmax() + choice.start for choice in choices(space)])
        if xp is not np:
            return chosen.reshape(() if isinstance(space, Discrete) else space.shape)
        if isinstance(space, Discrete):
            return chosen.item()
        return chosen.reshape(space.shape).astype(space.dtype)

    return decode(spec.agents[index].observation_space)


def agent_observation(
    spec: TeamSpec, index: int, seen: Observation, env: int | None = None, xp: Any = np
) -> Any:
    """What agent `index` sees, as its environment writes it. `env` picks one of a batch."""
    at = index if env is None else (env, index)
    image = None if seen.image is None else seen.image[at]
    return decode_observation(spec, index, seen.vector[at], image, xp)


def _each_box_with_values(
    change: Callable[[Box, np.ndarray], Box],
    space: Space,
    examples: Callable[[], Sequence[Any]],
    wanted: Callable[[Box], Any],
) -> Space:
    """Change each `wanted` Box, given its [example, feature] values."""
    paths = (path for path, leaf in leaves(space) if isinstance(leaf, Box))

    def changed(box: Box) -> Box:
        path = next(paths)
        if not wanted(box):
            return box
        try:
            values = np.array([_look_up(each, path, box, np).ravel() for each in examples()], float)
        except ValueError:  # playing reports it, with the step
            return box
        return change(box, values) if values.size and np.isfinite(values).all() else box

    return map_boxes(changed, space)


def with_origins(space: Space, examples: Callable[[], Sequence[Any]]) -> Space:
    """`space`, with an origin for each feature whose changes would be lost in float32."""

    def placed(box: Box, values: np.ndarray) -> Box:
        spread = np.ptp(values, axis=0)
        too_fine = np.abs(values[0]) > FINEST_CHANGE * np.where(spread > 0, spread, 1)
        return replace(box, origin=compact_bound(np.where(too_fine, values[0], 0)))

    def is_wide(box: Box) -> bool:
        return not box.image_shape and not np.can_cast(box.dtype, np.float32)

    return _each_box_with_values(placed, space, examples, is_wide)


def with_near_origins(space: Space, examples: Callable[[], Sequence[Any]]) -> Space:
    """`space` without the origins that a feature leaves behind, such as a first reading of 1e9."""

    def checked(box: Box, values: np.ndarray) -> Box:
        stays = (np.abs(values - box.origin) <= np.abs(values)).all(0)
        return replace(box, origin=compact_bound(np.where(stays, box.origin, 0)))

    return _each_box_with_values(checked, space, examples, lambda box: box.origin)


def direct_view(spec: TeamSpec, index: int, row: dict[str, np.ndarray]) -> np.ndarray | None:
    """Where in a pool's row a plain Box observation can be copied as it is."""
    space = spec.agents[index].observation_space
    if not isinstance(space, Box) or space.origin or space.shrink > 1:
        return None
    if not space.image_shape:
        return row["vector"][index, : space.size].reshape(space.shape)
    if (space.image_shape, space.dtype) != (spec.image_shape, spec.image_dtype):
        return None
    image = row["image"][index]
    return (np.moveaxis(image, 2, 0) if space.axes == "channels_first" else image).reshape(
        space.shape
    )
