"""Everything that changes in training, as the one tree of arrays that a checkpoint holds."""

from typing import Any, NamedTuple

from covey.algorithms.state import TrainState
from covey.core.trajectories import Array, TimeStep


class Cursor(NamedTuple):
    """Where each environment stands. Every array's first axis is the environment."""

    env: Any
    timestep: TimeStep
    memory: Array
    episode: Array
    """The episode so far: its return, its length, and each info key's latest value or NaN."""
    key: Array


class Sample(NamedTuple):
    """[env, lane, depth, ...] arrays. Each lane is a reservoir that is offered a slot a rollout."""

    acted: Array
    vector: Array
    state: Array | None
    pixels: Array | None
    """[..., agent, pixel, channel]"""


class Faults(NamedTuple):
    """Counts from the latest rollout. Any of them stops the run."""

    rewards: Array
    observations: Array
    stuck: Array
    """[agent]: slots in which it was alive with no legal action."""
    losses: Array


class Common(NamedTuple):
    """The part of the state that every device holds whole."""

    train: TrainState
    key: Array
    steps: Array
    rollouts: Array
    fits_scaling: Array
    """For the policy and for the state: false where trained weights came with their scaling."""
    faults: Faults
    metrics: Array
    """[2, metric]: each metric's sum since the last logged row, and the updates behind it."""


class PerEnv(NamedTuple):
    """The part that is spread over the devices, by each array's first axis."""

    cursor: Cursor
    algorithm: Any
    """`TrainState.per_env`."""
    observed: Sample | None
    episodes: Array
    """[env, 2, column]: sums and counts over the episodes finished since the last logged row."""
    reported: Array | None = None
    """[env, limit]: each limited key's latest value, from which the next cost is counted."""


class RunState(NamedTuple):
    """Everything that changes in training. It does not depend on the number of devices."""

    common: Common
    per_env: PerEnv
