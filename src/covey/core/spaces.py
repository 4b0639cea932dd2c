"""Observation and action spaces as plain values, which can be hashed and stored with a policy."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from covey.core.errors import TaskError

NO_BOUND = 1e18  # some write "none" as the largest float
SMALLEST_IMAGE_SIDE = 8
MOST_CHANNELS = 32
"""Two axes that are longer than this are taken for a height and a width."""
Layout = Literal["channels_last", "channels_first", "flat"]


@dataclass(frozen=True)
class Box:
    """An array of numbers. Each bound is one number, or one for each flattened element."""

    shape: tuple[int, ...]
    low: float | tuple[float, ...] = -math.inf
    high: float | tuple[float, ...] = math.inf
    dtype: str = "float32"
    layout: Layout | None = None
    """How an observation of two or three axes is read. With None, its shape decides."""
    shrink: int = 1
    """An image's blocks of this many pixels a side are averaged into one."""
    origin: float | tuple[float, ...] = 0.0
    """Taken off an observation before it is rounded to float32, which would lose its changes."""
    kind: Literal["box"] = "box"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def axes(self) -> Layout:
        """`layout`, or else what the shape and bounds suggest. The dtype has no say."""
        if len(self.shape) not in (2, 3):
            return "flat"
        if self.layout:
            return self.layout
        if len(self.shape) == 2:
            # A table's columns have their own units, so it must look like a picture to be one.
            alike = np.isscalar(self.low) and np.isscalar(self.high) and self.bounded.all()
            smallest = SMALLEST_IMAGE_SIDE if (self.low, self.high) == (0, 255) else 64
            return "channels_last" if alike and min(self.shape) >= smallest else "flat"
        first, middle, last = self.shape
        if min(middle, max(first, last)) < SMALLEST_IMAGE_SIDE:
            return "flat"
        is_no_height = first < 4 or middle == last or min(middle, last) > MOST_CHANNELS
        return "channels_first" if first < min(middle, last) and is_no_height else "channels_last"

    @cached_property
    def image_shape(self) -> tuple[int, int, int] | None:
        """Height, width and channels, once scaled down, if this is an image. Otherwise None."""
        if self.axes == "flat":
            return None
        shape = (*self.shape, 1)[:3]
        if self.axes == "channels_first" and len(self.shape) == 3:
            shape = (*shape[1:], shape[0])
        return -(-shape[0] // self.shrink), -(-shape[1] // self.shrink), shape[2]

    @property
    def bounded(self) -> np.ndarray:
        """Which flattened elements have both bounds."""
        return np.abs(self.bounds()).max(0) < NO_BOUND

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bound of each flattened element."""
        return np.broadcast_to(self.low, self.size), np.broadcast_to(self.high, self.size)


@dataclass(frozen=True)
class Discrete:
    """One of the integers from `start` to `start + n - 1`."""

    n: int
    start: int = 0
    dtype: str = "int64"
    kind: Literal["discrete"] = "discrete"


@dataclass(frozen=True)
class MultiDiscrete:
    """Several discrete choices made at once. `parts` is flat; `shape` is the array's own."""

    parts: tuple[Discrete, ...]
    shape: tuple[int, ...]
    dtype: str = "int64"
    kind: Literal["multi_discrete"] = "multi_discrete"


@dataclass(frozen=True)
class Composite:
    """A dict of spaces, or a tuple of them when `keys` is None."""

    parts: tuple[Space, ...]
    keys: tuple[str | int, ...] | None = None
    kind: Literal["composite"] = "composite"

    def items(self) -> Iterator[tuple[str | int, Space]]:
        return zip(self.keys or range(len(self.parts)), self.parts, strict=True)


PlainSpace = Box | Discrete | MultiDiscrete
Space = Box | Discrete | MultiDiscrete | Composite


def leaves(
    space: Space, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], PlainSpace]]:
    """Each plain space inside `space`, with the keys that lead to it."""
    if isinstance(space, Composite):
        for key, part in space.items():
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def map_boxes(change: Callable[[Box], Box], space: Space) -> Space:
    if isinstance(space, Composite):
        return replace(space, parts=tuple(map_boxes(change, part) for part in space.parts))
    return change(space) if isinstance(space, Box) else space


def read_like(space: Space, trained: Space) -> Space:
    """`space`, with each Box read as the one in its place in `trained` was."""
    others = iter(boxes(trained))

    def adopt(box: Box) -> Box:
        old = next(others, None)
        if old is None or old.shape != box.shape:
            return box
        layout = box.layout if box.axes == old.axes else old.axes
        return replace(box, layout=layout, shrink=old.shrink, origin=old.origin)

    return map_boxes(adopt, space)


def assemble(space: Space, values: Iterator[Any]) -> Any:
    """A value of `space`, from those of its `leaves`."""
    if not isinstance(space, Composite):
        return next(values)
    parts = tuple(assemble(part, values) for part in space.parts)
    return parts if space.keys is None else dict(zip(space.keys, parts, strict=True))


def choices(space: Space) -> tuple[Discrete, ...]:
    """The single choices in a space. A Box has none."""
    if isinstance(space, Composite | MultiDiscrete):
        return tuple(choice for part in space.parts for choice in choices(part))
    return (space,) if isinstance(space, Discrete) else ()


def boxes(space: Space) -> tuple[Box, ...]:
    return tuple(leaf for _, leaf in leaves(space) if isinstance(leaf, Box))


def one_hot_size(space: Space) -> int:
    return sum(choice.n for choice in choices(space))


def flat_size(space: Space) -> int:
    """How many numbers the environment writes for one value of the space."""
    return len(choices(space)) + sum(box.size for box in boxes(space))


def compact_bound(values: np.ndarray) -> float | tuple[float, ...]:
    """An array of bounds as a `Box` holds it."""
    flat = values.astype(float).ravel()
    return float(flat[0]) if len(np.unique(flat)) == 1 else tuple(flat.tolist())


def from_gymnasium(space: Any) -> Space:
    from gymnasium import spaces

    match space:
        case spaces.Box():
            low, high = compact_bound(space.low), compact_bound(space.high)
            return Box(space.shape, low, high, str(space.dtype))
        case spaces.Discrete():
            return Discrete(int(space.n), int(space.start), str(space.dtype))
        case spaces.MultiDiscrete():
            pairs = zip(space.nvec.ravel().tolist(), space.start.ravel().tolist(), strict=True)
            parts = tuple(Discrete(*pair) for pair in pairs)
            return MultiDiscrete(parts, space.shape, str(space.dtype))
        case spaces.MultiBinary():
            return MultiDiscrete(
                (Discrete(2),) * math.prod(space.shape), space.shape, str(space.dtype)
            )
        case spaces.Dict():
            return Composite(tuple(map(from_gymnasium, space.values())), tuple(space.keys()))
        case spaces.Tuple():
            return Composite(tuple(map(from_gymnasium, space.spaces)))
    if any(kind.__module__.startswith("gym.") for kind in type(space).__mro__):
        raise TaskError(
            f"the space {space!r} comes from the old gym package; import spaces from gymnasium"
        )
    raise TaskError(
        f"the space {space!r} is not supported; use Gymnasium's Box, Discrete, MultiDiscrete, "
        "MultiBinary, Dict or Tuple"
    )


def to_gymnasium(space: Space) -> Any:
    from gymnasium import spaces

    match space:
        case Box():
            low, high = (side.reshape(space.shape).astype(space.dtype) for side in space.bounds())
            return spaces.Box(low, high, dtype=np.dtype(space.dtype).type)
        case Discrete():
            return spaces.Discrete(space.n, start=space.start, dtype=space.dtype)
        case MultiDiscrete():
            return spaces.MultiDiscrete(
                np.reshape([part.n for part in space.parts], space.shape),
                dtype=space.dtype,
                start=np.reshape([part.start for part in space.parts], space.shape),
            )
        case Composite(keys=None):
            return spaces.Tuple(map(to_gymnasium, space.parts))
    return spaces.Dict([(key, to_gymnasium(part)) for key, part in space.items()])
