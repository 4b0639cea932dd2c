"""Workers rely on no feature that a build of Python may lack."""

import os
import signal
import threading

import numpy as np
from toy_envs import Walk

from covey.envs.registry import adapt

OPTIONAL = "memfd_create", "sched_setaffinity", "sched_getaffinity", "sched_setscheduler"


def test_workers_run_where_os_lacks_optional_functions(tmp_path, monkeypatch):
    removal = f"import os\nfor name in {OPTIONAL}:\n    vars(os).pop(name, None)\n"
    monkeypatch.setattr(os, "process_cpu_count", os.cpu_count)  # as it is on such a build
    (tmp_path / "sitecustomize.py").write_text(removal)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    for name in OPTIONAL:
        monkeypatch.delattr(os, name, raising=False)

    def factory():
        env = Walk()
        env.see = lambda _: np.array([os.getpid(), sum(hasattr(os, n) for n in OPTIONAL), 0.0])
        return env

    task = adapt(factory, {}, name="toy", env_workers=0)
    task.env_workers = 2
    with task.open(2) as pool:
        pool.reset([0, 1])
        pids, present, _ = pool.step(np.zeros((2, 2), int))[0].vector[:, 0].T
    assert len({os.getpid(), *pids.tolist()}) == 3 and not present.any()


def test_opening_a_pool_does_not_wait_for_a_worker():
    task = adapt(Walk, {}, name="toy", env_workers=0)
    task.env_workers, pools = 1, []
    (worker,) = task._worker_set.start(1)
    worker.process.send_signal(signal.SIGSTOP)
    opening = threading.Thread(target=lambda: pools.append(task.open(2)), daemon=True)
    opening.start()
    opening.join(60)  # only so that a failure ends
    opened_while_stopped = bool(pools)
    worker.process.send_signal(signal.SIGCONT)
    assert opened_while_stopped
    with pools[0] as pool:
        assert pool.reset([0, 1]).vector.shape == (2, 2, 3)
