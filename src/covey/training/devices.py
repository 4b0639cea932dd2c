"""Start JAX on every core, and choose how many devices a run spreads over."""

import contextlib
import os
from functools import cache
from typing import Any

import jax
import platformdirs

from covey.config.settings import Settings
from covey.cores import usable_cores
from covey.learners import replay

LARGEST_CACHE_BYTES = 2**30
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


@cache
def start_jax() -> None:
    """One CPU device for each core and a compilation cache, unless the user has chosen."""
    config: Any = jax.config
    if config.jax_num_cpu_devices < 0 and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # JAX has already started
            config.update("jax_num_cpu_devices", usable_cores())
    if config.jax_compilation_cache_dir is None:
        folder = platformdirs.user_cache_path("covey") / "compiled"
        with contextlib.suppress(OSError):  # with no home to write to, compile each time
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, as it holds code
            config.update("jax_compilation_cache_dir", str(folder))
            config.update("jax_compilation_cache_max_size", LARGEST_CACHE_BYTES)
            config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def choose_devices(settings: Settings, work_per_slot: int) -> tuple[Any, ...]:
    """The devices for a run whose networks take `work_per_slot` multiply-adds for one team."""
    available = jax.local_devices()
    if settings.uses_replay:
        blocks = replay.blocks(settings)
        slots = settings.batch_size * ((settings.sequence_length or 1) + 1)
    else:
        blocks, spare = divmod(settings.parallels, settings.n_minibatch)
        slots, blocks = blocks * settings.horizon_size, 1 if spare else blocks
    least = LEAST_WORK.get(available[0].platform, LEAST_WORK["other"])
    most = min(settings.devices or max(int(slots * work_per_slot / least), 1), len(available))
    return tuple(available[: max(n for n in range(1, most + 1) if blocks % n == 0)])


def compile_for(devices: tuple[Any, ...], lowered: Any) -> Any:
    """Compile a lowered function with the options that suit small networks on `devices`."""
    if devices[0].platform != "cpu":
        return lowered.compile()
    options = CPU_OPTIONS | (SHARDED_CPU_OPTIONS if len(devices) > 1 else {})
    try:
        return lowered.compile(options)
    except jax.errors.JaxRuntimeError:  # XLA renames its options between releases
        return lowered.compile()


def describe(devices: tuple[Any, ...]) -> str:
    if devices[0].platform != "cpu":
        return f"{len(devices)} x {devices[0].device_kind}"
    return f"CPU ({usable_cores()} cores, as {len(devices)} device{'s' * (len(devices) > 1)})"
