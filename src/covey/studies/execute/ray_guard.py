"""What Covey changes inside Ray, where Ray has no option for it."""

import contextlib
import os
import pkgutil
from collections.abc import Iterator
from typing import Any
from unittest import mock

from covey.core.errors import RunError

CONSTANTS = "ray._private.ray_constants"
UV_RUN = "RAY_ENABLE_UV_RUN_RUNTIME_ENV"
PRIVATE_NODE: dict[str, Any] = {
    "include_dashboard": False,
    "resources": {"TPU": 0},  # on finding a TPU, Ray would ask Google's metadata server about it
}


def _require(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        raise RunError(
            f"this version of Ray has no {name}, so Covey cannot keep it from the network and "
            "will not start it; leave out --ray, or start Ray yourself and pass its address"
        ) from None


@contextlib.contextmanager
def private_ray() -> Iterator[None]:
    """Ray nodes started in here, with `PRIVATE_NODE`, listen on loopback and call no one."""
    patches = {
        # With clusters off, Ray takes the loopback address and does not look for a route outside.
        f"{CONSTANTS}.ENABLE_RAY_CLUSTER": False,
        # Ray starts this process even with the dashboard and usage reports off, and it then asks
        # three clouds' metadata addresses which cloud it is on.
        "ray._private.node.Node.start_api_server": lambda *_, **__: None,
    }
    clusters = _require(f"{CONSTANTS}.ENABLE_RAY_CLUSTERS_ENV_VAR")
    with contextlib.ExitStack() as stack:
        for name, value in patches.items():
            _require(name)
            stack.enter_context(mock.patch(name, value))
        with mock.patch.dict(os.environ, {"RAY_USAGE_STATS_ENABLED": "0", clusters: "0"}):
            yield


def without_uv_upload() -> contextlib.AbstractContextManager[Any]:
    """Under `uv run`, Ray sends its workers the whole current folder, earlier runs included."""
    if UV_RUN in os.environ:  # the user has chosen
        return contextlib.nullcontext()
    return mock.patch(f"{CONSTANTS}.{UV_RUN}", False, create=True)
