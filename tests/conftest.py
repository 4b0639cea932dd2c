import os
import platform
import shutil
import tempfile
from importlib.util import find_spec

import pytest

# Tests run side by side, so each keeps to one device; those about devices start their own process.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
# Most tests compile for far longer than they run. See `optimised` in probes.py.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")

EXTRAS = {"ray": "ray", "onnxruntime": "export", "optuna": "tune", "av": "video", "wandb": "wandb"}


def pytest_configure(config: pytest.Config):
    """Keep the tests out of the user's own record of trusted code, and out of their cache."""
    if hasattr(config, "workerinput"):  # a worker has inherited the folder
        return
    home = tempfile.mkdtemp()
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    os.environ["XDG_STATE_HOME"] = home
    # A cache with no size limit, as JAX enforces one by reading every entry for each new one.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{home}/compiled")
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")


def pytest_terminal_summary(terminalreporter):
    missing = [f"{extra} (no {name})" for name, extra in EXTRAS.items() if not find_spec(name)]
    if missing:
        terminalreporter.write_line(
            f"Extras left out on Python {platform.python_version()}: {', '.join(missing)}"
        )
