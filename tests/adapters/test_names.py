"""PettingZoo's registry ids, and names that only `from package import name` finds."""

import sys
import warnings

import numpy as np
import pettingzoo
import pytest
from toy_envs import Walk

from covey.core.errors import SettingsError
from covey.envs.random_play import random_actions
from covey.envs.registry import adapt

needs_registry = pytest.mark.skipif(
    not hasattr(pettingzoo, "make"), reason="this pettingzoo has no registry"
)
SMALL = {"x_size": 6, "y_size": 5, "n_pursuers": 3, "n_evaders": 2, "max_cycles": 6}


def local(name, **options):
    return adapt(f"pettingzoo/{name}", options, name="zoo", env_workers=0)


@needs_registry
@pytest.mark.parametrize(
    ("name", "workers"), [("sisl/pursuit-v6", 1), ("sisl/pursuit_v6", 0), ("sisl/pursuit", 0)]
)
def test_an_id_plays_as_pettingzoos_make_does(name, workers):
    task, rng = local(name, **SMALL), np.random.default_rng(0)
    task.env_workers, original = workers, pettingzoo.make("parallel", "sisl/pursuit-v6", **SMALL)
    original.reset(seed=3)
    with task.open(1, render=True) as pool:
        seen = pool.reset([3])
        while original.agents:
            actions = random_actions(task.spec, seen, rng)
            seen, outcome = pool.step(actions)
            rewards = original.step(dict(zip(original.agents, actions[0], strict=True)))[1]
            np.testing.assert_allclose(outcome.rewards[0], list(rewards.values()), rtol=1e-6)
        assert outcome.truncated[0] and pool.render().std() > 0


@needs_registry
@pytest.mark.parametrize("name", ["mpe/simple_spread-v4", "mpe2:mpe/simple_spread-v4"])
def test_another_packages_ids(name):
    task = local(name, N="2", max_cycles=7)
    assert (task.spec.n_agents, task.spec.max_steps, task.config.has_masks) == (2, 7, False)


@needs_registry
@pytest.mark.filterwarnings("ignore:Environment .* was expected to be an instance")
def test_an_id_that_the_script_registered_reaches_workers(monkeypatch):
    spec = pettingzoo.EnvSpec("walk-v0", Walk, {"limit": 1})
    monkeypatch.setitem(pettingzoo.parallel_registry, spec.id, spec)
    task = local("walk-v0")
    task.env_workers = 1
    with task.open(1) as pool:
        pool.reset([0])
        assert pool.step(np.zeros((1, 2), int))[1].truncated[0]


@needs_registry
@pytest.mark.parametrize(
    ("name", "options", "error", "message"),
    [
        ("sisl/persuit-v6", {}, SettingsError, "did you mean 'sisl/pursuit-v6'"),
        ("sisl/pursuit-v1", {}, SettingsError, "did you mean 'sisl/pursuit-v6'"),
        ("pursuit-v6", {}, SettingsError, "did you mean 'sisl/pursuit-v6'"),
        ("sisl/pursuit-v6", {"n_evader": 1}, SettingsError, "did you mean 'n_evaders'"),
    ],
)
def test_wrong_ids_and_options(name, options, error, message):
    with pytest.raises(error, match=message):
        local(name, **options)


def test_a_pettingzoo_without_a_registry(monkeypatch):
    monkeypatch.delattr(pettingzoo, "parallel_registry", raising=False)
    with pytest.raises(SettingsError, match=r"registry, which pettingzoo .* does not have"):
        local("sisl/pursuit-v6")


@needs_registry
def test_a_modules_name_brings_no_deprecation_warning(monkeypatch):
    monkeypatch.delitem(sys.modules, "pettingzoo.sisl.pursuit_v6", raising=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error", DeprecationWarning)
        assert local("pettingzoo.sisl.pursuit_v6", **SMALL).spec.n_agents == 3


def test_a_module_that_its_package_imports_from_elsewhere(tmp_path, monkeypatch):
    (tmp_path / "robots" / "deep").mkdir(parents=True)
    (tmp_path / "robots" / "__init__.py").write_text("from robots.deep import arm_v1\n")
    (tmp_path / "robots" / "deep" / "arm_v1.py").write_text("from toy_envs import Walk as env\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert local("robots.arm_v1").spec.names == ("a", "b")
    with pytest.raises(SettingsError, match=r"did you mean 'robots\.arm_v1'"):
        local("robots.arm_v2")


def test_mamujoco():
    pytest.importorskip("gymnasium_robotics")
    task = local("gymnasium_robotics.mamujoco_v1", scenario="Reacher", agent_conf="2x1")
    assert (task.spec.n_agents, task.spec.action_kind, task.notices) == (2, "box", ())
