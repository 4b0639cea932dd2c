"""Train in compiled chunks, with logging, evaluation and saving between them."""

import contextlib
import itertools
import math
import time
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from covey.config.settings import Settings
from covey.core.errors import RunError
from covey.envs.preprocessing import as_trained, describe_images
from covey.envs.registry import Task, task_notices
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.policies.team import TrainedTeam
from covey.storage import folder as files
from covey.storage.checkpoints import Checkpoint, save_checkpoint
from covey.storage.folder import RunFolder
from covey.storage.metrics import MetricsLog, Row
from covey.storage.policy_file import Origin, read_policy, save_policy
from covey.training import limits
from covey.training.callbacks import Callback, Progress
from covey.training.devices import describe
from covey.training.imitation.start import imitate
from covey.training.interrupts import deferred_signals
from covey.training.long_tasks import evaluation_pays, unfinished_episodes
from covey.training.progress import Display
from covey.training.resuming import record_so_far, restore, spec_so_far
from covey.training.scoreboard import Scoreboard, Standing, describe_start
from covey.training.scores import Evaluation
from covey.training.trainer import EVALUATION, TEST, Trainer
from covey.training.verdicts import Verdicts

CHUNK_SECONDS = 0.25  # how long a signal or the progress bar may have to wait
LARGEST_CHECKPOINT_SHARE = 0.02


class _Interrupted(Exception):
    """A signal came at a point from which the run can be saved."""


def _next_multiple(steps: int, interval: int | None) -> int:
    assert interval is not None
    return (steps // interval + 1) * interval


class TrainingLoop:
    """A run in progress. Chunk lengths follow the clock, but nothing that is learned does."""

    def __init__(
        self,
        settings: Settings,
        task: Task,
        folder: RunFolder | Path | None,
        callbacks: Sequence[Callback] = (),
        silent: bool = False,
    ) -> None:
        """Go on with a locked `RunFolder`, or start a run in a new folder at the given path."""
        self._began = time.monotonic()
        self.settings, self.callbacks = settings, callbacks
        self.display = Display(settings.verbose, silent)
        resumes = isinstance(folder, RunFolder) and folder.checkpoints()
        start = None if resumes else settings.init_from
        start_from = read_policy(start)[0] if start and not settings.imitates else None
        self._task = task
        self._build(start_from, spec_so_far(folder))
        trainer = self.trainer
        self.team_reward = trainer.collector.team_reward
        self.verdicts = Verdicts(settings, task.spec, self.display)
        self._best: limits.Rank | None = None
        self._signals: list[int] = []
        self._mid_rollout, self._status = False, "running"
        self._closers = [lambda: self.trainer.close(), lambda: self._scores.close()]
        try:
            if start and settings.imitates:
                imitate(trainer, self.display)
            self._open(folder)
            if start:
                self.save()  # so that resuming never needs what it began from, which may change
        except BaseException:
            self.close()
            raise
        self.display.say(f"{settings.algo} on {settings.task}, using {describe(trainer.devices)}")
        for line in describe_images(trainer.policy_spec.team):
            self.display.say(line)
        if settings.overlap and settings.applies("overlap") and trainer.step.env is not None:
            self.display.say("Note: overlap has no effect on a compiled task", always=True)
        for notice in task_notices(task, settings.task, trainer.algorithm.reads_state):
            self.display.say(f"Note: {notice}", always=True)

    def _build(self, start_from: Policy | None, so_far: PolicySpec | None) -> None:
        settings = self.settings
        self.trainer = Trainer(settings, self._task, start_from, so_far)
        try:
            self._scores = Scoreboard(self.trainer, self._task, self.display, self._heed_signals)
        except BaseException:
            self.trainer.close()
            raise

    def read_task_as(self, stored: PolicySpec) -> None:
        """Make way for a stored policy that reads observations otherwise than this run does."""
        mine = self.trainer.policy_spec
        same_patches = mine.architecture.square_patches == stored.architecture.square_patches
        if same_patches and as_trained(mine.team, stored.team) == mine.team:
            return
        if self.steps:
            raise RunError("that model reads observations another way, so load it before training")
        self.trainer.close()
        self._scores.close()
        self._build(None, stored)

    def _open(self, folder: RunFolder | Path | None) -> None:
        rows: list[Row] = []
        self._id = uuid.uuid4().hex[:16]
        if isinstance(folder, RunFolder):
            self.folder = folder
            self._id = record_so_far(folder).get("id", self._id)
            if checkpoint := restore(self.trainer, folder, self.display):
                rows, self._began = checkpoint.rows, self._began - checkpoint.seconds
            else:
                self._best = limits.UNRANKED  # it starts again, so a stored best is not its own
            folder.tidy()
            folder.write_settings(self.settings)
        else:
            self.folder = RunFolder.create(self.settings, folder)
        self._closers.append(self.folder.unlock)
        self._scores.go_on_from(rows)
        self.log = MetricsLog(self.folder, self.settings, rows, self._id)
        self._closers.append(lambda: self.log.close(self._status not in ("finished", "stopped")))
        self._last_row = (self.steps, self.seconds)
        self._checkpoint_due = self.seconds + self.settings.checkpoint_seconds
        self._record("running")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._closers:
            self._closers.pop()()

    @property
    def steps(self) -> int:
        return self.trainer.steps

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def origin(self) -> Origin:
        settings = self.settings
        job = settings.algo, settings.task, settings.effective()["env_args"], self.team_reward
        adapter = settings.env_workers, settings.env_timeout
        return Origin(*job, self.steps, *adapter, settings.limits, self._scores.greedy)

    def team(self) -> TrainedTeam:
        """The present policy, as `load_policy` would give it."""
        return TrainedTeam(self.trainer.policy, self.origin)

    def evaluation(self) -> Evaluation:
        """The present policy's final score, on episodes on which nothing was chosen."""
        return self._scores.evaluation(TEST)

    def standing(self, stream: int = TEST) -> Standing:
        return self._scores.standing(stream, self.log.rows)

    def _score_to_beat(self) -> limits.Rank:
        """A resumed run scores its best policy again, since `test_episode` may have changed."""
        if self._best is None:
            try:
                stored = read_policy(self.folder.path / files.BEST_POLICY)[0]
            except RunError:
                self._best = limits.UNRANKED
            else:
                self._best = limits.rank(self._scores.better_way(stored))
        return self._best

    def _heed_signals(self) -> None:
        if self._signals:
            raise _Interrupted

    def train(self, until: int) -> str:
        """Train to `until` steps and save. Returns the status: `finished`, or `stopped` early."""
        self._status = "running"
        with deferred_signals() as self._signals:
            self.display.start(self.steps, until)
            try:
                status = self._train_and_score(until)
            except Exception as error:
                self._fail(error)
                raise
            finally:
                self.display.stop()
                self._signals = []
            if status == "interrupted":
                self._record(status)
                self.display.say(
                    f"Saved at step {self.steps:,}. Go on with: covey resume {self.folder.path}",
                    always=True,
                )
            else:
                self._conclude(status)
        return status

    def _conclude(self, status: str) -> None:
        scored, path = self.evaluation(), self.folder.path
        facts = self.verdicts.conclude(path, self.log.rows, self.standing())
        facts |= limits.conclude(self._score_to_beat, scored, path, self.display)
        self._record(status, evaluation=scored.summary(), **facts)

    def _train_and_score(self, until: int) -> str:
        status = "interrupted"
        with contextlib.suppress(_Interrupted):
            status = self._train(until)
        self.save()
        if status != "interrupted":
            with contextlib.suppress(_Interrupted):
                self.standing()
                return status
        return "interrupted"

    def _fail(self, error: Exception) -> None:
        """Keep what was learned, unless it has taken in bad numbers or the disk is at fault."""
        with contextlib.suppress(Exception):  # the first error is the one to report
            if not isinstance(error, RunError):
                self.save()
        with contextlib.suppress(RunError):
            self._record("failed")
        if kept := self.folder.checkpoints():
            error.add_note(f"The last good checkpoint is {kept[0]}")

    def _train(self, until: int) -> str:
        settings, rollouts = self.settings, 1
        if not self.steps and not self.log.rows:
            self._log_row(evaluate=True)
            self.display.say(describe_start(self.standing(EVALUATION)))
        # Counted from the last row, so that one which was cut short is logged on resuming.
        while (logged := int(self.log.rows[-1]["step"]) if self.log.rows else 0) < until:
            self._heed_signals()
            evaluate_at = min(_next_multiple(logged, settings.eval_interval), until)
            log_at = min(_next_multiple(logged, settings.log_interval), evaluate_at)
            if self.steps < log_at:
                rollouts = self._advance(log_at, rollouts)
                continue
            evaluate = self.steps >= until or (
                self.steps >= evaluate_at and evaluation_pays(self.trainer, self.log.rows)
            )
            if self._log_row(evaluate) and self.steps < until:
                return "stopped"
        return "finished"

    def _advance(self, until: int, rollouts: int) -> int:
        """Train for one chunk, and return the number of rollouts for the next."""
        if self.seconds >= self._checkpoint_due:
            self.save()
            self._record("running")
        if self._mid_rollout:  # Python environments are ahead of the state, so they start afresh
            self.trainer.restore(self.trainer.state)
        began, slots = time.monotonic(), itertools.cycle(range(self.settings.horizon_size))

        def between() -> None:
            self._mid_rollout = True
            self._heed_signals()
            self.display.show(self.steps + next(slots) * self.settings.parallels)

        done = self.trainer.advance(until, rollouts, between=between)
        self._mid_rollout = False
        each = max(time.monotonic() - began, 1e-6) / done
        self.display.show(self.steps)
        return min(math.ceil(CHUNK_SECONDS / each), 8 * rollouts)

    def _log_row(self, evaluate: bool) -> bool:
        """Returns whether a callback asked to stop."""
        steps, settings, seconds = self.steps, self.settings, self.seconds
        if evaluate:  # before the metrics are taken, so that it can be given up with nothing lost
            self.trainer.require_finite()
            self.standing(EVALUATION)
            self._score_to_beat()
        row: Row = {"step": steps, **self.trainer.take_metrics()}
        row |= unfinished_episodes(self.trainer, self.log.rows, row)
        row["learning_rate"] = settings.learning_rate * settings.learning_rate_factor(steps)
        row["seconds"] = seconds
        row["steps_per_second"] = (steps - self._last_row[0]) / (seconds - self._last_row[1])
        self._last_row = (steps, seconds)
        if evaluate:
            self._add_evaluation(row)
        progress = Progress(steps, row, self.folder.path, self.team)
        try:
            for callback in self.callbacks if steps else ():
                callback(progress)
            if progress.stopped and not evaluate:
                self._add_evaluation(row)
        finally:
            self.log.add(row)
        self.display.show(steps, row)
        self.verdicts.warn(self.log.rows)
        return progress.stopped

    def _add_evaluation(self, row: Row) -> None:
        evaluation = self._scores.evaluation(EVALUATION)
        row |= self._scores.row(self.log.rows)
        if self._scores.is_trained and limits.rank(evaluation) >= self._score_to_beat():
            self._best = limits.rank(evaluation)
            self.save_policy(self.folder.path / files.BEST_POLICY)

    def save_policy(self, path: Path) -> None:
        self.trainer.require_finite()
        save_policy(path, self.trainer.policy, self.origin)

    def save(self) -> None:
        began = self.seconds
        self.save_policy(self.folder.path / files.LAST_POLICY)
        checkpoint = Checkpoint(self.trainer.state, self.log.rows, began, self.trainer.metric_names)
        save_checkpoint(self.folder, self.steps, checkpoint, self.settings.keep_checkpoints)
        wait = self.settings.checkpoint_seconds
        cheap_enough = (self.seconds - began) / LARGEST_CHECKPOINT_SHARE
        self._checkpoint_due = self.seconds + (wait and max(wait, cheap_enough))

    def _record(self, status: str, **more: object) -> None:
        self._status = status
        self.folder.write_record(
            status=status,
            id=self._id,
            algo=self.settings.algo,
            task=self.settings.task,
            seed=self.settings.seed,
            steps=self.steps,
            seconds=round(self.seconds, 3),
            team_reward=self.team_reward,
            device=describe(self.trainer.devices),
            **more,
        )
