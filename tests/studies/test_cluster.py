"""A real Ray cluster of two nodes, on this machine's loopback."""

import ipaddress
import json
import os
import secrets
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from tiny_studies import STUDY

from covey.config.files import dump_yaml, read_yaml
from covey.core.errors import RunError
from covey.studies.execute.transfer import Mirror, unpack

needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="needs the ray extra")
KITCHEN = """
import json, os, time
from covey.envs.registry import make_task

def make():
    return make_task("games/climbing")

def watch(progress):
    doomed = "DOOMED" in os.environ
    seen = [progress.run_dir.name, progress.step, doomed, __file__, str(progress.run_dir)]
    with open(os.environ["DIARY"], "a") as diary:
        diary.write(json.dumps(seen) + "\\n")
    # A worker outlives its node by a moment, in which it must not finish its run.
    while progress.step >= 1200 and (doomed or not os.path.exists(os.environ["DIARY"] + ".killed")):
        if doomed:
            open(os.environ["DIARY"] + ".halfway", "w").close()
        time.sleep(0.1)
"""

DRIVER = """
import contextlib, json, os, pathlib, threading, time
import covey, psutil, kitchen
from covey.studies.execute.ray_guard import PRIVATE_NODE, private_ray
from ray.cluster_utils import Cluster
from tiny_studies import STUDY, TINY

study = STUDY | {"tasks": "python/kitchen:make", "seeds": 3}
study["settings"] = TINY | {"checkpoint_seconds": 0}
covey.study(study, out="local", workers=1)

def kill_midway():
    while not os.path.exists("diary.halfway"):
        time.sleep(0.1)
    sockets, commands = [], []
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):  # Ray's helpers come and go
            sockets += process.net_connections()
            commands.append(" ".join(process.cmdline()[:3]))
    facts = {
        "listening": [each.laddr.ip for each in sockets if each.status == "LISTEN"],
        "peers": [each.raddr.ip for each in sockets if each.raddr],
        "commands": commands,
    }
    pathlib.Path("network.json").write_text(json.dumps(facts))
    cluster.remove_node(second, allow_graceful=False)
    pathlib.Path("diary.killed").touch()

os.environ["DIARY"] = os.path.abspath("diary")
with private_ray():
    cluster = Cluster()
    try:
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
        cluster.add_node(**PRIVATE_NODE, _system_config=quick)
        os.environ["DOOMED"] = "1"
        second = cluster.add_node(**PRIVATE_NODE)
        del os.environ["DOOMED"]
        threading.Thread(target=kill_midway, daemon=True).start()
        covey.study(study, out="spread", ray=cluster.address, callbacks=kitchen.watch)
    finally:
        cluster.shutdown()
"""


@pytest.mark.slow
@needs_ray
def test_a_cluster_that_loses_a_node_gives_the_local_scores(tmp_path):
    (tmp_path / "kitchen.py").write_text(KITCHEN)
    (tmp_path / "driver.py").write_text(DRIVER)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment["RAY_AUTH_TOKEN"] = secrets.token_hex()
    subprocess.run(
        [sys.executable, "driver.py"], cwd=tmp_path, env=environment, timeout=300, check=True
    )

    for seed in range(3):
        local, spread = (next(tmp_path.glob(f"{n}/*/iac/seed{seed}")) for n in ("local", "spread"))
        assert {p.name for p in local.glob("*")} == {p.name for p in spread.glob("*")}
        # Where the earlier checkpoints fall depends on the clock; their number and the last do not.
        here, there = (sorted(p.name for p in run.glob("checkpoints/*")) for run in (local, spread))
        assert (len(here), here[-1]) == (len(there), there[-1])
        for name in ("metrics.csv", "config.yaml", "policy.safetensors"):
            assert (local / name).read_bytes() == (spread / name).read_bytes()
        records = [json.loads((run / "run.json").read_text()) for run in (local, spread)]
        assert records[0]["evaluation"] == records[1]["evaluation"]

    diary = [json.loads(line) for line in (tmp_path / "diary").read_text().splitlines()]
    assert not any(str(tmp_path) in path for entry in diary for path in entry[3:])
    first_rows = {}
    for _, step, doomed, _, folder in diary:
        first_rows.setdefault(folder, (step, doomed))
    # Three runs began, one of them on the lost node, and that one went on from its checkpoint.
    *fresh, resumed = sorted(first_rows.values())
    assert [doomed for step, doomed in fresh if step < 400] == [False, False, True]
    assert resumed[0] >= 1000
    assert not resumed[1]

    network = json.loads((tmp_path / "network.json").read_text())
    assert network["listening"]
    for address in network["listening"] + network["peers"]:
        assert ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
    assert not any("dashboard.py" in command for command in network["commands"])


@pytest.mark.slow
@needs_ray
def test_the_command_tunes_a_users_task_algorithm_and_parts_on_a_ray_of_its_own(tmp_path):
    (tmp_path / "kitchen.py").write_text(KITCHEN)
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path / "examples")
    parts = {
        "encoder": "examples.own_encoder:Fourier",
        "intrinsic_reward": "examples.own_reward:Novelty",
        "extra_loss": "examples.own_loss:Habit",
    }
    tune = {"trials": 2, "ranges": {"baseline_rate": [0.3, 0.4], "habit_weight": [0.5]}}
    study = STUDY | {"tasks": "python/kitchen:make", "seeds": 1, "tune": tune}
    study["algorithms"] = {"examples.own_algorithm:Reinforce": parts}
    (tmp_path / "study.yaml").write_text(dump_yaml(study))
    environment = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex()}

    def command(*words):
        program = [sys.executable, "-m", "covey", *words]
        subprocess.run(program, cwd=tmp_path, env=environment, timeout=300, check=True)

    command("study", "study.yaml", "--out", "out", "--ray", "local", "--workers", "1")
    (run,) = tmp_path.glob("out/*/*Reinforce/seed0")
    assert read_yaml(run / "config.yaml").items() >= (parts | {"habit_weight": 0.5}).items()
    assert json.loads((run / "run.json").read_text())["status"] == "finished"
    command("evaluate", run, "--episodes", "2")  # the user's own run needs no flag


def test_a_mirror_carries_changes_and_removals(tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    unpack({"run.json": b"1", "checkpoints/a": b"2", "same": b"3"}, here)
    mirror = Mirror(here)
    unpack(mirror.changes(), there)
    unpack({"run.json": b"4", "checkpoints/a": None, "checkpoints/b": b"5"}, here)
    changes = mirror.changes()
    assert list(changes) == ["checkpoints/b", "run.json", "checkpoints/a"]
    unpack(changes, there)
    assert Mirror(there).changes() == {"checkpoints/b": b"5", "same": b"3", "run.json": b"4"}
    with pytest.raises(RunError, match="not inside"):
        unpack({"../outside": b""}, there)
