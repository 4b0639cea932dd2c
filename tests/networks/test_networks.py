import jax
import jax.numpy as jnp
import numpy as np
import pytest
from probes import Kitchen, flat, jit, shaken

from covey.networks.architecture import Architecture
from covey.networks.gru import gru
from covey.networks.inputs import Inputs
from covey.networks.layers import ACTIVATIONS, layer_norm, product
from covey.networks.network import Network
from covey.networks.sharing import Sharing

TIME, ENVS, AGENTS, OWN, SHARED, WIDTH = 7, 11, 5, 4, 6, 8
GROUPS = Sharing((0, 1, 0, 2, 0))
run = jit(Network.__call__)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def textbook_gru(weights, from_inputs, memory, keep):
    def step(memory, now):
        (reset_x, update_x, new_x), kept = now
        reset_h, update_h, new_h = (memory @ weight for weight in weights)
        reset, update = jax.nn.sigmoid(reset_x + reset_h), jax.nn.sigmoid(update_x + update_h)
        output = (1 - update) * jnp.tanh(new_x + reset * new_h) + update * memory
        return output * kept, output

    return jax.lax.scan(step, memory, (from_inputs, keep))[1]


def value_and_gradients(function, *arguments):
    def both(*arguments):
        outputs, back = jax.vjp(function, *arguments)
        return outputs, back(normal(*outputs.shape, seed=9))

    return flat(jit(both)(*arguments))


@pytest.mark.parametrize("steps", [1, TIME])
def test_the_gru_and_its_backward_pass_match_plain_autodiff(steps):
    weights, from_inputs = tuple(normal(3, WIDTH, WIDTH) / 2), tuple(normal(3, steps, ENVS, WIDTH))
    arguments = (weights, from_inputs, normal(ENVS, WIDTH))
    keep = (normal(steps, ENVS, 1) > -0.6).astype("f4")
    ours, truth = (
        value_and_gradients(lambda *each, f=function: f(*each, keep), *arguments)
        for function in (gru, textbook_gru)
    )
    np.testing.assert_allclose(ours, truth, atol=2e-5)


def test_layer_norm_and_its_backward_pass_match_plain_autodiff():
    values = 3 * normal(TIME, WIDTH) + 1
    truth = value_and_gradients(lambda x: jax.nn.standardize(x, epsilon=1e-5), values)
    np.testing.assert_allclose(value_and_gradients(layer_norm, values), truth, atol=1e-5)


@pytest.mark.parametrize("outputs", [OWN, WIDTH])
def test_a_layers_backward_pass_matches_plain_autodiff(outputs):
    arguments = (normal(TIME, SHARED), normal(SHARED, outputs))
    ours = value_and_gradients(lambda *both: ACTIVATIONS["relu"](product(*both)), *arguments)
    truth = value_and_gradients(lambda rows, weight: jax.nn.relu(rows @ weight), *arguments)
    np.testing.assert_allclose(ours, truth, atol=1e-5)


def example(sharing=GROUPS):
    inputs = Inputs(normal(TIME, ENVS, AGENTS, OWN), normal(TIME, ENVS, SHARED))
    shape = Architecture((9,), WIDTH, (10,), "tanh", layer_norm=True)
    network = shaken(
        Network.create(np.random.default_rng(0), shape, sharing, None, inputs, np.ones(2))
    )
    return network, inputs, normal(ENVS, AGENTS, WIDTH), np.zeros((TIME, ENVS), bool)


def test_a_second_episode_runs_as_if_it_were_alone():
    network, inputs, memory, never = example()
    ended = never.copy()
    ended[2, 1] = True
    together = run(network, inputs, memory, ended)[0]
    second_first = jax.tree.map(lambda leaf: np.roll(leaf, -3, axis=0), inputs)
    alone = run(network, second_first, 0 * memory, never)[0]
    np.testing.assert_allclose(together[3:, 1], alone[:4, 1], atol=1e-6)
    # The episode's last slot, and the other environments, keep their memories.
    unbroken = run(network, inputs, memory, never)[0]
    np.testing.assert_array_equal(together[:3], unbroken[:3])
    np.testing.assert_array_equal(together[:, ::2], unbroken[:, ::2])
    assert np.abs(together[3, 1] - unbroken[3, 1]).max() > 0.01


def test_step_by_step_equals_the_whole_sequence():
    network, inputs, memory, _ = example()
    ended = normal(TIME, ENVS) > 0.5
    whole = np.asarray(run(network, inputs, memory, ended)[0])
    for time in range(TIME):
        now, ends = jax.tree.map(lambda leaf, time=time: leaf[time, None], (inputs, ended))
        outputs, (memory,) = jax.device_get(run(network, now, memory, ends))
        np.testing.assert_allclose(outputs[0], whole[time], atol=1e-5)


def test_unequal_groups_each_get_their_own_outputs_and_gradients():
    network, inputs, memory, ended = example()
    one_set = jax.tree.structure(example(Sharing((0,) * AGENTS))[0])

    @jit
    def pull(network, weights):
        outputs, back = jax.vjp(lambda network: network(inputs, memory, ended)[0], network)
        return outputs, back(weights)[0]

    weights = normal(TIME, ENVS, AGENTS, 2)
    outputs, gradient = jax.device_get(pull(network, weights))
    for index in range(GROUPS.n_sets):
        members = np.equal(GROUPS.set_of_agent, index)
        own = one_set.unflatten([leaf[index, None] for leaf in jax.tree.leaves(network)])
        own_outputs, own_gradient = jax.device_get(pull(own, weights * members[:, None]))
        np.testing.assert_allclose(outputs[:, :, members], own_outputs[:, :, members], atol=1e-5)
        part = [leaf[index] for leaf in jax.tree.leaves(gradient)]
        np.testing.assert_allclose(flat(part), flat(own_gradient), atol=1e-4)


@pytest.mark.parametrize(
    ("mode", "sets"), [(True, (0, 0, 0)), (False, (0, 1, 2)), ("group", (0, 0, 1))]
)
def test_sharing_follows_the_agents_names(mode, sets):
    assert Sharing.of(Kitchen.spec, mode).set_of_agent == sets


def test_pooling_sums_over_each_group():
    assert jit(GROUPS.pool)(np.array([1, 2, 4, 8, 16], "f4")).tolist() == [21, 2, 21, 8, 21]
