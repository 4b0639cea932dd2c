"""Schedules, counted in environment steps."""

from covey.core.trajectories import Array


def linear(start: float, end: float, steps: Array, over: Array) -> Array:
    # Plain arithmetic, so that Python numbers never touch a device.
    early = steps < over
    return early * (start + (end - start) * (steps / over)) + (1 - early) * end


def geometric(start: float | None, end: float, steps: Array, over: Array, floor: float) -> Array:
    """By equal factors, after adding `floor`, so that an end may be 0. No `start`, no change."""
    if start is None:
        return end
    return (start + floor) * ((end + floor) / (start + floor)) ** linear(0, 1, steps, over) - floor


def lengthening(start: float | None, end: float, steps: Array, over: Array) -> Array:
    """A discount or a lambda whose horizon, 1 / (1 - value), grows by equal factors."""
    return end if start is None else 1 - geometric(1 - start, 1 - end, steps, over, floor=1e-3)
