"""The tutorial's batteries, under a name that needs only `benchmarks/` on the path."""

from batteries import Batteries, rule

__all__ = ["Batteries", "rule"]
