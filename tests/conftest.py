import os

import pytest

# Tests run side by side, so each keeps to one device; those about devices start their own process.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


@pytest.fixture
def optimised(monkeypatch):
    """Compile training as a user's run does, although `make test` turns optimisation off."""
    from covey.training.devices import CPU_OPTIONS

    monkeypatch.setitem(CPU_OPTIONS, "xla_backend_optimization_level", 3)
    monkeypatch.setitem(CPU_OPTIONS, "xla_cpu_use_fusion_emitters", True)
