"""JAX primitives that ONNX lacks, written in JAX with simpler ones.

Each takes the primitive's inputs, and its parameters by name.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from covey.core.trajectories import Array


def spread(x: Array, gaps: Sequence[int], filler: Array) -> Array:
    """Put `gaps[axis]` fillers between neighbours, as interior padding and dilation do."""
    for axis, gap in enumerate(gaps):
        if gap:
            size, apart = x.shape[axis], jnp.expand_dims(x, axis + 1)
            fill = jnp.full((*x.shape[: axis + 1], gap, *x.shape[axis + 1 :]), filler, x.dtype)
            x = lax.collapse(jnp.concatenate([apart, fill], axis + 1), axis, axis + 2)
            x = lax.slice_in_dim(x, 0, size + gap * (size - 1), axis=axis)
    return x


def gathered_places(shape: tuple[int, ...], indices: Array, **params: Any) -> tuple[Array, Array]:
    """Where in its flattened operand a gather finds each output, and whether that is in bounds."""
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    every = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
    at_zero = lax.gather(every, np.zeros(indices.shape, np.int32), numbers, sizes, mode="clip")
    axes, asked = numbers.start_index_map, indices.astype(np.int32)
    starts = jnp.clip(asked, 0, np.array([shape[axis] - sizes[axis] for axis in axes], np.int32))
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in axes], np.int32)
    for_each_slice = (starts * strides).sum(-1), (starts == asked).all(-1)
    shift, inside = (jnp.expand_dims(each, numbers.offset_dims) for each in for_each_slice)
    return at_zero + shift, inside


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    axes = tuple(range(x.ndim))
    numbers = lax.GatherDimensionNumbers(axes, (), axes)
    return lax.gather(x, jnp.stack(starts), numbers, slice_sizes, mode="clip")


def _pool(combine: Callable, padding_value: float, x: Array, **params: Any) -> Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        limits = jnp.iinfo(x.dtype)
        padding_value = min(max(padding_value, limits.min), limits.max)
    pairs = zip(params["padding"], params["base_dilation"], strict=True)
    x = lax.pad(x, np.array(padding_value, x.dtype), [(*ends, step - 1) for ends, step in pairs])
    window, steps = np.array(params["window_dimensions"]), np.array(params["window_dilation"])
    span = x.shape - (window - 1) * steps
    corners = (offset * steps for offset in np.ndindex(*window))
    return reduce(
        combine, (lax.slice(x, at, at + span, params["window_strides"]) for at in corners)
    )


def _split(x: Array, sizes: Sequence[int], axis: int) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in edges]


def _integer_pow(x: Array, y: int) -> Array:
    power = reduce(jnp.multiply, [x] * abs(y)) if y else jnp.ones_like(x)
    return power if y >= 0 else 1 / power


REWRITES: dict[str, Callable[..., Any]] = {
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(low, x), high),
    "dynamic_slice": _dynamic_slice,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "exp2": lambda x, **_: jnp.exp(x * math.log(2)),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "integer_pow": _integer_pow,
    "is_finite": lambda x: jnp.abs(x) < np.inf,
    "log1p": lambda x, **_: jnp.log(1 + x),
    "log2": lambda x, **_: jnp.log(x) / math.log(2),
    "ne": lambda x, y: ~(x == y),
    "reduce_window_max": partial(_pool, jnp.maximum, -np.inf),
    "reduce_window_min": partial(_pool, jnp.minimum, np.inf),
    "reduce_window_sum": partial(_pool, jnp.add, 0),
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "split": _split,
    "square": lambda x: x * x,
    "stack": lambda *parts, axis: jnp.concatenate([jnp.expand_dims(x, axis) for x in parts], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
}
