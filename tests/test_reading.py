"""How observations are read: image layouts, scaling down, dtypes and origins."""

import json
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image
from probes import optimised
from random_policies import team

import covey
from covey.algorithms.resolve import fit_to_task, resolve
from covey.core.observations import encode_observation
from covey.core.spaces import Box, Discrete
from covey.envs.preprocessing import as_configured, read_as
from covey.envs.registry import make_task
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.storage import migrations

QUICK = {"parallels": 8, "horizon_size": 4, "test_episode": 8, "env_workers": 0, "verbose": False}


def pair(space):
    return team((space, space), (Discrete(2), Discrete(2)))


def configured(spec, **given):
    settings = resolve({"algo": "iac", "task": "python/a:b"}, given).settings
    return as_configured(spec, settings.image_layout, settings.image_size, settings.use_obsnorm)


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    ("shape", "high", "read"),
    [
        ((5, 9, 30), 255, (5, 9, 30)),
        ((9, 9, 1), 3, (9, 9, 1)),
        ((84, 84, 3), 255, (84, 84, 3)),
        ((10, 16, 26), 1, (10, 16, 26)),
        ((3, 9, 12), 255, (9, 12, 3)),
        ((4, 84, 84), 255, (84, 84, 4)),
        ((12, 60, 80), 255, (60, 80, 12)),
        ((6, 11, 11), 1, (11, 11, 6)),
        ((12, 16), 255, (12, 16, 1)),
        ((12, 16), 3, None),
        ((7, 7, 3), 30, None),
    ],
)
def test_the_shape_decides_the_layout_and_the_dtype_does_not(shape, high, read, dtype):
    assert Box(shape, 0, high, dtype).image_shape == read


def test_a_setting_decides_it_or_is_refused():
    spec = pair(Box((5, 9, 30)))
    assert configured(spec, image_layout="channels_first").image_shape == (9, 30, 5)
    assert configured(spec, image_layout="flat").vector_size == 1350
    with pytest.raises(covey.SettingsError, match="image_layout=flat: no observation"):
        configured(pair(Box((5,))), image_layout="flat")


@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
def test_a_large_frame_is_averaged_as_pillow_does_it(xp):
    frame = np.random.default_rng(0).integers(256, size=(457, 121, 3), dtype=np.uint8)
    spec = pair(Box(frame.shape, 0, 255, "uint8"))
    image = encode_observation(configured(spec), 0, frame, xp)[1]
    np.testing.assert_allclose(np.int32(image), Image.fromarray(frame).reduce(5), atol=1)
    turned = np.ascontiguousarray(frame.swapaxes(0, 1)).swapaxes(0, 1)
    np.testing.assert_allclose(
        np.int32(encode_observation(configured(spec), 0, turned)[1]), image, atol=1
    )
    assert configured(spec, image_size=None).image_shape == frame.shape


def test_a_compiled_task_can_be_read_another_way():
    class Planes(covey.Env):
        spec = pair(Box((5, 9, 30)))
        reset = step = None

        def observe(self, planes):
            return covey.Observation(jnp.zeros((2, 0)), image=planes)

    planes = np.random.default_rng(0).random((2, 5, 9, 30), np.float32)
    task = read_as(Planes(), configured(Planes.spec, image_layout="channels_first"))
    np.testing.assert_array_equal(jax.jit(task.observe)(planes).image, np.moveaxis(planes, 1, 3))


@pytest.mark.parametrize(
    ("box", "read"),
    [
        (Box((5, 9, 30)), (9, 30, 5)),
        (Box((12, 16), 0, 3, "uint8"), (12, 16, 1)),
        (Box((84, 84), 0, 255), None),
        (Box((9, 9, 1), 0, 3, "uint8"), (9, 9, 1)),
    ],
)
def test_format_1_keeps_the_layout_that_it_guessed(box, read):
    assert migrations.spec_from_1(pair(box)).image_shape == read


class Repeat:
    """Name the cue, which `show` puts into an observation of `space`."""

    possible_agents = ("ann",)

    def __init__(self, space, show):
        self.space, self.show = space, show

    def observation_space(self, agent):
        return self.space

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.cue = ["ann"], np.random.default_rng(seed).integers(2)
        return {"ann": np.asarray(self.show(self.cue), self.space.dtype)}, {}

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)

    def step(self, actions):
        self.agents = []
        seen = {"ann": np.asarray(self.show(self.cue), self.space.dtype)}
        return seen, float(actions["ann"] == self.cue), True, False, {}


def spot(cue, shape, shade):
    image = np.zeros(shape)
    image[4 * cue : 4 * cue + 4, 2:6] = shade
    return image


def trained(folder, space, show, steps=1500, **given):
    def task():
        return Repeat(space, show)

    given = QUICK | {"running_steps": steps, "eval_interval": steps} | given
    with optimised():
        return covey.get_runner("iac", task, out=folder, **given).run(), task


@pytest.mark.slow
def test_small_integers_are_learned_exactly_as_their_float_twin(tmp_path):
    results = [
        trained(tmp_path / t, spaces.Box(0, 3, (9, 9, 1), t), lambda c: spot(c, (9, 9, 1), 3))[0]
        for t in ("uint8", "float32")
    ]
    np.testing.assert_array_equal(*(result.metrics["return"] for result in results))
    assert results[0].metrics["return"][-5:].mean() > 0.9


@pytest.mark.slow
def test_a_policy_keeps_its_reading_when_scored_resumed_and_deployed(tmp_path, capsys):
    space, show = spaces.Box(0, 255, (40, 9, 3), np.uint8), lambda c: spot(c, (40, 9, 3), 200)
    result, task = trained(tmp_path, space, show, image_size=10, verbose=True)
    assert "channels last, scaled down 4 times: 10 high and 3 wide" in capsys.readouterr().err
    assert covey.resume(tmp_path, env=task, running_steps=1600).steps >= 1600
    assert covey.evaluate(tmp_path, task, greedy=True).mean_return == 1
    assert covey.watch(tmp_path, task=task).exists()
    agent = result.policy.played(greedy=True).agent("ann")
    assert covey.evaluate(covey.Team({"ann": agent}), task, episodes=8).mean_return == 1


@pytest.mark.slow
def test_a_cue_that_float32_would_lose_is_learned_and_exported(tmp_path):
    def show(cue):
        return [1.7e9 + 1e-3 * cue, 0.5]

    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    result, task = trained(tmp_path / "run", space, show, learning_rate=0.02)
    assert covey.evaluate(result.run_dir, task, greedy=True).mean_return == 1
    assert covey.check(task).ok
    runtime = pytest.importorskip("onnxruntime")
    folder = covey.export(result.run_dir, tmp_path / "out", greedy=True)
    inputs = json.loads((folder / "policy.json").read_text())["agents"]["ann"]["inputs"]
    assert inputs["observation"]["dtype"] == "float64"
    model, mask = runtime.InferenceSession(folder / "ann.onnx"), np.ones(2, bool)
    for cue in (0, 1):
        given = {"observation": np.array(show(cue)), "action_mask": mask}
        assert model.run(["action"], given)[0] == cue


def test_without_fitted_scaling_an_images_bounds_become_0_and_1():
    settings = resolve({"algo": "iac", "task": "python/a:b", "use_obsnorm": False}).settings
    small = Box((9, 9, 1), 1, 3, "uint8")
    spec = team((small, replace(small, high=255)), (Discrete(2), Discrete(2)))
    scaling = Policy.create(
        PolicySpec.of(settings, spec, "softmax"), np.random.default_rng(0)
    ).image_scaling
    np.testing.assert_array_equal(
        scaling(np.uint8([[[1], [1]], [[3], [255]]]))[..., 0], [[0, 0], [1, 1]]
    )


def test_a_large_first_reading_is_not_taken_for_an_origin():
    class NothingSeenYet(Repeat):
        def reset(self, seed=None, options=None):
            super().reset(seed)
            return {"ann": np.array([1e9, 1.7e9])}, {}

        def step(self, actions):
            return {"ann": np.array(self.show(self.cue), float)}, 0.0, False, False, {}

    space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    task = make_task(lambda: NothingSeenYet(space, lambda cue: [cue, 1.7e9 + cue]), env_workers=0)
    assert task.spec.agents[0].observation_space.origin == (0, 1.7e9)


@pytest.mark.parametrize(
    ("agents", "shape", "given", "parallels"),
    [
        (20, (9, 9, 3), {}, 8),
        (6, (9, 9, 3), {}, 32),
        (2, (9, 9, 3), {}, 64),
        (20, (9,), {}, 64),
        (20, (9, 9, 3), {"parallels": 64}, 64),
    ],
)
def test_a_large_team_with_images_plays_fewer_environments(agents, shape, given, parallels):
    spec = team([Box(shape)] * agents, [Discrete(2)] * agents, map(str, range(agents)))
    settings = resolve({"algo": "ippo", "task": "python/a:b", "horizon_size": 16}, given).settings
    assert fit_to_task(settings, spec).parallels == parallels
