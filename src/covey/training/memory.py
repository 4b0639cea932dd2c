"""Refuse a job that cannot fit in memory, before it starts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import psutil

from covey.config.settings import Settings
from covey.core.cores import control_groups
from covey.core.errors import SettingsError
from covey.networks.architecture import Architecture
from covey.policies.spec import PolicySpec

CONTAINER_LIMITS = ("memory.max", "memory.limit_in_bytes")
SIZES = (
    *("buffer_size", "batch_size", "sequence_length", "parallels", "horizon_size"),
    *("representation_hidden_size", "recurrent_hidden_size", "actor_hidden_size"),
    *("critic_hidden_size", "q_hidden_size"),
)


def size_in_bytes(tree: Any) -> int:
    return sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(tree))


def available_bytes(devices: Sequence[Any]) -> int:
    if devices[0].platform != "cpu":
        return sum(device.memory_stats()["bytes_limit"] for device in devices)
    files = (group / name for group in control_groups("memory") for name in CONTAINER_LIMITS)
    limits = (file.read_text().strip() for file in files if file.exists())
    available: int = psutil.virtual_memory().available
    return min([available, *(int(limit) for limit in limits if limit.isdecimal())])


def require_memory(settings: Settings, devices: Sequence[Any], needed: int) -> None:
    available = available_bytes(devices)
    if needed > available:
        values = settings.effective()
        to_lower = [f"{name}={values[name]}" for name in SIZES if values.get(name)]
        raise SettingsError(
            f"this job needs at least {needed / 2**30:,.1f} GB of memory, but "
            f"{available / 2**30:,.1f} GB is available; lower some of {', '.join(to_lower)}"
        )


def _network_size(shape: Architecture, inputs: int) -> tuple[int, int]:
    """The fewest parameters it can have, and the fewest values it keeps for each sample."""
    memory = (shape.memory_size,) if shape.memory_size else ()
    widths = (inputs, *shape.layers, *memory, *shape.head_layers)
    return sum(a * b for a, b in pairwise(widths)) + 3 * shape.memory_size**2, sum(widths[1:])


def least_bytes(settings: Settings, policy: PolicySpec) -> int:
    """A lower bound from the settings alone, so that an absurd job is refused before it is built.

    The trainer checks again with the compiled program's own figures.
    """
    spec, given = policy.team, dict(settings)
    parameters, values = _network_size(policy.architecture, spec.vector_size)
    if "critic_hidden_size" in given:
        critic = policy.architecture.for_critic(given["critic_hidden_size"])
        parameters += _network_size(replace(critic, memory_size=0), spec.vector_size)[0]
    parameters *= policy.sharing.n_sets
    image = math.prod(spec.image_shape or (0,))
    slot = spec.n_agents * (spec.vector_size + image + 8)  # at least a byte for each number
    rollout = settings.parallels * settings.horizon_size
    buffer = given["buffer_size"] if settings.applies("buffer_size") else None
    kept, batch = min(buffer or 0, settings.running_steps), settings.batch[0]
    # Weights and the optimiser's moments, twice while saving, the gradients, and their flat copy.
    copies = 2 * (2 if settings.optimizer == "rmsprop" else 3) + 2
    floats = copies * parameters + batch * spec.n_agents * values
    return 4 * floats + slot * (rollout + 2 * kept)
