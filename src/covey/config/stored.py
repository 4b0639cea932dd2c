"""Task options as plain data for files, and back, with nothing changed on the way."""

import sys
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np

NOT_STORED, TUPLE, ITEMS = "not_stored", "python_tuple", "python_items"


def to_stored(value: Any, built_in: bool = False) -> Any:
    """What cannot be stored becomes a mark, so that it is asked for again and never guessed.

    A `built_in` task takes a list for an array, and a name for a member of an enumeration.
    """

    def store(part: Any) -> Any:
        return to_stored(part, built_in)

    if isinstance(value, np.generic) or (built_in and hasattr(value, "tolist")):
        return store(value.tolist())
    if built_in and isinstance(value, Enum):
        return value.name.lower()
    if type(value) in (str, int, float, bool, type(None)):
        return value
    if type(value) is list:
        return list(map(store, value))
    if type(value) is tuple:
        return {TUPLE: list(map(store, value))}
    if type(value) is not dict:
        return {NOT_STORED: type(value).__name__}
    if all(type(key) is str for key in value):
        return {key: store(part) for key, part in value.items()}
    return {ITEMS: [[store(key), store(part)] for key, part in value.items()]}


def from_stored(value: Any) -> Any:
    if type(value) is list:
        return list(map(from_stored, value))
    if type(value) is not dict:
        return value
    if value.keys() == {TUPLE}:
        return tuple(from_stored(value[TUPLE]))
    if value.keys() == {ITEMS} and is_whole(value):
        return dict(from_stored(value[ITEMS]))
    return {key: from_stored(part) for key, part in value.items()}


def in_full(value: Any) -> str:
    """A `repr` that tells arrays apart. NumPy's own leaves out digits and entries."""
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
        return repr(value)


def is_whole(value: Any) -> bool:
    """Whether nothing in `value` was lost in storing it."""
    if isinstance(value, Mapping):
        return NOT_STORED not in value and all(map(is_whole, value.values()))
    return not isinstance(value, list | tuple) or all(map(is_whole, value))
