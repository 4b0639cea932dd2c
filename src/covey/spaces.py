"""Observation and action spaces as plain values, which can be hashed and stored with a policy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from covey.errors import TaskError

NO_BOUND = 1e18  # some write "none" as the largest float
SMALLEST_IMAGE_SIDE = 8


@dataclass(frozen=True)
class Box:
    """An array of numbers. Each bound is one number, or one for each flattened element."""

    shape: tuple[int, ...]
    low: float | tuple[float, ...] = -math.inf
    high: float | tuple[float, ...] = math.inf
    dtype: str = "float32"
    kind: Literal["box"] = "box"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def channels_first(self) -> bool:
        return len(self.shape) == 3 and self.shape[0] < min(self.shape[1:])

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """Height, width and channels if this is an image, otherwise None."""
        if len(self.shape) == 3:
            shape = (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape
        elif len(self.shape) == 2 and self.dtype == "uint8":
            shape = (*self.shape, 1)
        else:
            return None
        return shape if min(shape[:2]) >= SMALLEST_IMAGE_SIDE else None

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


ActionSpace = Box | Discrete | MultiDiscrete
Space = Box | Discrete | MultiDiscrete | Composite


def leaves(
    space: Space, path: tuple[str | int, ...] = ()
) -> Iterator[tuple[tuple[str | int, ...], ActionSpace]]:
    """Each plain space inside `space`, with the keys that lead to it."""
    if isinstance(space, Composite):
        for key, part in space.items():
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def choices(space: Discrete | MultiDiscrete) -> tuple[Discrete, ...]:
    """The single choices that make up a discrete space."""
    return (space,) if isinstance(space, Discrete) else space.parts


def one_hot_size(space: Discrete | MultiDiscrete) -> int:
    return sum(choice.n for choice in choices(space))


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
    return spaces.Dict([(key, to_gymnasium(part)) for key, part in space.items()])  # type: ignore[misc]
