import io
import json
import os
import stat
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from small_runs import stop_at, train

import covey
from covey.storage.folder import RunFolder
from covey.storage.metrics import MetricsLog
from covey.training.progress import Display


def test_a_callback_logs_its_own_metric_and_stops_the_run(tmp_path):
    def measure(progress):
        progress.log("policy/steps", progress.policy.origin.steps)
        assert progress.metrics["step"] == progress.step

    result = train("replay", tmp_path, callbacks=[measure, stop_at(800)])
    assert 800 <= result.steps < 824
    assert result.metrics["policy/steps"][1:].tolist() == result.metrics["step"][1:].tolist()
    final = covey.evaluate(tmp_path, episodes=5, seed=result.settings.seed).mean_return
    assert result.mean_return == final and np.isfinite(result.metrics["eval_return"][-1])
    assert RunFolder(tmp_path).record()["status"] == "stopped"
    longer = covey.resume(tmp_path, callbacks=measure)
    assert np.isfinite(longer.metrics["policy/steps"][1:]).all()


@pytest.mark.parametrize("name", ["=1+1", "step", "eval_return", "a,b\n"])
def test_a_metric_name_that_would_do_harm_is_refused(name, tmp_path):
    with pytest.raises(covey.SettingsError, match="metric"):
        train("replay", tmp_path, callbacks=lambda progress: progress.log(name, 1))


def test_tensorboard_reads_each_row_once_after_a_resume(run):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    metrics = covey.resume(run, running_steps=3000).metrics
    events = EventAccumulator(str(run / "tensorboard")).Reload().Scalars("td_loss")
    assert [event.step for event in events] == metrics["step"][1:].tolist()
    np.testing.assert_allclose([event.value for event in events], metrics["td_loss"][1:], rtol=1e-6)


@pytest.mark.slow
def test_wandb_gets_the_rows_and_a_resumed_run_keeps_its_id(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for kind in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / kind))
    import wandb

    run = tmp_path / "run"
    try:
        train("replay", run, logger="wandb", project_name="kitchen", callbacks=stop_at(600))
        steps = covey.resume(run).metrics["step"][1:]
    finally:
        wandb.teardown()
    files = list(run.glob("wandb/offline-run-*/*.wandb"))
    assert {file.stem for file in files} == {f"run-{RunFolder(run).record()['id']}"}
    stored = b"".join(file.read_bytes() for file in files)
    assert b"kitchen" in stored
    assert stored.count(b"td_loss") >= len(steps)


@pytest.mark.parametrize(("failed", "exit_code"), [(False, 0), (True, 1)])
def test_wandb_gets_each_row_at_once_and_hears_of_a_failure(
    failed, exit_code, tmp_path, monkeypatch
):
    wandb = mock.Mock()
    monkeypatch.setitem(sys.modules, "wandb", wandb)
    settings = covey.get_runner("iac", "games/climbing", logger="wandb").settings
    log = MetricsLog(RunFolder(tmp_path), settings, [], "id")
    log.add(row := {"step": 8, "seconds": 1.0, "steps_per_second": 8.0})
    log.close(failed)
    log.close()
    sent = [mock.call.log(row, step=8, commit=True), mock.call.finish(exit_code=exit_code)]
    assert wandb.init.return_value.mock_calls == sent


def test_a_missing_wandb_is_named_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(covey.SettingsError, match=r"install .\.\[wandb\]"):
        train("replay", tmp_path / "run", logger="wandb")
    assert not (tmp_path / "run").exists()


def test_progress_is_plain_lines_off_a_terminal(tmp_path, capsys):
    train("replay", tmp_path, verbose=True)
    printed = capsys.readouterr().err
    assert 10 <= printed.count(" of 2,400  return ") <= 12
    assert not {"\x1b", "\r"} & set(printed)


def test_progress_is_a_bar_on_a_terminal(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    display = Display(verbose=True)
    display.start(0, 200)
    display.show(50, {"return": -3.0})
    display.stop()
    assert "25%" in terminal.getvalue()
    assert "return -3" in terminal.getvalue()


def test_policies_can_be_shared_like_any_other_file(unbroken):
    run = unbroken("replay")
    assert (
        len({stat.S_IMODE((run / n).stat().st_mode) for n in ("policy.safetensors", "run.json")})
        == 1
    )


@pytest.mark.slow
def test_loading_a_policy_imports_no_environment(unbroken):
    script = (
        "import covey, json, sys; team = covey.load_policy(sys.argv[1]); team.reset(0);"
        "team.act({'agent_0': [0.0] * team.spec.vector_size}); print(json.dumps(list(sys.modules)))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, unbroken("actor_critic")])
    packages = (
        "gymnasium",
        "pettingzoo",
        "mpe2",
        "covey.envs.builtin.mpe",
        "covey.envs.builtin.games",
    )
    assert not [name for name in json.loads(printed) if name.startswith(packages)]
