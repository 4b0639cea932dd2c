"""Dense and convolutional layers. NumPy initialises them, so that nothing compiles at the start."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array
from covey.maths.scaling import Scaling
from covey.networks.convolution import convolve


@jax.custom_jvp
def relu(values: Array) -> Array:
    """Its slope is read from its output, so that its input need not be kept."""
    return jnp.maximum(values, 0)


relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "tanh": jnp.tanh,
    "leaky_relu": partial(jax.nn.leaky_relu, negative_slope=0.01),
    "elu": jax.nn.elu,
    "sigmoid": jax.nn.sigmoid,
}
HIDDEN_GAIN = 2**0.5


def orthogonal(rng: np.random.Generator, rows: int, columns: int, gain: Array = 1.0) -> np.ndarray:
    basis, triangle = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return np.ascontiguousarray(gain * (basis if rows >= columns else basis.T), np.float32)


def layer_norm(values: Array) -> Array:
    centred = values - values.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)


def weight_gradient(inputs: Array, gradients: Array) -> Array:
    """`inputs.T @ gradients`, with the narrower one really transposed.

    XLA's CPU backend would fold the transposition into a product up to ten times slower.
    """
    if inputs.shape[1] <= gradients.shape[1]:
        return jax.lax.optimization_barrier(inputs.T) @ gradients
    return jax.lax.optimization_barrier(jax.lax.optimization_barrier(gradients.T) @ inputs).T


@jax.custom_vjp
def product(inputs: Array, weight: Array) -> Array:
    """[row, input] times [input, output]."""
    return inputs @ weight


product.defvjp(
    lambda inputs, weight: (inputs @ weight, (inputs, weight)),
    lambda saved, gradients: (gradients @ saved[1].T, weight_gradient(saved[0], gradients)),
)


class Dense(eqx.Module):
    weight: Array
    bias: Array

    @classmethod
    def create(
        cls, rng: np.random.Generator, inputs: int, outputs: int, gain: Array = HIDDEN_GAIN
    ) -> Self:
        return cls(orthogonal(rng, inputs, outputs, gain), np.zeros(outputs, np.float32))

    def __call__(self, values: Array) -> Array:
        rows = values.reshape(math.prod(values.shape[:-1]), values.shape[-1])
        return (product(rows, self.weight) + self.bias).reshape(*values.shape[:-1], -1)


class Layer(eqx.Module):
    """A dense layer, or the share of one GRU gate that comes from the inputs."""

    dense: Dense
    shared_weight: Array | None

    @classmethod
    def create(
        cls, rng: np.random.Generator, own: int, shared: int, outputs: int, gain: Array
    ) -> Self:
        both = Dense.create(rng, own + shared, outputs, gain)
        return cls(Dense(both.weight[:own], both.bias), both.weight[own:] if shared else None)

    def __call__(self, rows: Array, shared: Array | None) -> Array:
        values = self.dense(rows)
        if self.shared_weight is None:
            return values
        assert shared is not None
        from_shared = product(jax.lax.collapse(shared, 0, 2), self.shared_weight)
        by_slot = values.reshape(len(from_shared), -1, values.shape[1])
        return (by_slot + from_shared[:, None]).reshape(values.shape)


class ImageEncoder(eqx.Module):
    """Three convolutions and a dense layer. The first one's stride grows with the image."""

    kernels: tuple[Array, ...]
    biases: tuple[Array, ...]
    output: Dense
    strides: tuple[tuple[int, ...], ...] = eqx.field(static=True)

    FEATURES = 64
    LARGEST_MAP = 20
    CELLS_IN_A_CHUNK = 1536

    @classmethod
    def create(cls, rng: np.random.Generator, shape: tuple[int, ...], square: bool = True) -> Self:
        sides, channels = np.array(shape[:2]), shape[2]
        patch = -(-sides // cls.LARGEST_MAP)
        patch = np.minimum(patch.max(), sides) if square else patch
        kernels, strides = [], []
        for width, stride in ((16, patch), (32, (2, 2)), (32, (2, 2))):
            window = np.maximum(stride, 3).tolist()
            weights = orthogonal(rng, window[0] * window[1] * channels, width, HIDDEN_GAIN)
            kernels.append(weights.reshape(*window, channels, width))
            strides.append(tuple(map(int, stride)))
            sides, channels = -(-sides // stride), width
        biases = tuple(np.zeros(kernel.shape[-1], np.float32) for kernel in kernels)
        output = Dense.create(rng, int(sides.prod()) * channels, cls.FEATURES)
        return cls(tuple(kernels), biases, output, tuple(strides))

    def __call__(self, images: Array, scaling: Scaling) -> Array:
        """[..., height, width, channels] to [..., FEATURES]. `scaling` is [..., channels]."""
        leading = images.shape[:-3]
        count, rows = math.prod(leading), images.shape[-3:]
        given = images.reshape(count, *rows), jax.tree.map(lambda x: x.reshape(count, -1), scaling)
        cells = math.prod(rows[:2]) // math.prod(self.strides[0])
        size = 2 ** (self.CELLS_IN_A_CHUNK // max(cells, 1)).bit_length()
        if count <= size:
            return self._encode(given).reshape(*leading, -1)

        def in_chunks(array: Array) -> Array:
            spare = [(0, -count % size), *[(0, 0)] * (array.ndim - 1)]
            return jnp.pad(array, spare, "edge").reshape(-1, size, *array.shape[1:])

        # A few images at a time stay in the cache, which repays computing them again backwards.
        features = jax.lax.map(
            jax.checkpoint(lambda chunk: self._encode(chunk)), jax.tree.map(in_chunks, given)
        )
        return features.reshape(-1, self.FEATURES)[:count].reshape(*leading, -1)

    def _encode(self, given: tuple[Array, Scaling]) -> Array:
        images, scaling = given
        # Whole rows are scaled at once, as so short an axis as the channels does not vectorise.
        of_rows = jax.tree.map(lambda x: jnp.tile(x[:, None], images.shape[2]), scaling)
        maps = of_rows(jax.lax.collapse(images, 2)).reshape(images.shape)
        for kernel, bias, stride in zip(self.kernels, self.biases, self.strides, strict=True):
            maps = relu(convolve(maps, kernel, stride) + bias)
        return relu(self.output(jax.lax.collapse(maps, 1)))
