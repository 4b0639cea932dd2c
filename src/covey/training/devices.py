"""Start JAX on every core, and choose how many devices a run spreads over."""

import contextlib
import os
import re
from functools import cache
from typing import Any

import jax

from covey.config.settings import Settings
from covey.core.cores import under_quota, usable_cores
from covey.training.compile_cache import open_cache

# Below this many multiply-adds for each device between two exchanges, waiting outweighs the gain.
LEAST_WORK = {"cpu": 2e6, "other": 2e9}
CPU_OPTIONS: dict[str, Any] = {
    # The matrix library's sums are slow on small arrays, so it gets only the products.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    # Otherwise a laptop that sleeps, or Ctrl-Z, ends the process at the next exchange.
    "xla_cpu_collective_call_terminate_timeout_seconds": 10**7,
}
# Each device has a core already, so splitting its operations over threads only adds waiting.
SHARDED_CPU_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner"}
# Nor should a matrix product wait for a core that another device is using.
CROWDED_CPU_OPTIONS = {"xla_cpu_multi_thread_eigen": False}


@cache
def start_jax() -> None:
    """One CPU device for each core and a compilation cache, unless the user has chosen."""
    config: Any = jax.config
    if config.jax_num_cpu_devices < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # JAX has already started
            config.update("jax_num_cpu_devices", usable_cores())
    if under_quota():  # XLA would start a thread for every core that it can see
        os.environ.setdefault("PJRT_NPROC", str(usable_cores()))
    open_cache()


def choose_devices(settings: Settings, work_per_slot: int) -> tuple[Any, ...]:
    """The devices for a run whose networks take `work_per_slot` multiply-adds for one team."""
    available = jax.local_devices()
    slots, blocks = settings.batch
    least = LEAST_WORK.get(available[0].platform, LEAST_WORK["other"])
    most = min(settings.devices or max(int(slots * work_per_slot / least), 1), len(available))
    return tuple(available[: max(n for n in range(1, most + 1) if blocks % n == 0)])


def compile_for(devices: tuple[Any, ...], lowered: Any) -> Any:
    """Compile a lowered function with the options that suit small networks on `devices`."""
    if devices[0].platform != "cpu":
        return lowered.compile()
    options = CPU_OPTIONS | (SHARDED_CPU_OPTIONS if len(devices) > 1 else {})
    if len(devices) > max(usable_cores() // 2, 1):
        options |= CROWDED_CPU_OPTIONS
    while options:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:  # XLA renames its options between releases
            refused = options.keys() & re.findall(r"\w+", str(error)) or options.keys()
            options = {name: value for name, value in options.items() if name not in refused}
    return lowered.compile()


def describe(devices: tuple[Any, ...]) -> str:
    if devices[0].platform != "cpu":
        return f"{len(devices)} x {devices[0].device_kind}"
    return f"CPU ({usable_cores()} cores, as {len(devices)} device{'s' * (len(devices) > 1)})"
