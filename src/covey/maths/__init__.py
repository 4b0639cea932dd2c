"""Returns, distributions, statistics and schedules, as pure functions."""
