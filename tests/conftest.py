import os

# Tests run side by side, so each keeps to one device; those about devices start their own process.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "1")
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
