"""Pytrees as named arrays. The names are part of the stored format."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from covey.core.errors import RunError


def named_arrays(tree: Any) -> dict[str, Any]:
    pairs = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in pairs}


def layout(arrays: Mapping[str, Any]) -> dict[str, str]:
    return {name: f"{array.dtype}{list(array.shape)}" for name, array in arrays.items()}


def fill[Tree](
    template: Tree, arrays: Mapping[str, np.ndarray], source: object, rings: tuple[str, ...] = ()
) -> Tree:
    """`template` with every array replaced. All of `arrays` must find a place of their shape.

    Those whose names start with one of `rings` may have any length on their second axis.
    """
    wanted = named_arrays(template)
    for name in wanted.keys() & arrays.keys():
        if name.startswith(rings):
            envs, _, *rest = wanted[name].shape
            shape = (envs, arrays[name].shape[1], *rest)
            wanted[name] = jax.ShapeDtypeStruct(shape, wanted[name].dtype)
    sides = layout(arrays), layout(wanted)
    for name in sorted(wanted.keys() | arrays.keys()):
        stored, needed = (side.get(name, "absent") for side in sides)
        if stored != needed:
            raise RunError(f"{source} does not fit: its {name} is {stored}, but should be {needed}")
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
