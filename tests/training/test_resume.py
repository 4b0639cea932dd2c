import itertools
import os
import random
import resource
import signal
import time

import equinox as eqx
import numpy as np
import pytest
from small_runs import (
    COMMON,
    KINDS,
    assert_same_run,
    command,
    failing_at,
    last_state,
    snapshot,
    stop_at,
    train,
    wait_for,
)

import covey
from covey.algorithms import resolve
from covey.config.files import dump_yaml
from covey.storage.files import load_arrays, save_arrays
from covey.storage.folder import RunFolder
from covey.storage.metrics import read_metrics
from covey.training.evaluation import Evaluator


def saved_steps(run):
    return [int(path.stem.removeprefix("step_")) for path in RunFolder(run).checkpoints()]


def start(kind, tmp_path, **changes):
    settings = COMMON | KINDS[kind] | changes
    (tmp_path / "given.yaml").write_text(dump_yaml(settings))
    names = settings["algo"], settings["task"]
    return command("train", *names, "--config", tmp_path / "given.yaml", "--out", tmp_path / "run")


@pytest.mark.parametrize(("kind", "kills"), [("actor_critic", 1), ("replay", 2)])
@pytest.mark.slow
def test_a_killed_run_ends_with_the_same_bits(kind, kills, unbroken, tmp_path):
    expected, run, moments = unbroken(kind), tmp_path / "run", random.Random(0)
    for kill in range(kills):
        # Saving all the time makes it likely that the kill lands in a write.
        with command("resume", run) if kill else start(kind, tmp_path, checkpoint_seconds=0) as job:
            wait_for(lambda k=kill: max(saved_steps(run), default=0) > 700 * (k + 1), job)
            time.sleep(moments.uniform(0, 0.005))
            job.kill()
        assert job.returncode == -signal.SIGKILL
        assert covey.load_policy(run).origin.steps > 0
    covey.resume(run)
    assert_same_run(run, expected)
    assert not [path for path in run.rglob(".*") if path.name != ".lock"]


@pytest.mark.slow
def test_sigterm_saves_and_a_second_writer_is_refused(unbroken, tmp_path):
    unbroken("replay")
    run = tmp_path / "run"
    with start("replay", tmp_path, running_steps=10**9, verbose=True) as job:
        try:
            wait_for((run / "best_policy.safetensors").exists, job)
            with pytest.raises(covey.RunError, match="another process is writing"):
                covey.resume(run)
            with pytest.raises(covey.RunError, match="already in use"):
                train("replay", run)
        finally:
            job.terminate()
        printed = job.stderr.read()
    record = RunFolder(run).record()
    assert (job.returncode, record["status"]) == (128 + signal.SIGTERM, "interrupted")
    assert saved_steps(run) == [record["steps"]]
    assert f"covey resume {run}" in printed


@pytest.fixture
def keyboard():
    """Ctrl-C raises, even where the tests were started with it ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield lambda: signal.raise_signal(signal.SIGINT)
    signal.signal(signal.SIGINT, earlier)


@pytest.mark.parametrize("kind", KINDS)
def test_ctrl_c_saves_even_if_a_launcher_repeats_it(
    kind, keyboard, unbroken, tmp_path, monkeypatch
):
    monkeypatch.setattr("covey.training.interrupts.ECHO_SECONDS", 3600)
    with pytest.raises(KeyboardInterrupt):
        train(kind, tmp_path, callbacks=lambda now: now.step >= 1000 and (keyboard(), keyboard()))
    assert 1000 <= saved_steps(tmp_path)[0] < 1024
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    covey.resume(tmp_path)
    assert_same_run(tmp_path, unbroken(kind))


def test_a_later_ctrl_c_does_not_wait(keyboard, tmp_path, monkeypatch):
    monkeypatch.setattr("covey.training.interrupts.ECHO_SECONDS", 0.01)
    with pytest.raises(KeyboardInterrupt):
        train("replay", tmp_path, callbacks=lambda _: (keyboard(), time.sleep(0.02), keyboard()))
    assert saved_steps(tmp_path) == []


@pytest.mark.parametrize("scores_before", [0, 3])  # the policy at step 0, or its second way later
def test_ctrl_c_cuts_an_evaluation_short_and_its_row_comes_later(
    scores_before, keyboard, tmp_path, monkeypatch
):
    expected = train("replay", tmp_path / "whole", test_episode=600).run_dir
    rollouts, calls = Evaluator._rollouts, itertools.count()

    def interrupted(*given):
        if next(calls) == scores_before:
            keyboard()
        return rollouts(*given)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Evaluator, "_rollouts", interrupted)
        train("replay", tmp_path / "cut", test_episode=600)
    logged = read_metrics(tmp_path / "cut") if scores_before else {}
    assert not np.isfinite(logged.get("eval_return", [])[1:]).any()
    covey.resume(tmp_path / "cut")
    assert_same_run(tmp_path / "cut", expected)


def test_a_full_disk_leaves_the_last_checkpoint(unbroken, tmp_path):
    """A limit on file sizes makes real writes fail halfway, as a full disk does."""
    limits, before = resource.getrlimit(resource.RLIMIT_FSIZE), {}

    def fill_disk(progress):
        if progress.step >= 1000:
            before.update(snapshot(tmp_path / "checkpoints"))
            resource.setrlimit(
                resource.RLIMIT_FSIZE, (min(map(len, before.values())) // 2, limits[1])
            )

    with pytest.raises(covey.RunError, match=r"cannot write .*step_.*File too large") as caught:
        try:
            train("replay", tmp_path, checkpoint_seconds=0, callbacks=fill_disk)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(tmp_path / "checkpoints") == before
    assert str(max(before)) in caught.value.__notes__[0]
    covey.resume(tmp_path)
    assert_same_run(tmp_path, unbroken("replay"))


def test_a_callback_that_fails_loses_nothing(unbroken, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train("replay", tmp_path, callbacks=failing_at(1200, ZeroDivisionError()))
    assert RunFolder(tmp_path).record()["status"] == "failed"
    assert saved_steps(tmp_path)[0] >= 1200
    covey.resume(tmp_path)
    assert_same_run(tmp_path, unbroken("replay"))


def test_a_run_killed_before_its_first_checkpoint_starts_again(unbroken, tmp_path):
    with pytest.raises(SystemExit):
        train("replay", tmp_path, callbacks=failing_at(700, SystemExit()))
    assert saved_steps(tmp_path) == []
    covey.resume(tmp_path)
    assert_same_run(tmp_path, unbroken("replay"))


@pytest.mark.slow
def test_more_devices_and_then_fewer(tmp_path):
    train("replay", tmp_path, devices=2, callbacks=stop_at(800))
    assert "as 1 device" in RunFolder(tmp_path).record()["device"]
    with command("resume", tmp_path, env=os.environ | {"JAX_NUM_CPU_DEVICES": "2"}) as job:
        assert job.wait() == 0, job.stderr.read()
    assert "as 2 devices" in RunFolder(tmp_path).record()["device"]
    metrics = covey.resume(tmp_path, running_steps=3000).metrics
    assert "as 1 device" in RunFolder(tmp_path).record()["device"]
    assert (metrics["step"] // 200).tolist() == list(range(16))
    assert np.isfinite(metrics["td_loss"][1:]).all()


def test_extending_keeps_epsilon_the_fingerprint_and_a_learning_rate(run):
    rows, before = (run / "metrics.csv").read_text(), covey.load_policy(run).policy
    result = covey.resume(run, running_steps=24_000, log_interval=2000, eval_interval=10**6)
    assert (run / "metrics.csv").read_text().startswith(rows)
    later = result.metrics["step"] > 2500
    epsilon = result.settings.end_greedy
    np.testing.assert_allclose(result.metrics["epsilon"][later], epsilon, rtol=1e-5)
    assert result.metrics["learning_rate"][later][0] == pytest.approx(0.003 * 5 / 6, rel=0.01)
    after = result.policy.policy
    assert after.progress == pytest.approx(result.steps / 2400)
    assert not eqx.tree_equal(after.weights, before.weights)


def test_resuming_a_finished_run_changes_nothing(run, unbroken):
    assert covey.resume(run).steps == saved_steps(run)[0]
    assert_same_run(run, unbroken("replay"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"running_steps": 1000}, "has already done 2,4"),
        ({"gamma": 0.123}, "gamma cannot change"),
        ({"env_args": {"horizon": 5}}, "env_args cannot change"),
    ],
)
def test_a_change_that_cannot_be_made_touches_nothing(change, message, run):
    before = snapshot(run)
    with pytest.raises(covey.SettingsError, match=message):
        covey.resume(run, **change)
    assert snapshot(run) == before


def test_a_run_whose_checkpoints_were_deleted_is_not_trained_over(run):
    for path in RunFolder(run).checkpoints():
        path.unlink()
    before = snapshot(run)
    with pytest.raises(covey.RunError, match=r"lost its checkpoints.*init_from"):
        covey.resume(run)
    assert snapshot(run) == before


def test_a_new_preset_does_not_reach_an_old_run(run, monkeypatch):
    config = run / "config.yaml"
    lines = config.read_text().splitlines(keepends=True)
    config.write_text("".join(line for line in lines if not line.startswith("use_layer_norm")))
    monkeypatch.setattr(resolve, "preset", lambda *_: {"use_layer_norm": True})
    assert not covey.resume(run).settings.use_layer_norm


def test_a_task_whose_state_has_a_new_layout_restarts_its_episodes(run, capsys):
    path = RunFolder(run).checkpoints()[0]
    arrays, header = load_arrays(path, "checkpoint")
    older = {name.replace(".cursor.env", ".cursor.env.old"): x for name, x in arrays.items()}
    save_arrays(path, "checkpoint", older, header)
    covey.resume(run)
    assert "episodes restart" in capsys.readouterr().err
    state = last_state(run)
    assert state["per_env.cursor.timestep.ended"].all()
    learned = [name for name in arrays if name.startswith(("common.train.", "per_env.algorithm."))]
    assert learned and all(np.array_equal(state[name], arrays[name]) for name in learned)


def test_a_new_run_starts_from_anothers_policy(run, tmp_path):
    fresh = tmp_path / "fresh"
    with pytest.raises(SystemExit):
        train("replay", fresh, init_from=run, seed=5, callbacks=failing_at(0, SystemExit()))
    first, source = last_state(fresh), last_state(run)
    weights = [name for name in source if name.startswith("common.train.policy.weights")]
    assert weights
    assert all(np.array_equal(first[name], source[name]) for name in weights)
    assert (first["common.steps"], first["common.train.updates"]) == (0, 0)
    (run / "policy.safetensors").unlink()
    assert covey.resume(fresh).steps >= 2400


@pytest.mark.parametrize(
    ("change", "part"),
    [({"q_hidden_size": [6]}, "architecture"), ({"task": "games/two_step"}, "spaces")],
)
def test_a_policy_of_another_shape_is_refused(change, part, run, tmp_path):
    with pytest.raises(covey.RunError, match=f"does not fit.*{part}"):
        train("replay", tmp_path / "fresh", init_from=run, **change)
    assert not (tmp_path / "fresh").exists()


def test_old_checkpoints_are_pruned_and_the_best_policy_is_kept(tmp_path):
    result = train("actor_critic", tmp_path, checkpoint_seconds=0, keep_checkpoints=3)
    assert len(saved_steps(tmp_path)) == 3
    assert saved_steps(tmp_path)[0] == result.steps == result.policy.origin.steps
    best_step = result.metrics["step"][1 + np.nanargmax(result.metrics["eval_return"][1:])]
    assert covey.load_policy(tmp_path, best=True).origin.steps == best_step


@pytest.mark.slow
def test_a_short_q_run_that_is_extended_gets_the_buffer_of_the_longer_run(tmp_path):
    def slots(run):
        return last_state(run)["per_env.algorithm.moves.0"].shape

    train("replay", tmp_path / "short", buffer_size=None, running_steps=100)
    few = slots(tmp_path / "short")
    covey.resume(tmp_path / "short", running_steps=2400)
    train("replay", tmp_path / "long", buffer_size=None)
    assert slots(tmp_path / "short") == slots(tmp_path / "long") > few
