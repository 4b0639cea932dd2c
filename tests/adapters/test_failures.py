import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from toy_envs import Walk

from covey.core.errors import SettingsError, TaskError
from covey.envs.registry import adapt

PLACE = "toy, environment 2, episode 1, step 3: "


def workers_of(pid=None):
    children = psutil.Process(pid).children()
    return [child for child in children if "covey.envs.vector.worker" in str(child.cmdline())]


def failure(fault, workers=0, timeout=60.0):
    env_args = {"fault": fault, "fault_seed": 12}
    task = adapt(Walk, env_args, name="toy", env_workers=0, env_timeout=timeout)
    task.env_workers = workers  # after the trial episode, which saves starting a worker for it
    pool = task.open(4)
    pool.reset([10, 11, 12, 13])
    started = workers_of()
    with pytest.raises(TaskError) as caught:
        for _ in range(3):
            pool.step(np.zeros((4, 2), int))
    assert len(started) == workers
    assert not any(worker.is_running() for worker in started)
    assert str(caught.value).startswith(PLACE)
    return str(caught.value).removeprefix(PLACE)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan", "agent 'b': the observation holds NaN"),
        ("nan_reward", "agent 'b': the reward holds NaN"),
        ("shape", "agent 'b': the observation has shape (1,), but its space has (3,)"),
        ("missing", "agent 'b' is alive, but has no observation"),
        ("no_action", "agent 'b' is alive, but has no legal action"),
        ("stranger", "there is a reward for 'c', which is not one of the agents"),
    ],
)
def test_bad_values_name_the_environment_step_and_agent(fault, message):
    assert failure(fault) == message


@pytest.mark.parametrize(
    ("fault", "workers", "message"),
    [
        ("raise", 0, "RuntimeError: the belt snapped"),
        ("raise", 2, "RuntimeError: the belt snapped"),
        ("sys_exit", 0, "SystemExit: 3"),
        ("segfault", 1, "its process died (signal 11"),
        ("sleep", 0, "no answer within env_timeout=2 seconds"),
        ("sleep", 1, "no answer within env_timeout=2 seconds"),
        ("stuck_in_c", 1, "no answer within env_timeout=2 seconds"),
    ],
)
@pytest.mark.slow
def test_failures_show_the_users_traceback(fault, workers, message):
    report = failure(fault, workers, timeout=2 if "timeout" in message else 60)
    assert report.startswith(message)
    assert "toy_envs.py" in report and "in misbehave" in report
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)


def test_a_worker_that_exits():
    assert failure("exit", workers=1) == "its process died (exit code 7)"


def test_a_hang_outside_the_main_thread():
    with ThreadPoolExecutor() as threads:
        assert "in misbehave" in threads.submit(failure, "spin", timeout=2).result()


def test_what_cannot_be_pickled_runs_in_the_main_process():
    lock = threading.Lock()

    def factory():
        with lock:
            return Walk()

    assert "runs in the main process" in adapt(factory, {}, name="toy").notices[-1]
    with pytest.raises(SettingsError, match="env_workers=0"):
        adapt(factory, {}, name="toy", env_workers=2)


SCRIPT = """
import signal, sys
import numpy as np
from covey.envs.registry import adapt
from toy_envs import Walk

signal.signal(signal.SIGINT, signal.default_int_handler)  # it may be handed down ignored
print("script ran", flush=True)

class Mine(Walk):
    def misbehave(self, *results):
        assert "jax" not in sys.modules
        if self.seed == 5:
            print("stuck", flush=True)
            super().misbehave(*results)

task = adapt(Mine, {"fault": "stuck_in_c", "fault_step": 1}, name="mine", env_workers=2)
with task.open(2) as pool, task.open(1) as evaluation:
    evaluation.reset([1])
    print(pool.reset([4, 5]).vector.shape, "jax" in sys.modules, flush=True)
    pool.step(np.zeros((2, 2), int))
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_workers_run_a_scripts_class_and_die_with_it(tmp_path, ending):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, "script.py"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as script:
        try:
            lines = [script.stdout.readline().strip() for _ in range(3)]
            workers = workers_of(script.pid)
            script.send_signal(ending)
            # The workers hold the pipe too, so it ends only when all of them have gone.
            rest, _ = script.communicate(timeout=30)
        finally:
            script.kill()
    assert (lines, rest) == (["script ran", "(2, 2, 3) False", "stuck"], "")
    assert len(workers) == 2
