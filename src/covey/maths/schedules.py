"""Schedules, counted in environment steps."""

from covey.config.settings import Settings
from covey.core.trajectories import Array


def linear(start: float, end: float, steps: Array, over: Array) -> Array:
    # Plain arithmetic, so that Python numbers never touch a device.
    early = steps < over
    return early * (start + (end - start) * (steps / over)) + (1 - early) * end


def epsilon(settings: Settings, steps: Array) -> Array:
    return linear(settings.start_greedy, settings.end_greedy, steps, settings.decay_step_greedy)


def learning_rate_factor(settings: Settings, steps: Array) -> Array:
    end = settings.end_factor_lr_decay if settings.use_linear_lr_decay else 1.0
    return linear(1.0, end, steps, settings.running_steps)
