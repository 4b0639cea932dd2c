"""What a run does differently where episodes are slow, long or endless.

All of it follows from counts of steps and never from the clock, so that equal runs stay equal.
"""

from collections.abc import Sequence

import numpy as np

from covey.config.settings import Settings
from covey.envs.base import Env
from covey.storage.metrics import Row
from covey.training.scores import CONTINUING_STEPS, LENGTH, RETURN, time_limit
from covey.training.trainer import Trainer

TRAINING_PER_EVALUATION_STEP = 4


def _scored_length(trainer: Trainer, rows: Sequence[Row]) -> float:
    seen = (row["episode_length"] for row in rows if "episode_length" in row)
    length = time_limit(trainer.task.spec) or next(seen, CONTINUING_STEPS)
    return min(length, trainer.settings.test_steps or length)


def affordable_episodes(trainer: Trainer, rows: Sequence[Row], share: float) -> float:
    """How many fit in that `share` of the run's steps. Compiled ones cost next to nothing."""
    if isinstance(trainer.task, Env):
        return trainer.settings.test_episode
    return share * trainer.settings.running_steps / _scored_length(trainer, rows)


def evaluation_pays(trainer: Trainer, rows: Sequence[Row]) -> bool:
    """Whether to hold an evaluation that is due.

    A Python environment's steps cost as much there as in training. So with the default number of
    episodes and evaluations, one is passed over until training has played several times its steps.
    """
    settings = trainer.settings
    chosen = settings.test_episode != Settings.model_fields["test_episode"].default
    chosen |= settings.eval_interval != max(settings.running_steps // 10, 1)
    if chosen or isinstance(trainer.task, Env):
        return True
    cost = settings.test_episode * _scored_length(trainer, rows)
    last = next((row["step"] for row in reversed(rows) if "eval_return" in row), 0)
    return trainer.steps - last >= TRAINING_PER_EVALUATION_STEP * cost


def unfinished_episodes(trainer: Trainer, rows: Sequence[Row], row: Row) -> Row:
    """What stands in for `return` until an episode ends, in a task with no known time limit."""
    if not row["step"]:
        return {}
    last = rows[-1] if rows and rows[-1]["step"] else {"step": 0, "return_so_far": 0.0}
    if time_limit(trainer.task.spec) or "return" in row or "return_so_far" not in last:
        return {}
    in_play = np.asarray(trainer.state.per_env.cursor.episode)
    earned, played = in_play[:, [RETURN, LENGTH]].sum(0, dtype=float).tolist()
    so_far, new_steps = earned / len(in_play), row["step"] - last["step"]
    if played > new_steps:  # otherwise the episodes have all begun since the last row
        earned, played = earned - last["return_so_far"] * len(in_play), new_steps
    return {"return_so_far": so_far, "mean_reward": earned / max(played, 1)}
