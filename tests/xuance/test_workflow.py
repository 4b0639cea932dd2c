import pickle
import runpy
import shutil
import sys
import zipfile
from argparse import Namespace
from pathlib import Path

import jax
import numpy as np
import pytest
from toy_envs import Depot
from xuance_configs import config, written

import covey
from covey.algorithms.registry import ALGORITHMS
from covey.cli.main import main
from covey.core.errors import RunError, SettingsError
from covey.storage.metrics import read_metrics
from covey.studies.plan.identity import identity
from covey.studies.plan.runs import seed_runs

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def own_folder_and_registry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = dict(covey.REGISTRY_ENV)
    yield
    covey.REGISTRY_ENV.clear()
    covey.REGISTRY_ENV.update(before)


def depot_config(**changes):
    covey.REGISTRY_ENV["Depot"] = Depot
    small = {"parallels": 4, "batch_size": 6, "buffer_size": 200, "start_training": 8}
    own = {"env_name": "Depot", "env_id": "north", "limit": 3, "env_workers": 0}
    rest = {"training_frequency": 8, "use_actions_mask": True, "verbose": False}
    return config("qmix", **small | own | rest | changes)


def qmix(**changes):
    configs = Namespace(**depot_config(**changes))
    return covey.QMIX_Agents(config=configs, envs=covey.make_envs(configs))


def learned(agents):
    state = agents._run.trainer.state.common.train
    return jax.device_get((state.policy.weights, *state.state[:2]))


def same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_each_algorithm_has_its_class():
    classes = [getattr(covey, name) for name in dir(covey) if name.endswith("_Agents")]
    built_in = [name for name, algorithm in ALGORITHMS.items() if algorithm.built_in]
    assert sorted(cls.algo for cls in classes) == sorted(built_in)


def test_training_goes_on_and_models_load(tmp_path):
    first, second = qmix(), qmix(seed=2)
    assert first.train_envs.action_space["crane"].n == 4
    first.train(10)
    early = learned(first)
    assert first.train(10)["step"] == first.current_step
    assert 80 <= first.current_step < 88 and not same(early, learned(first))
    path = first.save_model("final_train_model.pth")
    assert path.name == "final_train_model.pth" and path.parents[1] == tmp_path / "models"

    second.load_model(second.model_dir_load)
    assert same(learned(first), learned(second))
    assert len(second.test(7)) == 7
    assert second.train(10)["updates"] > 0 and not same(learned(first), learned(second))

    second.load_model(shutil.copy(path, "alone.pth"))  # without the mixer's file
    weights, _, (target, _) = learned(second)
    assert same(weights, learned(first)[0]) and same(weights, target)
    assert covey.load_policy(path).spec.names == ("robot", "crane")

    with zipfile.ZipFile("torch.pth", "w") as archive:  # the layout that torch.save writes
        archive.writestr("archive/data.pkl", pickle.dumps({"policy": {}}))
    with pytest.raises(RunError, match="does not read PyTorch"):
        second.load_model("torch.pth")
    for agents in (first, second):
        agents.finish()
    with pytest.raises(RunError, match="finished"):
        first.train(1)


def test_a_stored_run_finds_its_class_and_config_again(tmp_path):
    path = written(tmp_path, depot_config(running_steps=40))
    runner = covey.get_runner("qmix", "Depot", "north", path)
    assert runner.run(mode="benchmark", running_steps=60).steps >= 60
    result = runner.run()
    del covey.REGISTRY_ENV["Depot"]
    assert covey.evaluate(result.run_dir, episodes=5).lengths.tolist() == [3] * 5
    assert covey.resume(result.run_dir, running_steps=80).steps >= 80
    assert len(runner.run(mode="test", test_episodes=9).evaluation.returns) == 9
    with pytest.raises(SettingsError, match="did you mean 'test_episodes'"):
        runner.run(mode="test", test_episode=9)


def test_each_seed_reaches_the_class_and_a_timeout_does_not_change_what_a_run_is(tmp_path):
    def cells(**changes):
        path = written(tmp_path, depot_config(seed=3, **changes))
        settings = covey.get_runner("qmix", "Depot", "north", path).settings
        return [
            cell.settings for cell in seed_runs("depot", "qmix", tmp_path, settings, [3, 4], {})
        ]

    assert [settings.env_args["seed"] for settings in cells()] == [3, 4]
    first, *others = map(identity, cells() + cells(env_timeout=600))
    assert others == [first] * 3


def test_environments_for_testing_keep_the_configs_timeout():
    assert covey.make_envs(depot_config(env_timeout=600)).task.config.timeout == 600


def test_a_whole_config_trains_from_the_command(tmp_path, capsys):
    path = written(tmp_path, config("iac"))
    words = "train iac mpe/simple_spread_v3 running_steps=800 --out run --config"
    main([*words.split(), str(path)])
    assert capsys.readouterr().err.count("Note:") == 1
    metrics = read_metrics(tmp_path / "run")
    assert metrics["updates"][-1] == 26  # two episodes of 26 slots, two slots to a rollout
    assert set(metrics["learning_rate"]) == {5e-4}
    agents = qmix()
    with pytest.raises(RunError, match="does not fit"):
        agents.load_model("run")
    agents.finish()


def test_the_example_learns_and_loads_its_model(monkeypatch, capsys):
    scores = []
    for test in "01":
        monkeypatch.setattr(sys, "argv", ["script", "--test", test])
        runpy.run_path(str(EXAMPLES / "xuance_style.py"), run_name="__main__")
        scores.append(float(capsys.readouterr().out.split()[-1]))
    # The best play that ignores the demand of 0 to 6 loses 12/7 an hour, for 24 hours.
    assert scores[0] == scores[1] > -0.5 * 24 * 12 / 7
    del covey.REGISTRY_ENV["Generators"]
    with pytest.raises(SettingsError, match="defined in a script"):
        covey.evaluate(next(Path("models").glob("**/*.pth")))
