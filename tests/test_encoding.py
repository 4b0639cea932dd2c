import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.core import encoding, observations
from covey.core.spaces import choices, from_gymnasium, to_gymnasium
from covey.core.spec import AgentSpec, TeamSpec

SIZES = st.integers(1, 4)
DISCRETE = st.builds(spaces.Discrete, SIZES, start=st.integers(-2, 2))
MULTI = st.builds(spaces.MultiDiscrete, st.lists(SIZES, min_size=1, max_size=3))
BOXES = st.lists(SIZES, max_size=2).map(lambda shape: spaces.Box(-2, 3, tuple(shape)))
IMAGES = st.sampled_from(
    [
        spaces.Box(0, 255, (8, 9, 3), np.uint8),
        spaces.Box(0, 255, (2, 10, 8), np.uint8),
        spaces.Box(0, 255, (9, 11), np.uint8),
        spaces.Box(0, 1, (8, 8, 1)),
    ]
)
OBSERVED = st.recursive(
    DISCRETE | MULTI | BOXES | IMAGES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("xyz"), inner, min_size=1).map(spaces.Dict)
    ),
    max_leaves=4,
)
QUICK = settings(max_examples=40, deadline=None, derandomize=True)


def team(observed, actions):
    pairs = enumerate(zip(observed, actions, strict=True))
    return TeamSpec(tuple(AgentSpec(f"a{i}", *map(from_gymnasium, pair)) for i, pair in pairs))


def sample(space):
    space.seed(0)
    return space.sample()


@QUICK
@given(st.lists(OBSERVED, min_size=1, max_size=3))
def test_spaces_and_observations_come_back(observed):
    spec = team(observed, [spaces.Discrete(2)] * len(observed))
    for index, space in enumerate(observed):
        assert to_gymnasium(spec.agents[index].observation_space) == space
        value = sample(space)
        vector, image = observations.encode_observation(spec, index, value)
        assert vector.shape == (spec.vector_size,)
        assert getattr(image, "shape", None) == spec.image_shape
        decoded = observations.decode_observation(spec, index, vector, image)
        assert data_equivalence(spaces.flatten(space, decoded), spaces.flatten(space, value))


@QUICK
@given(st.one_of([st.lists(kind, min_size=1, max_size=3) for kind in (DISCRETE, MULTI, BOXES)]))
def test_actions_and_masks_come_back(actions):
    spec = team([spaces.Discrete(2)] * len(actions), actions)
    for index, space in enumerate(actions):
        encoded = encoding.encode_action(spec, index, sample(space))
        assert encoded.shape == encoding.action_shape(spec)[1:]
        np.testing.assert_array_equal(encoding.decode_action(spec, index, encoded), sample(space))
        if not isinstance(space, spaces.Box):
            size = sum(choice.n for choice in choices(spec.agents[index].action_space))
            mask = np.random.default_rng(size).integers(2, size=size)
            padded = encoding.encode_mask(spec, index, mask)
            assert not (padded & ~spec.action_slots[index]).any()
            np.testing.assert_array_equal(encoding.decode_mask(spec, index, padded), mask)


@pytest.mark.parametrize("xp", [np, jnp])
def test_a_hand_worked_observation(xp):
    mixed = spaces.Dict(door=spaces.Discrete(3, start=1), place=spaces.Box(0, 9, (2,)))
    spec = team([mixed, spaces.Box(0, 1, (6,))], [spaces.Discrete(2)] * 2)
    vector, _ = observations.encode_observation(spec, 0, {"place": [7, 8], "door": 2}, xp)
    assert vector.tolist() == [0, 1, 0, 7, 8, 0]


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (spaces.Discrete(3), 3, "outside its space"),
        (spaces.Discrete(3), 1.5, "outside its space"),
        (spaces.Box(0, 1, (2, 3)), np.zeros((3, 2)), "has shape"),
        (spaces.Box(0, 1, (1,)), None, "not numeric"),
        (spaces.Dict(x=spaces.Discrete(2)), {"y": 0}, r"\['x'\] is missing"),
        (spaces.Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8, 1), 0.5), "whole numbers"),
        (spaces.Box(0, 255, (8, 8, 1), np.uint8), np.full((8, 8, 1), np.nan), "whole numbers"),
    ],
)
def test_values_that_do_not_fit_are_refused(space, value, message):
    with pytest.raises(ValueError, match=message):
        observations.encode_observation(team([space], [spaces.Discrete(2)]), 0, value)
