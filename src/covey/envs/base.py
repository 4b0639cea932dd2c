"""The two kinds of environment: compiled ones, and pools of ordinary Python ones.

Both follow one timeline. The observation that ends an episode gets a slot of its own, and the
step taken from that slot ignores its actions and starts the next episode. So each observation
exists once, and a time-out can bootstrap from the last one.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from covey.core.errors import TaskError
from covey.core.spec import TeamSpec
from covey.core.trajectories import Array, Observation, Outcome

JOINED_INSTEAD = "so central critics and mixers get the joined observations"


class Env(ABC):
    """One environment as pure JAX functions of a state, which is any pytree of arrays.

    Actions are [agent] int32 counted from 0 (Discrete), [agent, part] int32 (MultiDiscrete), or
    [agent, dimension] float32 within the space's bounds (Box). Mixed actions are float32 too:
    the choices, and then the numbers of the Boxes, in the places that `spec.action_parts` gives.
    """

    spec: TeamSpec
    task_name: str | None = None
    """The built-in task that this is or wraps, such as `smax/3m`. None for a user's own."""

    @abstractmethod
    def reset(self, key: Array) -> Any:
        """The first state of an episode."""

    @abstractmethod
    def step(self, state: Any, actions: Array, key: Array) -> tuple[Any, Outcome]:
        """The next state and the outcome. It counts its own time limit and never resets."""

    @abstractmethod
    def observe(self, state: Any) -> Observation:
        """What the team sees in `state`."""

    def render(self, state: Any) -> np.ndarray:
        """A [height, width, 3] uint8 picture of `state`, whose leaves are NumPy arrays."""
        raise TaskError(f"{type(self).__name__} has no render method, so it cannot be drawn")

    # Training calls only the three below, with the environment axis first. A task overrides
    # them where another layout is faster.

    def reset_batch(self, keys: Array) -> Any:
        return vmap(self.reset)(keys)

    def step_batch(self, states: Any, actions: Array, keys: Array) -> tuple[Any, Outcome]:
        return vmap(self.step)(states, actions, keys)

    def observe_batch(self, states: Any) -> Observation:
        return vmap(self.observe)(states)


def vmap(function: Any) -> Any:
    import jax  # not at the top, so that worker processes start without it

    return jax.vmap(function)


class EnvPool(ABC):
    """A batch of environments that is stepped from Python, with NumPy arrays.

    Every call returns the same fields, shapes and `info` keys, in arrays that the caller may keep.
    """

    spec: TeamSpec
    size: int
    info_keys: tuple[str, ...] = ()
    """The keys of `Outcome.info`, where they are known before the first step."""

    @abstractmethod
    def reset(self, seeds: Sequence[int]) -> Observation:
        """Start an episode in each environment. Its later episodes follow from the same seed."""

    @abstractmethod
    def step(self, actions: np.ndarray) -> tuple[Observation, Outcome]:
        """Step each environment, or reset it, with an all-zero outcome, if its episode ended."""

    @abstractmethod
    def render(self) -> np.ndarray:
        """A [height, width, 3] uint8 picture of the first environment."""

    def close(self) -> None:  # noqa: B027
        """Release whatever the environments hold."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
