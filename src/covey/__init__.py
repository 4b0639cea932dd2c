"""Covey: cooperative multi-agent reinforcement learning."""
