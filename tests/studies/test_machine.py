"""Quotas, the compile cache and XLA's options, and what Covey changes in Ray."""

import os
import subprocess
import sys
from types import ModuleType, SimpleNamespace
from unittest import mock

import jax
import pytest

from covey.core import cores
from covey.core.errors import RunError
from covey.studies.execute import cluster, workers
from covey.studies.execute.worker_setup import Setup
from covey.training import devices

V2 = "30 20 0:26 {root} {folder} rw shared:4 - cgroup2 cgroup2 rw"
V1 = "31 20 0:27 {root} {folder} rw - cgroup cgroup rw,cpu,cpuacct"


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A machine of 16 cores. Returns a function that puts this process in a cgroup."""

    def enter(mount, root, group, files):
        (tmp_path / "cgroup").write_text(f"3:cpuset:/elsewhere\n{group}\n")
        (tmp_path / "mountinfo").write_text(mount.format(root=root, folder=tmp_path / "fs") + "\n")
        for name, text in files.items():
            (tmp_path / "fs" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "fs" / name).write_text(f"{text}\n")

    monkeypatch.setattr(cores, "PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", mock.Mock(), raising=False)
    return enter


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": quota, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("mount", "root", "group", "files", "expected"),
    [
        (V2, "/", "0::/", {"cpu.max": "400000 100000"}, 4),
        (V2, "/", "0::/", {"cpu.max": "max 100000"}, 16),
        (V2, "/", "0::/", {"cpu.max": "10000 100000"}, 1),
        (V2, "/", "0::/", {"cpu.max": "6400000 100000"}, 16),
        (V2, "/", "0::/a/b", {"a/cpu.max": "125000 50000", "a/b/cpu.max": "800000 100000"}, 3),
        (V1, "/docker/x", "2:cpu,cpuacct:/docker/x", v1(".", 200000), 2),
        (V1, "/docker/x", "2:cpu,cpuacct:/docker/x/job", v1(".", -1) | v1("job", 500000), 5),
        (V1, "/", "2:cpu,cpuacct:/", v1(".", -1) | v1("elsewhere", 100000), 16),
    ],
)
def test_a_quota_limits_the_cores_and_rules_out_pinning(
    container, mount, root, group, files, expected
):
    container(mount, root, group, files)
    assert cores.usable_cores() == expected
    cores.pin(0, [0])
    assert os.sched_setaffinity.called == (expected == 16)


def test_with_no_cgroups_every_core_counts(container):
    assert cores.usable_cores() == 16


@pytest.mark.parametrize(("jobs", "shares"), [(9, [1, 1, 1, 1]), (3, [2, 1, 1])])
def test_a_studys_workers_share_the_quota(container, monkeypatch, jobs, shares):
    container(V2, "/", "0::/", {"cpu.max": "400000 100000"})
    monkeypatch.setattr(workers, "_accelerators", lambda _: ("cpu", 1))
    monkeypatch.setattr(workers, "Process", started := mock.Mock())
    workers.local_pool(Setup(1, b""), jobs, None).close()
    assert sorted(call.args[0].core_count for call in started.call_args_list)[::-1] == shares


def test_an_option_that_xla_refuses_drops_no_other(monkeypatch):
    known = {"xla_cpu_prefer_vector_width": 512}
    refused = {"xla_cpu_prefer_vector_width_2": 1, "xla_cpu_scheduler_type": "NO_SUCH_TYPE"}
    monkeypatch.setattr(devices, "CPU_OPTIONS", refused | known)
    lowered = mock.Mock(wraps=jax.jit(lambda x: x + 1).lower(1.0))
    assert devices.compile_for(tuple(jax.devices("cpu")[:1]), lowered)(1.0) == 2
    assert lowered.compile.call_args == mock.call(known)


COMPILE = """
import jax
from covey.training.devices import start_jax
start_jax()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_raise_persistent_cache_errors", True)
def torn(x): return x + 1
def empty(x): return x + 2
def whole(x): return x + 3
assert [jax.jit(each)(1) for each in (torn, empty, whole)] == [2, 3, 4]
"""


@pytest.mark.slow
def test_a_torn_entry_in_the_compile_cache_is_replaced(tmp_path):
    def compile_all():
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", COMPILE], env=environment, check=True)

    compile_all()
    torn, empty, whole = (next(tmp_path.glob(f"jit_{n}-*")) for n in ("torn", "empty", "whole"))
    torn.write_bytes(half := torn.read_bytes()[:200])
    empty.write_bytes(b"")
    written = whole.stat().st_mtime_ns
    compile_all()
    assert min(torn.stat().st_size, empty.stat().st_size) > len(half)
    assert whole.stat().st_mtime_ns == written


@pytest.fixture
def ray(monkeypatch):
    """A stand-in whose `init` notes what the real one would act on."""
    names = ("ray", "ray._private", "ray._private.node", "ray._private.ray_constants")
    ray, private, node, constants = modules = [ModuleType(name) for name in names]
    for name, module in zip(names, modules, strict=True):
        monkeypatch.setitem(sys.modules, name, module)
    ray._private, private.node, private.ray_constants = private, node, constants
    node.Node = SimpleNamespace(start_api_server=lambda: "called out")
    constants.ENABLE_RAY_CLUSTERS_ENV_VAR = "CLUSTERS"
    constants.ENABLE_RAY_CLUSTER = constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = True
    monkeypatch.delenv("RAY_ENABLE_UV_RUN_RUNTIME_ENV", raising=False)

    def init(**options):
        ray.seen = options | vars(constants) | dict(os.environ)
        ray.seen["server"] = node.Node.start_api_server()

    ray.init, ray.shutdown, ray.is_initialized, ray.seen = init, mock.Mock(), lambda: False, None
    return ray


def test_a_local_ray_is_kept_private(ray):
    with cluster.connected("local"):
        wanted = {"ENABLE_RAY_CLUSTER": False, "CLUSTERS": "0", "RAY_USAGE_STATS_ENABLED": "0"}
        wanted |= {"server": None, "include_dashboard": False, "resources": {"TPU": 0}}
        assert {name: ray.seen[name] for name in wanted} == wanted
    assert ray._private.ray_constants.ENABLE_RAY_CLUSTER is True


@pytest.mark.parametrize(
    "name", ["ENABLE_RAY_CLUSTER", "ENABLE_RAY_CLUSTERS_ENV_VAR", "start_api_server"]
)
def test_a_ray_that_cannot_be_kept_private_is_not_started(ray, name):
    delattr(ray._private.ray_constants if name.isupper() else ray._private.node.Node, name)
    with pytest.raises(RunError, match=f"has no .*{name},"), cluster.connected("local"):
        pass
    assert ray.seen is None


@pytest.mark.parametrize("address", ["local", "auto"])
def test_ray_does_not_upload_the_folder_under_uv_run(ray, address):
    with cluster.connected(address):
        assert ray.seen["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] is False
