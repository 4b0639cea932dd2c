"""Typed settings, presets and the task catalogue. Nothing here imports JAX."""
