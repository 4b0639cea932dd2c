from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import flat, jit, shaken

from covey.maths.scaling import Scaling
from covey.networks.convolution import convolve
from covey.networks.layers import ImageEncoder
from covey.networks.sharing import Sharing


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def xla_convolve(maps, kernel, stride):
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(maps, kernel, stride, "SAME", dimension_numbers=layout)


def scaling_of(images):
    """Another for each channel."""
    shape, channels = (
        (*images.shape[:-3], images.shape[-1]),
        np.arange(images.shape[-1], dtype="f4"),
    )
    return Scaling(*(np.broadcast_to(x, shape) for x in (channels / 3, 1 + channels, 1 + channels)))


def our_encoder(encoder, images):
    return encoder(images, scaling_of(images))


def xla_encoder(encoder, images):
    centre, scale, limit = (x[..., None, None, :] for x in scaling_of(images))
    images = jnp.clip((images - centre) / scale, -limit, limit)
    maps = images.reshape(-1, *images.shape[-3:])
    for kernel, bias, stride in zip(encoder.kernels, encoder.biases, encoder.strides, strict=True):
        maps = jax.nn.relu(xla_convolve(maps, kernel, stride) + bias)
    features = maps.reshape(*images.shape[:-3], -1) @ encoder.output.weight + encoder.output.bias
    return jax.nn.relu(features)


def assert_same_values_and_gradients(ours, truth, *arguments):
    def both(function, *arguments):
        outputs, back = jax.vjp(function, *arguments)
        return outputs, back(normal(*outputs.shape))

    results = (jax.tree.leaves(jit(partial(both, f))(*arguments)) for f in (ours, truth))
    for actual, expected in zip(*results, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(flat(actual), flat(expected), atol=1e-5 * abs(expected).max())


@pytest.mark.parametrize(
    ("maps", "window", "stride"),
    [
        ((2, 84, 84, 3), (5, 5), (5, 5)),
        ((3, 13, 22, 2), (4, 7), (4, 7)),
        ((2, 9, 12, 4), (3, 4), (3, 4)),
        ((3, 9, 11, 5), (3, 3), (1, 1)),
        ((3, 8, 7, 1), (3, 3), (2, 2)),
        ((2, 9, 61, 3), (3, 4), (1, 4)),
        ((1, 2, 1, 3), (3, 3), (2, 2)),
        ((30, 17, 17, 2), (3, 3), (2, 2)),
    ],
)
def test_a_convolution_matches_xlas(maps, window, stride):
    ours, truth = (partial(f, stride=stride) for f in (convolve, xla_convolve))
    assert_same_values_and_gradients(ours, truth, normal(*maps), normal(*window, maps[-1], 6))


@pytest.mark.parametrize(("sets", "shape"), [((0, 0, 0), (9, 45, 2)), ((0, 1, 0), (43, 63, 3))])
def test_the_encoder_matches_xlas_convolutions_for_any_sharing(sets, shape):
    sharing, rng = Sharing(sets), np.random.default_rng(0)
    encoder = shaken(sharing.stack(lambda: ImageEncoder.create(rng, shape)))
    ours, truth = (partial(sharing.apply, f) for f in (our_encoder, xla_encoder))
    assert_same_values_and_gradients(ours, truth, encoder, normal(2, 3, 3, *shape))


def test_training_an_encoder_runs_none_of_xlas_convolutions():
    """On a CPU, their gradients are up to ten times slower inside a loop."""
    encoder = ImageEncoder.create(np.random.default_rng(0), (84, 84, 3))
    gradient = jax.grad(lambda encoder: our_encoder(encoder, jnp.zeros((2, 84, 84, 3))).sum())
    assert "stablehlo.convolution" not in jax.jit(gradient).lower(encoder).as_text()
