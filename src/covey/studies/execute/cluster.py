"""Workers on a Ray cluster. Each is an actor that passes messages on to an ordinary worker."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from covey.core.cores import usable_cores
from covey.core.errors import RunError, SettingsError, missing_extra
from covey.core.processes import can_start_workers
from covey.studies.execute.messages import Setup
from covey.studies.execute.ray_guard import PRIVATE_NODE, private_ray, without_uv_upload
from covey.studies.execute.workers import (
    POLL_SECONDS,
    SECONDS_TO_SAVE,
    Closing,
    Link,
    MachineLost,
    Pool,
    Process,
)
from covey.studies.text import first_line

LOCAL = "local"
TRIES_TO_START = 3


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


class Relay(Process):
    def ready(self) -> None:
        pass


class Remote:
    def __init__(self, actor: Any) -> None:
        self.actor = actor

    def ask(self, message: bytes) -> bytes:
        ray = require_ray()
        try:
            return bytes(ray.get(self.actor.ask.remote(message)))
        except ray.exceptions.RayError as error:
            raise MachineLost(first_line(str(error))) from None

    def interrupt(self) -> None:
        self.actor.interrupt.remote()

    def stop(self) -> None:
        ray = require_ray()
        ray.wait([self.actor.stop.remote()], timeout=SECONDS_TO_SAVE)
        ray.kill(self.actor)


class RayPool(Pool):
    """A worker for each of the cluster's GPUs or, where it has none, for each CPU."""

    shares_disk = False

    def __init__(self, setup: Setup, jobs: int, workers: int | None) -> None:
        ray = require_ray()
        resources = ray.cluster_resources()
        kind = "GPU" if resources.get("GPU") else "CPU"
        largest = max(node["Resources"].get(kind, 0) for node in ray.nodes() if node["Alive"])
        if 0 < largest < setup.devices:
            raise SettingsError(
                f"devices={setup.devices}, but no node has over {largest:g} {kind}s"
            )
        size = min(workers or max(int(resources.get(kind, 0)) // setup.devices, 1), jobs)
        needs = {"num_cpus": 1, f"num_{kind.lower()}s": setup.devices}
        self._actor = ray.remote(max_concurrency=2, **needs)(Relay)
        self._setup = ray.put(replace(setup, core_count=setup.devices))
        super().__init__(size, f"{size} {kind} worker{'s' * (size > 1)} of Ray")

    def hire(self, place: int) -> Link:
        ray = require_ray()
        for _ in range(TRIES_TO_START):
            actor = self._actor.remote(self._setup, own_disk=True)
            ready = actor.ready.remote()
            while not ray.wait([ready], timeout=POLL_SECONDS)[0]:
                if self.closing.is_set():
                    ray.kill(actor)
                    raise Closing
            try:
                ray.get(ready)
                return Remote(actor)
            except ray.exceptions.RayError as error:
                problem = error
        raise RunError(f"is Covey installed on every node? {problem}")
