"""Schedules, counted in environment steps."""

from covey.core.trajectories import Array


def linear(start: float, end: float, steps: Array, over: Array) -> Array:
    # Plain arithmetic, so that Python numbers never touch a device.
    early = steps < over
    return early * (start + (end - start) * (steps / over)) + (1 - early) * end
