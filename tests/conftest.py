import os

# Tests run side by side, so each keeps to one device; those about devices start their own process.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
# Most tests compile for far longer than they run. See `optimised` in probes.py.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
