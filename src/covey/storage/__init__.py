"""The run folder: settings, metrics, checkpoints and policies."""
