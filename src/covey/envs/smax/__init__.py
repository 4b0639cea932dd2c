"""SMAX: StarCraft-style unit combat against a scripted enemy."""

from covey.config.tasks.smax import Options
from covey.envs.smax.env import Smax


def make(options: Options) -> Smax:
    return Smax(options)
