"""Packages that tests compare with, and that not every Python can run."""

import pytest


def mpe2_task(name):
    """mpe2 installs beside an older pettingzoo, but then its tasks cannot be imported."""
    return pytest.importorskip(f"mpe2.{name}", exc_type=ImportError)
