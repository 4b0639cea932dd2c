"""Convolution as patches times a matrix.

On a CPU, the gradients of XLA's own convolution are up to ten times slower inside a compiled loop.
"""

import math

import jax
import jax.numpy as jnp

from covey.core.trajectories import Array

ROWS_IN_A_BLOCK = 1024


@jax.custom_vjp
def _product(patches: Array, weight: Array) -> Array:
    """[image, place, input] times [input, output]."""
    return patches @ weight


def _backward(saved: tuple[Array, Array], gradients: Array) -> tuple[Array, Array]:
    patches, weight = saved
    images, places, _ = patches.shape
    # One sum over every patch would be twice as slow as many short ones, which fit in a cache.
    together = math.gcd(images, 2 ** (ROWS_IN_A_BLOCK // places).bit_length())
    blocks = (x.reshape(-1, together * places, x.shape[-1]) for x in (patches, gradients))
    return gradients @ weight.T, jnp.einsum("bri,bro->bio", *blocks).sum(0)


_product.defvjp(lambda patches, weight: (patches @ weight, (patches, weight)), _backward)


def _tiles(maps: Array, height: int, width: int) -> Array:
    """The patches of a window that moves by its own size."""
    rows = maps.reshape(-1, height, maps.shape[2] // width, width * maps.shape[3])
    return jnp.stack([rows[:, row] for row in range(height)], 2)


def _overlapping(maps: Array, height: int, width: int, stride: tuple[int, ...]) -> Array:
    def pixel(row: int, column: int) -> Array:
        """The same pixel of every patch."""
        images, rows, columns, channels = maps.shape
        ends = images, rows - height + row + 1, columns - width + column + 1, channels
        return jax.lax.slice(maps, (0, row, column, 0), ends, (1, *stride, 1))

    lines = [jnp.stack([pixel(row, at) for at in range(width)], 3) for row in range(height)]
    return jnp.stack(lines, 3)


def convolve(maps: Array, kernel: Array, stride: tuple[int, ...]) -> Array:
    """[image, row, column, input] by [row, column, input, output], with "SAME" padding."""
    height, width, _, outputs = kernel.shape
    margins = jax.lax.padtype_to_pads(maps.shape[1:3], (height, width), stride, "SAME")
    sides = [-(-side // step) for side, step in zip(maps.shape[1:3], stride, strict=True)]
    maps = jax.lax.optimization_barrier(jnp.pad(maps, [(0, 0), *margins, (0, 0)]))
    if stride == (height, width):
        patches = _tiles(maps, height, width)
    else:
        patches = _overlapping(maps, height, width, stride)
    patches = jax.lax.optimization_barrier(patches).reshape(len(maps), math.prod(sides), -1)
    return _product(patches, kernel.reshape(-1, outputs)).reshape(len(maps), *sides, outputs)
