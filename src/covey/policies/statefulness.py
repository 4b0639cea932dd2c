"""Whether a script may remember something from one call to the next.

One that does must be shown a single episode at a time. The answer comes from reading its code and
all that the code names, and is yes wherever there is doubt, which only costs speed.
"""

import dis
import enum
import inspect
import sys
import sysconfig
from collections.abc import Iterator
from functools import partial
from numbers import Number
from types import CodeType
from typing import Any

import numpy as np

_CONSTANTS = (Number, str, bytes, range, slice, enum.Enum, np.generic, np.dtype, type(None))
_LIBRARIES = (sysconfig.get_path("stdlib"),)
_PURE_PACKAGES = {"numpy", "scipy", "jax", *sys.builtin_module_names}
_REBINDS = {"STORE_GLOBAL", "DELETE_GLOBAL", "STORE_ATTR", "DELETE_ATTR", "IMPORT_NAME"}
_WRITES = {"STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR"}
_CHANGING_CALLS = {
    *("append", "extend", "insert", "pop", "popitem", "remove", "clear", "update", "setdefault"),
    *("add", "discard", "sort", "reverse", "shuffle", "fill", "put", "copyto", "at", "heapq"),
}
_REFLECTION = {"globals", "vars", "setattr", "eval", "exec", "__dict__"}


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _from_library(value: Any) -> bool:
    """Modules, functions and classes of NumPy, SciPy, JAX and Python itself."""
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    package = str(name).partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_standard = package in sys.stdlib_module_names and file.startswith(_LIBRARIES)
    return package in _PURE_PACKAGES or is_standard


def _changes_data(code: CodeType) -> bool:
    """Whether it could change a list, dict, set or array in place."""
    steps = list(dis.get_instructions(code))
    in_place = any(step.opname == "BINARY_OP" and step.argrepr.endswith("=") for step in steps)
    names_out = any(isinstance(each, tuple) and "out" in each for each in code.co_consts)
    writes = not _WRITES.isdisjoint(step.opname for step in steps)
    return in_place or names_out or writes or not _CHANGING_CALLS.isdisjoint(code.co_names)


def _rebinds(function: Any, code: CodeType) -> bool:
    outer = function.__code__.co_freevars
    return not _REFLECTION.isdisjoint(code.co_names) or any(
        step.opname in _REBINDS or (step.opname == "STORE_DEREF" and step.argval in outer)
        for step in dis.get_instructions(code)
    )


def may_remember(script: Any) -> bool:
    waiting: list[tuple[Any, frozenset[str]]] = [(script, frozenset())]
    seen: dict[tuple, Any] = {}
    holds_data = changes_data = False
    while waiting:
        value, names = waiting.pop()  # `names` are the attributes that may be read from it
        if isinstance(value, _CONSTANTS) or (id(value), names) in seen:
            continue
        seen[id(value), names] = value
        parts: list[Any] = []
        if isinstance(value, np.ufunc) or (
            inspect.isbuiltin(value) and inspect.ismodule(value.__self__)
        ):
            continue
        if isinstance(value, partial):
            parts = [value.func, *value.args, *value.keywords.values()]
        elif type(value) in (list, set, dict, np.ndarray):
            holds_data = True
            plain_array = isinstance(value, np.ndarray) and value.dtype != object
            parts = [] if plain_array else [*(value.values() if type(value) is dict else value)]
        elif isinstance(value, tuple | frozenset):
            parts = [*value]
        elif not (inspect.isfunction(value) or inspect.ismodule(value) or inspect.isclass(value)):
            return True  # an object, a bound method or a generator
        elif _from_library(value) and not getattr(value, "__closure__", None):
            continue
        elif inspect.isfunction(value):
            codes = list(_with_inner(value.__code__))
            if any(_rebinds(value, code) for code in codes):
                return True
            changes_data |= any(map(_changes_data, codes))
            names = frozenset(name for code in codes for name in code.co_names)
            parts = [value.__globals__[name] for name in names & value.__globals__.keys()]
            parts += [cell.cell_contents for cell in value.__closure__ or ()]
            parts += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
            parts += vars(value).values()
        else:
            parts = [getattr(value, name, None) for name in names]
        waiting += [(part, names) for part in parts]
    return holds_data and changes_data
