"""The examples that add a critic and a mixer from outside the package."""

import runpy
from pathlib import Path

import pytest
from probes import optimised

import covey
from covey.algorithms import registry as algorithms
from covey.core.errors import SettingsError

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def forget_registered_algorithms():
    before = dict(algorithms.ALGORITHMS)
    yield
    algorithms.ALGORITHMS.clear()
    algorithms.ALGORITHMS.update(before)


@pytest.mark.parametrize("name", ["own_critic.py", "own_mixer.py"])
@optimised()
def test_a_part_of_under_60_lines_trains_and_its_policy_loads_without_it(
    name, tmp_path, monkeypatch
):
    assert len((EXAMPLES / name).read_text().splitlines()) < 60
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    algorithms.ALGORITHMS.popitem()
    (run,) = (tmp_path / "runs").iterdir()
    team = covey.load_policy(run, greedy=True)
    assert team.act({"agent_0": [1.0], "agent_1": [1.0]}) == {"agent_0": 2, "agent_1": 2}


def test_a_part_that_does_not_fit_its_algorithm_is_refused(tmp_path):
    critic = runpy.run_path(str(EXAMPLES / "own_critic.py"))["critic"]
    with pytest.raises(SettingsError, match="takes a mixer"):
        covey.register_algorithm("mine", like="vdn", critic=critic)
    with pytest.raises(SettingsError, match="built-in"):
        covey.register_algorithm("coma", like="coma", critic=critic)
    covey.register_algorithm("mine", like="iac", critic=critic)
    with pytest.raises(SettingsError, match="values actions"):
        covey.get_runner("mine", "games/climbing", log_dir=tmp_path).run()
