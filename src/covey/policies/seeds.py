"""How deployed agents get their random numbers from one common seed."""

import hashlib

import numpy as np


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big")


def shared_signal(seed: int, step: int, size: int) -> int:
    """The same for every agent, in any process or language."""
    return _digest(f"signal:{seed}:{step}") % size


def private_generator(seed: int | None, name: str) -> np.random.Generator:
    """Independent of every other agent's, and of the signal."""
    return np.random.default_rng(None if seed is None else _digest(f"private:{seed}:{name}"))
