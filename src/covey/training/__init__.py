"""Rollouts, the compiled training program, evaluation and devices."""
