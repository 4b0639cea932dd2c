"""Workers on a Ray cluster. Each is an actor that passes messages on to an ordinary worker."""

import contextlib
import logging
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from covey.core.cores import usable_cores
from covey.core.errors import RunError, SettingsError, missing_extra
from covey.core.processes import can_start_workers
from covey.core.text import first_line
from covey.studies.execute.ray_guard import PRIVATE_NODE, private_ray, without_uv_upload
from covey.studies.execute.worker_setup import Setup
from covey.studies.execute.workers import SECONDS_TO_SAVE, MachineLost, Pool, Process

LOCAL = "local"


def require_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise missing_extra("--ray", "ray") from None
    return ray


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    ray = require_ray()
    if ray.is_initialized():
        if address != "auto":
            raise SettingsError("Ray is already running in this process; use it with ray='auto'")
        yield
        return
    with contextlib.ExitStack() as stack:
        options: dict[str, Any] = {"address": address, "logging_level": logging.WARNING}
        if address == LOCAL:
            if not can_start_workers():
                raise SettingsError("this system cannot start Ray's workers; leave out --ray local")
            stack.enter_context(private_ray())
            options |= PRIVATE_NODE | {"num_cpus": usable_cores()}
        stack.callback(ray.shutdown)
        try:
            with without_uv_upload():
                ray.init(**options)
        except Exception as error:
            raise RunError(f"cannot use Ray at {address}: {error}") from None
        yield


class Remote:
    """A `Process` on a node that Ray chooses, as soon as one has room."""

    def __init__(self, actor: Any) -> None:
        self.actor, self._started = actor, actor.ready.remote().future()

    def ready(self) -> Future:
        return self._started

    def ask(self, message: bytes) -> bytes:
        ray = require_ray()
        try:
            return bytes(ray.get(self.actor.ask.remote(message)))
        except ray.exceptions.RayError as error:
            if getattr(error, "actor_init_failed", False):
                raise RunError(
                    f"cannot start a worker: is Covey installed on every node? {error}"
                ) from None
            raise MachineLost(first_line(str(error))) from None

    def interrupt(self) -> None:
        self.actor.interrupt.remote()

    def stop(self) -> None:
        ray = require_ray()
        if self._started.done():
            ray.wait([self.actor.stop.remote()], timeout=SECONDS_TO_SAVE)
        ray.kill(self.actor)


def ray_pool(setup: Setup, jobs: int, workers: int | None) -> Pool:
    """A worker for each of the cluster's GPUs or, where it has none, for each CPU."""
    ray = require_ray()
    resources = ray.cluster_resources()
    kind = "GPU" if resources.get("GPU") else "CPU"
    largest = max(node["Resources"].get(kind, 0) for node in ray.nodes() if node["Alive"])
    if 0 < largest < setup.devices:
        raise SettingsError(f"devices={setup.devices}, but no node has over {largest:g} {kind}s")
    size = min(workers or max(int(resources.get(kind, 0)) // setup.devices, 1), jobs)
    needs = {"num_cpus": 1, f"num_{kind.lower()}s": setup.devices}
    actor = ray.remote(max_concurrency=2, **needs)(Process)
    shared = ray.put(replace(setup, core_count=setup.devices))
    return Pool(lambda _: Remote(actor.remote(shared, own_disk=True)), size, f"Ray {kind}")
