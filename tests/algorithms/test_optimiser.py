import jax
import numpy as np
import optax
import pytest
from probes import Kitchen, settings_for

from covey.algorithms import optimiser

SHAPES = {"wide": (16, 24), "tall": (24, 16), "narrow": (24, 3), "bias": (24,)}


@pytest.mark.parametrize("name", ["adam", "muon"])
def test_each_parameter_set_moves_as_optax_moves_it_alone(name):
    rng = np.random.default_rng(0)

    def draw():
        return {k: rng.standard_normal((2, *shape), np.float32) for k, shape in SHAPES.items()}

    settings = settings_for("iac", Kitchen(), optimizer=name, use_grad_clip=False)
    start, gradients = draw(), [draw() for _ in range(3)]
    weights, state = start, optimiser.initial_state(settings, start)
    step = jax.jit(lambda *given: optimiser.descend(settings, *given, 0.1))
    for gradient in gradients:
        weights, state, _ = step(weights, gradient, state)

    for key in SHAPES:
        reference = optax.adam(0.1)
        if name == "muon" and key in ("wide", "tall"):
            reference = optax.chain(
                optax.trace(0.9, nesterov=True),
                optax.contrib.scale_by_muon(ns_steps=3, beta=0.0, nesterov=False),
                optax.scale(-0.1 * 0.8 * 24**0.5),
            )
        for index in range(2):
            expected = start[key][index]
            memory = reference.init(expected)
            for gradient in gradients:
                change, memory = reference.update(gradient[key][index], memory)
                expected = expected + change
            np.testing.assert_allclose(weights[key][index], expected, atol=1e-4)


def test_a_zero_gradient_is_orthogonalised_to_zero():
    assert not np.asarray(optimiser.orthogonalised(np.zeros((1, 16, 20), np.float32))).any()


def test_each_parameter_set_is_clipped_by_its_own_norm():
    given = {"optimizer": "adam", "use_grad_clip": True, "grad_clip_norm": 1.0}
    settings = settings_for("iac", Kitchen(), **given)
    gradients = {"a": np.float32([[3], [0.3], [0]]), "b": np.float32([[4], [0.4], [0]])}
    start = optimiser.initial_state(settings, gradients)
    _, state, norm = jax.jit(lambda g: optimiser.descend(settings, g, g, start, 0.1))(gradients)
    clipped = state.mu / (1 - optimiser.MOMENTUM)
    np.testing.assert_allclose(clipped, [[0.6, 0.8], [0.3, 0.4], [0, 0]], rtol=1e-5)
    assert norm == pytest.approx(5.5 / 3)
