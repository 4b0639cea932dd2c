import gc
import os
import platform
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pytest

# Tests run side by side, so each keeps to one device; those about devices start their own process.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
# Most tests compile for far longer than they run. See `optimised` in probes.py.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# Tracing makes millions of small objects, and the collector would walk them over and over.
gc.set_threshold(100_000)

EXTRAS = {"ray": "ray", "onnxruntime": "export", "optuna": "tune", "av": "video", "wandb": "wandb"}
# Started first, so that no core is left to finish a long file alone.
LONGEST = ["test_learning", "test_docs", "test_presets", "test_study", "test_cluster"]


def pytest_addoption(parser: pytest.Parser):
    explanation = "leave out the tests that this file lists, and add to it those that pass"
    parser.addoption("--passed", metavar="FILE", help=explanation)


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


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]):
    if (record := config.option.passed) and Path(record).exists():
        passed = set(Path(record).read_text("utf-8").splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]
    places = {name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(LONGEST)))


def pytest_terminal_summary(terminalreporter, config: pytest.Config):
    if config.option.passed and not hasattr(config, "workerinput"):
        with open(config.option.passed, "a", encoding="utf-8") as record:
            record.writelines(f"{r.nodeid}\n" for r in terminalreporter.stats.get("passed", ()))
    missing = [f"{extra} (no {name})" for name, extra in EXTRAS.items() if not find_spec(name)]
    if missing:
        terminalreporter.write_line(
            f"Extras left out on Python {platform.python_version()}: {', '.join(missing)}"
        )
