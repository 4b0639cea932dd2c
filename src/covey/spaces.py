"""The spaces with which a compiled task describes its agents."""

from covey.core.spaces import Box, Composite, Discrete, MultiDiscrete

__all__ = ["Box", "Composite", "Discrete", "MultiDiscrete"]
