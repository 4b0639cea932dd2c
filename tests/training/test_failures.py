import json
import os
import pickle
import re
import zipfile

import jax.numpy as jnp
import numpy as np
import psutil
import pytest
import safetensors.numpy
from small_runs import COMMON, assert_same_run, last_state, snapshot, train
from toy_envs import Walk

import covey
from covey.cli.main import main
from covey.core.spaces import Box, Discrete
from covey.storage.folder import RunFolder
from covey.training import memory

TINY = COMMON | {"actor_hidden_size": [], "critic_hidden_size": [], "use_rnn": False}


class Spoiled(covey.Env):
    """One endless episode, whose reward is NaN at its 30th step."""

    spec = covey.TeamSpec((covey.AgentSpec("only", Box((1,)), Discrete(2)),))

    def reset(self, key):
        return jnp.int32(0)

    def step(self, state, actions, key):
        rewards = jnp.where(state == 29, jnp.nan, jnp.zeros(1))
        return state + 1, covey.Outcome(rewards, state < 0, state > 99, {})

    def observe(self, state):
        return covey.Observation(jnp.ones((1, 1)))


def assert_finite_checkpoints(run):
    assert RunFolder(run).record()["status"] == "failed"
    state = last_state(run)
    assert all(np.isfinite(state[name]).all() for name in state if "common.train" in name)


@pytest.mark.slow
def test_a_nan_reward_stops_the_run_at_its_step(tmp_path):
    given = TINY | {"checkpoint_seconds": 0, "test_steps": 20}  # no evaluation meets it first
    runner = covey.get_runner("iac", Spoiled, out=tmp_path, **given)
    # One slot starts the episode, so 8 rollouts of 4 slots play 31 steps in each of 6 copies.
    with pytest.raises(covey.RunError, match=r"NaN or infinite reward.* step 186") as caught:
        runner.run()
    assert "The last good checkpoint is" in caught.value.__notes__[0]
    assert_finite_checkpoints(tmp_path)


@pytest.mark.parametrize("change", [{"learning_rate": 1e30}, {"reward_scale": 1e30}])
def test_a_loss_that_overflows_names_the_step_and_the_cause(change, tmp_path):
    with pytest.raises(covey.RunError, match=r"infinite.* step \d.*learning_rate.*reward_scale"):
        train("replay", tmp_path, checkpoint_seconds=0, **change)
    assert_finite_checkpoints(tmp_path)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("replay", {"buffer_size": 2_000_000_000, "running_steps": 10**9}),
        ("replay", {"batch_size": 2**20, "sequence_length": 200, "buffer_size": 2000}),
        ("replay", {"q_hidden_size": [4096] * 16}),
        ("actor_critic", {"critic_hidden_size": [4096] * 16}),
        ("actor_critic", {"parallels": 2**20, "horizon_size": 2**16}),
    ],
)
def test_an_absurd_job_is_refused_before_it_is_built(kind, change, tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "available_bytes", lambda _: 4 * 2**30)
    monkeypatch.setattr("covey.training.trainer.Collector", None)
    name, value = next(iter(change.items()))
    message = rf"needs at least [\d,.]+ GB.*4\.0 GB is available.*{name}={re.escape(str(value))}"
    with pytest.raises(covey.SettingsError, match=message):
        train(kind, tmp_path / "run", **change)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("kind", ["replay", "actor_critic"])
@pytest.mark.slow
def test_the_first_estimate_is_below_the_compiled_programs(kind, tmp_path, monkeypatch):
    sizes = []
    monkeypatch.setattr(memory, "require_memory", lambda *given: sizes.append(given[-1]))
    result = train(kind, tmp_path, running_steps=60)
    assert 0 < memory.least_bytes(result.settings, result.policy.policy.spec) < max(sizes)


def flip_last_byte(path):
    data = path.read_bytes()
    path.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("the file's code was run",)


def write_pytorch(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", pickle.dumps(Trap()))


def make_newer(path):
    text = path.read_bytes()
    path.write_bytes(re.sub(rb'(format_version"?: ?"?)\d', rb"\g<1>9", text, count=1))


DAMAGE = {
    "checksum is wrong": flip_last_byte,
    "is damaged": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "damaged, or": lambda path: path.write_bytes(b""),
    "does not read PyTorch": write_pytorch,
    "pickled files": lambda path: path.write_bytes(pickle.dumps(Trap())),
    "is not a Covey": lambda path: safetensors.numpy.save_file({"w": np.ones(3)}, path),
    "format version 9.*upgrade": make_newer,
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_file_gets_a_clear_error(message, run, capsys):
    for path in (run / "policy.safetensors", *RunFolder(run).checkpoints()):
        DAMAGE[message](path)
    before = snapshot(run)
    for subcommand in ("evaluate", "resume"):
        with pytest.raises(SystemExit, match="1"):
            main([subcommand, str(run)])
        assert re.search(f"^covey: {re.escape(str(run))}.*{message}", capsys.readouterr().err)
    assert snapshot(run) == before


@pytest.mark.parametrize("name", ["config.yaml", "run.json"])
def test_a_newer_run_is_left_alone(name, run):
    make_newer(run / name)
    before = snapshot(run)
    with pytest.raises(covey.RunError, match="format version 9"):
        covey.resume(run)
    assert snapshot(run) == before


def test_a_damaged_checkpoint_gives_way_to_an_older_one(unbroken, tmp_path, capsys):
    train("replay", tmp_path, checkpoint_seconds=0)
    flip_last_byte(RunFolder(tmp_path).checkpoints()[0])
    (tmp_path / "run.json").write_text("{")
    covey.resume(tmp_path)
    assert "using an older checkpoint" in capsys.readouterr().err
    assert_same_run(tmp_path, unbroken("replay"))


def test_what_is_not_a_run_or_policy_is_named(run, tmp_path):
    with pytest.raises(covey.RunError, match="not a run folder"):
        covey.resume(tmp_path / "nothing")
    with pytest.raises(covey.RunError, match="there is no policy"):
        covey.load_policy(tmp_path)
    with pytest.raises(covey.RunError, match="not a Covey policy"):
        covey.load_policy(RunFolder(run).checkpoints()[0])
    assert not (tmp_path / "nothing").exists()


class Fragile(Walk):
    """Fails on each copy's 60th step for as long as the file `switch` exists."""

    def __init__(self, switch):
        super().__init__(limit=7)
        self.switch, self.lived = switch, 0

    def step(self, actions):
        self.lived += 1
        if self.lived == 60 and os.path.exists(self.switch):
            raise RuntimeError("the belt snapped")
        return super().step(actions)


@pytest.mark.slow
def test_a_failing_python_environment_leaves_a_run_that_resumes_and_no_worker(tmp_path):
    switch, run, others = tmp_path / "switch", tmp_path / "run", psutil.Process().children(True)
    switch.touch()
    settings = TINY | {"env_args": {"switch": str(switch)}, "running_steps": 800}
    with pytest.raises(covey.TaskError, match="the belt snapped"):
        covey.get_runner("iac", Fragile, out=run, env_workers=1, **settings).run()
    assert set(psutil.Process().children(True)) <= set(others)
    assert_finite_checkpoints(run)
    saved = last_state(run)
    assert 300 < saved["common.steps"] < 360
    assert not saved["per_env.cursor.timestep.ended"].any()
    switch.unlink()
    result = covey.resume(run, env=Fragile, env_workers=0)
    assert result.steps >= 800
    assert result.metrics["step"][0] == json.loads(saved["rows"].tobytes())[0]["step"]
    # An episode that ran on across the restart would be longer.
    assert set(result.metrics["episode_length"][1:]) == {7}
    assert set(result.metrics["return"][1:]) == {10.5}
