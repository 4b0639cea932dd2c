"""However slow a task is, progress shows and a signal is heeded at the next step."""

import io
import signal
import sys
import threading

import pytest
from lotteries import Lottery

import covey
from covey.storage.folder import RunFolder
from covey.storage.metrics import MetricsLog
from covey.training import progress

SETTINGS = {"parallels": 2, "horizon_size": 50, "running_steps": 150, "eval_interval": 1000}
SETTINGS |= {"test_episode": 2, "env_workers": 0, "verbose": False, "use_rnn": False}
# Episodes of 200 steps: training takes 2 x 99 steps, and each team's score 2 x 200. Step 0 scores
# the policy and a random team, and an evaluation scores the policy both ways.
START = 800
IN_SECOND_ROLLOUT, IN_EVALUATION, IN_FINAL_SCORE = START + 121, START + 251, START + 1101


def started(out, at, event, **changes):
    """A run whose copies call `event` at the `at`th step that they take between them."""
    taken = []

    class Watched(Lottery):
        def step(self, actions):
            taken.append(None)
            if armed and len(taken) == at:
                event()
            return super().step(actions)

    def task():
        return Watched(length=200, pay=-2710)

    armed = False
    run = covey.get_runner("iac", task, out=out, **SETTINGS | changes).job.start()
    armed = True
    taken.clear()
    return run, taken


@pytest.mark.parametrize(
    ("at", "saved"), [(IN_SECOND_ROLLOUT, 98), (IN_EVALUATION, 198), (IN_FINAL_SCORE, 198)]
)
def test_sigterm_is_heeded_at_the_next_slot(at, saved, tmp_path):
    run, taken = started(tmp_path, at, lambda: signal.raise_signal(signal.SIGTERM))
    with run:
        with pytest.raises(SystemExit, match="143"):
            run.train(150)
        assert len(taken) == at + 1
        record = RunFolder(tmp_path).record()
        assert (record["status"], record["steps"]) == ("interrupted", saved)
        assert covey.load_policy(tmp_path).origin.steps == saved
        assert run.train(500) == "finished"
        # An episode that lost the steps of the abandoned rollout would be shorter.
        assert {row.get("episode_length") for row in run.log.rows} == {None, 200}


@pytest.mark.parametrize(
    ("at", "line"),
    [
        (START + 21, "step 20 of 150"),
        (IN_EVALUATION, "step 198 of 150  mean reward -2,710  evaluating: 0 of 2 episodes"),
    ],
)
def test_progress_shows_while_a_step_is_under_way(at, line, tmp_path, monkeypatch):
    shown = threading.Event()
    for name in ("TICK_SECONDS", "FIRST_LINE_SECONDS", "SECONDS_BETWEEN_LINES"):
        monkeypatch.setattr(progress, name, 0.01)
    run, _ = started(tmp_path, at, lambda: shown.clear() or shown.wait(60), verbose=True)
    lines = []

    def say(text, **_):
        if text.startswith(line):
            lines.append(text)
            shown.set()

    monkeypatch.setattr(run.display, "say", say)
    with run:
        run.train(150)
    assert lines


def test_the_log_learns_whether_the_run_failed(tmp_path, monkeypatch):
    told = []
    monkeypatch.setattr(MetricsLog, "close", lambda _, failed: told.append(failed))
    with started(tmp_path / "good", 5, lambda: None)[0] as run:
        run.train(50)
    with started(tmp_path / "bad", 5, lambda: 1 / 0)[0] as run, pytest.raises(covey.TaskError):
        run.train(50)
    assert told == [False, True]


def test_a_slow_start_is_announced(tmp_path, monkeypatch):
    written, stream = threading.Event(), io.StringIO()
    monkeypatch.setattr(stream, "flush", written.set)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("covey.training.job.SILENT_START_SECONDS", 0)

    def task():
        assert written.wait(60)
        return Lottery()

    covey.get_runner("iac", task, out=tmp_path, **SETTINGS | {"verbose": True}).job.start().close()
    assert stream.getvalue().startswith("Building the task and compiling")
