"""Which episodes a seed stands for, how long they are played, and the score that results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from covey.core.errors import TaskError
from covey.core.spec import TeamSpec
from covey.core.terminal import readable
from covey.maths.intervals import mean_band

CONTINUING_STEPS = 1_000
"""The steps scored in a task that does not end."""
TRIAL_STEPS = 10_000
"""How far one episode is followed, to tell a long task from one that does not end."""
LONGEST_EPISODE = 100_000

RETURN, LENGTH, WON, CUT = range(4)
Play = Callable[[np.ndarray, int], np.ndarray]
"""From episodes' seeds and the most steps to play, to a row of the columns above for each."""


def episode_seeds(seed: Sequence[int], episodes: int) -> np.ndarray:
    """[episode, 2]: the environment's seed and the team's. Asking for more only adds rows."""
    return np.random.default_rng(seed).integers(2**31, size=(episodes, 2), dtype=np.uint32)


def time_limit(spec: TeamSpec) -> int | None:
    """The task's own limit, unless it is so far off that it stands for none."""
    return spec.max_steps if (spec.max_steps or 0) <= LONGEST_EPISODE else None


def usual_steps(spec: TeamSpec) -> int:
    return max(time_limit(spec) or 0, CONTINUING_STEPS)


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    """The team's return in each episode."""
    lengths: np.ndarray
    win_rate: float | None
    team_reward: str
    """How the agents' rewards were joined: `mean` or `sum`."""
    cut_episodes: int = 0
    """How many episodes had not ended after `step_limit` steps, and were scored over those."""
    step_limit: int | None = None

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> tuple[float, float] | None:
        """Student's 95% interval for the mean. One episode has none."""
        _, low, high = mean_band(self.returns)
        return (float(low), float(high)) if len(self.returns) > 1 else None

    def summary(self) -> dict[str, Any]:
        cut = {"cut_episodes": self.cut_episodes, "step_limit": self.step_limit}
        return {
            "mean_return": self.mean_return,
            "interval": self.interval,
            **({} if self.win_rate is None else {"win_rate": self.win_rate}),
            "mean_length": float(self.lengths.mean()),
            **(cut if self.cut_episodes else {}),
            "team_reward": self.team_reward,
            "episodes": len(self.returns),
            "returns": self.returns.tolist(),
        }

    def cut_notice(self) -> str:
        return (
            f"{self.cut_episodes:,} of {len(self.returns):,} episodes had not ended, and "
            f"{'was' if self.cut_episodes == 1 else 'were'} scored over {self.step_limit:,} steps"
        )

    def __str__(self) -> str:
        text, count = f"mean return {readable(self.mean_return)}", len(self.returns)
        if self.interval:
            text += " (95% interval {} to {})".format(*map(readable, self.interval))
        if self.win_rate is not None:
            text += f", win rate {self.win_rate:.1%}"
        text += f" over {count:,} episode{'s' * (count != 1)}"
        if self.cut_episodes:
            text += f"; {self.cut_notice()}"
        return f"{text}; team reward: the {self.team_reward} over agents"


def score(
    play: Play, seeds: np.ndarray, spec: TeamSpec, steps: int | None, team_reward: str
) -> Evaluation:
    """Play for at most `steps` an episode. With None, to the end, if the task has one."""
    limit = steps or usual_steps(spec)
    rows = play(seeds, limit)
    unfinished = np.flatnonzero(rows[:, CUT])
    # The first alone decides, so that asking for more episodes changes no earlier one.
    if steps is None and len(unfinished) and not play(seeds[unfinished[:1]], TRIAL_STEPS)[0, CUT]:
        limit = LONGEST_EPISODE
        rows[unfinished] = play(seeds[unfinished], limit)
    returns, lengths, won, cut = rows.T
    if not np.isfinite(returns).all():
        raise TaskError("the task gave a NaN or infinite reward in an evaluation")
    win_rate = None if np.isnan(won).all() else float(np.nan_to_num(won).mean())
    count = int(cut.sum())
    return Evaluation(
        returns, lengths.astype(int), win_rate, team_reward, count, limit if count else None
    )
