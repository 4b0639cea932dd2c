"""A replay buffer on the device: a ring of slots for each environment, read in sequences."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from covey.algorithms.limits import charged
from covey.algorithms.settings import ReplaySettings
from covey.algorithms.state import Clock, Metrics, TrainState
from covey.core.trajectories import Array, TimeStep, Trajectory
from covey.maths.noise import derive, words
from covey.maths.shards import Shards

DEFAULT_BYTES = 2**29
Update = Callable[[TrainState, Trajectory, Array], tuple[TrainState, Metrics]]


class Buffer(NamedTuple):
    """[env, slot, ...] arrays, in which each observation stands once."""

    timesteps: TimeStep
    moves: tuple[Array | None, ...]
    """Actions, log-probabilities, the task's own rewards, bonuses and costs."""
    starts: tuple[Array, Array]
    """[env, rollout, ...]: the policy's memory and the step count when each rollout began."""
    skipped: Array
    """[env], all equal: the run's rollouts that came before this ring's first, less those of
    a teacher."""

    @property
    def capacity(self) -> int:
        """In rollouts."""
        return int(self.starts[1].shape[1])


@dataclass(frozen=True)
class Replay:
    settings: ReplaySettings
    shards: Shards

    def _capacity(self, trajectory: Trajectory) -> int:
        """In rollouts: what the settings allow, but no more than the run can fill."""
        settings = self.settings
        rollout = settings.parallels * settings.horizon_size
        if settings.buffer_size is None:
            leaves = jax.tree.leaves((trajectory.timesteps, _moves(trajectory)))
            slot_bytes = sum(math.prod(x.shape[2:]) * np.dtype(x.dtype).itemsize for x in leaves)
            slots = min(settings.usual_buffer, DEFAULT_BYTES // slot_bytes)
            allowed = max(slots // rollout, 2 * settings.fewest_rollouts_kept)
        else:
            allowed = settings.buffer_size // rollout
        fillable = 2 * settings.running_steps // rollout + 3  # a step takes at most two slots
        return min(allowed, max(fillable, settings.fewest_rollouts_kept))

    @property
    def length(self) -> int:
        return self.settings.length

    def shapes(self, trajectory: Trajectory) -> Buffer:
        def ring(tree: Any, slots: int) -> Any:
            def shape(leaf: Array) -> Any:
                return jax.ShapeDtypeStruct((leaf.shape[1], slots, *leaf.shape[2:]), leaf.dtype)

            return jax.tree.map(shape, tree)

        capacity = self._capacity(trajectory)
        slots, memory = capacity * self.settings.horizon_size, trajectory.memory
        starts = (
            jax.ShapeDtypeStruct((1, *memory.shape), memory.dtype),
            jax.ShapeDtypeStruct((1, memory.shape[0]), np.int32),
        )
        # One spare slot, so that the last rollout of the ring has its closing observation.
        return Buffer(
            ring(trajectory.timesteps, slots + 1),
            ring(_moves(trajectory), slots),
            ring(starts, capacity),
            jax.ShapeDtypeStruct(memory.shape[:1], np.int32),
        )

    def resized(self, buffer: Buffer, shapes: Buffer, rollouts: int) -> Buffer:
        """The newest of a NumPy buffer's rollouts, oldest first, in a ring of other `shapes`."""
        if buffer.capacity == shapes.capacity:
            return buffer
        horizon, added = self.settings.horizon_size, rollouts - int(buffer.skipped[0])
        kept = min(added, shapes.capacity - 1, buffer.capacity - (added > buffer.capacity))
        places = np.arange(added - kept, added) % buffer.capacity
        slots = (horizon * places[:, None] + np.arange(horizon)).ravel()

        def moved(rings: Any, new_shapes: Any, at: np.ndarray) -> Any:
            def move(ring: np.ndarray, shape: Any) -> np.ndarray:
                new = np.zeros(shape.shape, shape.dtype)
                new[:, : len(at)] = ring[:, at]
                return new

            return jax.tree.map(move, rings, new_shapes)

        return Buffer(
            moved(buffer.timesteps, shapes.timesteps, np.append(slots, slots[-1:] + 1)),
            moved(buffer.moves, shapes.moves, slots),
            moved(buffer.starts, shapes.starts, places),
            np.full_like(buffer.skipped, rollouts - kept),
        )

    def add(self, buffer: Buffer, trajectory: Trajectory, rollouts: Array, steps: Array) -> Buffer:
        """Store the rollout that follows `rollouts` others and began after `steps` steps."""

        def write(rings: Any, values: Any, at: Array) -> Any:
            return jax.tree.map(
                lambda ring, new: jax.lax.dynamic_update_slice_in_dim(
                    ring, jnp.swapaxes(new, 0, 1), at, axis=1
                ),
                rings,
                values,
            )

        place = (rollouts - buffer.skipped[0]) % buffer.capacity
        slot = place * self.settings.horizon_size
        starts = (trajectory.memory[None], jnp.full((1, len(trajectory.memory)), steps))
        return Buffer(
            write(buffer.timesteps, trajectory.timesteps, slot),
            write(buffer.moves, _moves(trajectory), slot),
            write(buffer.starts, starts, place),
            buffer.skipped,
        )

    def remember(self, buffer: Buffer, trajectory: Trajectory) -> Buffer:
        """Store one more rollout from before the run's first."""
        return self.add(buffer, trajectory, 0, 0)._replace(skipped=buffer.skipped - 1)

    def ready(self, buffer: Buffer, rollouts: Array) -> Array:
        return rollouts - buffer.skipped[0] >= -(-self.length // self.settings.horizon_size)

    def sample(self, buffer: Buffer, key: Array, rollouts: Array) -> tuple[Trajectory, Array]:
        """A batch from a buffer that was given `rollouts` rollouts, and when each was played."""
        settings, horizon = self.settings, self.settings.horizon_size
        capacity, rollouts = buffer.capacity, rollouts - buffer.skipped[0]
        count, slots = settings.batch[1], capacity * horizon
        # The newest closing observation overwrites the oldest rollout's first, so that one is out.
        usable = jnp.minimum(rollouts, capacity - 1)
        oldest = (rollouts - usable) % capacity * horizon
        # Memory is stored once a rollout, so recurrent sequences start where rollouts do.
        stride = horizon if settings.use_rnn else 1
        choices = (usable * horizon - self.length) // stride + 1
        bits = self.shards.own(words(key, 2 * settings.batch_size).reshape(count, -1, 2))
        draws, block = (bits >> 1).astype(jnp.int32), settings.parallels // count
        envs = (draws[..., 0] % block + block * np.arange(len(draws))[:, None]).ravel()
        first = oldest + draws[..., 1].ravel() % choices * stride
        times = (first + np.arange(self.length + 1)[:, None]) % slots
        # Until the next rollout wraps around, the newest observation is in the spare slot.
        newest = (rollouts % capacity == 0) & (times == 0)
        timestep_times = jnp.where(newest, slots, times)

        def read(rings: Any, at: Array) -> Any:
            return jax.tree.map(lambda x: x.at[envs, at].get(mode="promise_in_bounds"), rings)

        actions, log_probs, rewards, *extra = read(buffer.moves, times[:-1])
        memory, played_at = read(buffer.starts, times[0] // horizon)
        timesteps = read(buffer.timesteps, timestep_times)
        return Trajectory(timesteps, actions, None, log_probs, rewards, memory, *extra), played_at

    def learn(
        self, update: Update, train: TrainState, rollout: Trajectory, clock: Clock
    ) -> tuple[TrainState, Metrics]:
        """Store the rollout, and call `update(train, batch, ages)` as often as is due."""
        settings, rollouts = self.settings, clock.rollouts + 1
        rollout = charged(train.multipliers, rollout, times=-1)  # samples pay the present price
        buffer = self.add(train.per_env, rollout, clock.rollouts, clock.before)
        train = train._replace(per_env=None)

        @jax.jit  # traced once, for the metrics' names and for the loop
        def sampled_update(train: TrainState) -> tuple[TrainState, Metrics]:
            batch, played_at = self.sample(buffer, derive(clock.key, train.updates), rollouts)
            return update(train, charged(train.multipliers, batch), clock.before - played_at)

        def add_update(carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            train, metrics = sampled_update(carry[0])
            return train, jax.tree.map(jnp.add, carry[1], metrics)

        # Counted from the steps played, so the rate does not depend on `parallels`.
        due = jnp.where(self.ready(buffer, rollouts), settings.updates_due(clock.after), 0)
        start = train, jax.tree.map(jnp.zeros_like, sampled_update.eval_shape(train)[1])
        after, sums = jax.lax.while_loop(lambda carry: carry[0].updates < due, add_update, start)
        made = jnp.maximum(after.updates - train.updates, 1)
        return after._replace(per_env=buffer), {name: total / made for name, total in sums.items()}


def _moves(played: Trajectory) -> tuple[Array | None, ...]:
    return played.actions, played.log_probs, played.rewards, played.bonuses, played.costs
