"""Which episodes a seed stands for, how long they are played, and the score that results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from covey.core.errors import TaskError
from covey.core.spec import TeamSpec
from covey.core.terminal import readable
from covey.core.text import printable
from covey.maths.intervals import mean_band

CONTINUING_STEPS = 1_000
"""The steps scored in a task that does not end."""
TRIAL_STEPS = 10_000
"""How far one episode is followed, to tell a long task from one that does not end."""
LONGEST_EPISODE = 100_000

RETURN, LENGTH = range(2)
"""The first columns of `Cursor.episode`."""
Interval = tuple[float, float] | None


class Episodes(NamedTuple):
    """What each episode came to."""

    returns: np.ndarray
    lengths: np.ndarray
    cut: np.ndarray
    info: dict[str, np.ndarray]

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls(np.zeros(count), np.zeros(count, int), np.zeros(count, bool), {})

    def report(self, key: str, episodes: np.ndarray, values: np.ndarray) -> None:
        """Of several values for one episode, the last is kept."""
        if len(episodes):
            if key not in self.info:
                self.info[key] = np.full(len(self.returns), np.nan)
            self.info[key][episodes] = values


Play = Callable[[np.ndarray, int], Episodes]
"""Takes the episodes' seeds and the most steps to play."""


def episode_seeds(seed: Sequence[int], episodes: int) -> np.ndarray:
    """[episode, 2]: the environment's seed and the team's. Asking for more only adds rows."""
    return np.random.default_rng(seed).integers(2**31, size=(episodes, 2), dtype=np.uint32)


def time_limit(spec: TeamSpec) -> int | None:
    """The task's own limit, unless it is so far off that it stands for none."""
    return spec.max_steps if (spec.max_steps or 0) <= LONGEST_EPISODE else None


def usual_steps(spec: TeamSpec) -> int:
    return max(time_limit(spec) or 0, CONTINUING_STEPS)


def mean_and_interval(values: np.ndarray) -> tuple[float, Interval]:
    """With Student's 95% interval, which one value does not have. NaNs are left out."""
    known = values[~np.isnan(values)]
    mean, low, high = mean_band(known)
    return float(mean), (float(low), float(high)) if len(known) > 1 else None


def describe_mean(values: np.ndarray) -> str:
    mean, interval = mean_and_interval(values)
    bounds = " (95% interval {} to {})".format(*map(readable, interval)) if interval else ""
    return readable(mean) + bounds


class LimitScore(NamedTuple):
    """How an `info` key's last values stand against the limit on their mean."""

    limit: float
    mean: float
    interval: Interval
    share_over: float
    """Of the episodes that report the key."""
    kept: bool

    @classmethod
    def of(cls, values: np.ndarray, limit: float) -> Self:
        # Tasks report float32, in which a value that is exactly at its limit may lie a hair over.
        edge, known = max(limit, float(np.float32(limit))), values[~np.isnan(values)]
        mean, interval = mean_and_interval(known)
        return cls(limit, mean, interval, float((known > edge).mean()), mean <= edge)

    def __str__(self) -> str:
        verdict = "kept" if self.kept else "BROKEN"
        if self.interval and self.interval[0] < self.limit < self.interval[1]:
            verdict = f"{verdict.lower()}, but only by what could be chance"
        return (
            f"its limit of {readable(self.limit)} is {verdict}; "
            f"{self.share_over:.0%} of episodes are over it"
        )


def _in_pairs(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return ours[: len(theirs)] - theirs


def _win_rate(info: dict[str, np.ndarray]) -> float | None:
    """Where only wins are reported, the other episodes were lost, and `info` is told so."""
    return float(np.nan_to_num(info["won"], copy=False).mean()) if "won" in info else None


@dataclass(frozen=True)
class Evaluation:
    """A team's score. `print` it, or take `summary()` for plain data."""

    returns: np.ndarray
    """The team's return in each episode."""
    lengths: np.ndarray
    win_rate: float | None
    team_reward: str
    """How the agents' rewards were joined: `mean` or `sum`."""
    cut_episodes: int = 0
    """How many episodes had not ended after `step_limit` steps, and were scored over those."""
    step_limit: int | None = None
    info: dict[str, np.ndarray] = field(default_factory=dict)
    """Each numeric `info` key's last value in each episode, or NaN where there was none."""
    against: Evaluation | None = None
    """Another team's score on the same episodes, or on the first of them."""
    against_name: str = ""
    greedy: bool | None = None
    """For a run's team, whether it took its likeliest actions or sampled."""
    limits: dict[str, float] = field(default_factory=dict)
    """Those that the team was trained to keep."""

    @property
    def limit_scores(self) -> dict[str, LimitScore]:
        limited = (key for key in self.info if key in self.limits)
        return {key: LimitScore.of(self.info[key], self.limits[key]) for key in limited}

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def interval(self) -> Interval:
        """Student's 95% interval for the mean. One episode has none."""
        return mean_and_interval(self.returns)[1]

    def paired_with(self, other: Evaluation, name: str) -> Self:
        """This score, set against `other`, which is of the same episodes."""
        return replace(self, against=other, against_name=name)

    def followed_by(self, rest: Evaluation) -> Self:
        """One score of this one's episodes and then those of `rest`."""
        parts = self, rest

        def joined(key: str) -> np.ndarray:
            return np.hstack([e.info.get(key, np.full(len(e.returns), np.nan)) for e in parts])

        info = {key: joined(key) for key in sorted(self.info | rest.info)}
        return replace(
            self,
            returns=np.hstack([self.returns, rest.returns]),
            lengths=np.hstack([self.lengths, rest.lengths]),
            win_rate=_win_rate(info),
            cut_episodes=self.cut_episodes + rest.cut_episodes,
            step_limit=self.step_limit or rest.step_limit,
            info=info,
        )

    @property
    def _differences(self) -> np.ndarray:
        assert self.against is not None
        return _in_pairs(self.returns, self.against.returns)

    @property
    def difference(self) -> float | None:
        """The mean return minus that of the team in `against`."""
        return float(self._differences.mean()) if self.against else None

    @property
    def difference_interval(self) -> Interval:
        """The 95% interval for `difference`, from the episodes taken in pairs."""
        return mean_and_interval(self._differences)[1] if self.against else None

    @property
    def verdict(self) -> str | None:
        """`better` or `worse` where the interval leaves out 0; otherwise `same` or `unclear`."""
        if self.against is None:
            return None
        low, high = self.difference_interval or (-np.inf, np.inf)
        if low > 0 or high < 0:
            return "better" if low > 0 else "worse"
        return "same" if low == high else "unclear"

    def summary(self) -> dict[str, Any]:
        cut = {"cut_episodes": self.cut_episodes, "step_limit": self.step_limit}
        limits = {key: each._asdict() for key, each in self.limit_scores.items()}
        paired = self.against and {
            "difference": self.difference,
            "difference_interval": self.difference_interval,
            "verdict": self.verdict,
            "against": {"name": self.against_name, **self.against.summary()},
        }
        return {
            "mean_return": self.mean_return,
            "interval": self.interval,
            **({} if self.win_rate is None else {"win_rate": self.win_rate}),
            "mean_length": float(self.lengths.mean()),
            **(cut if self.cut_episodes else {}),
            "team_reward": self.team_reward,
            **({} if self.greedy is None else {"greedy": self.greedy}),
            "episodes": len(self.returns),
            "returns": self.returns.tolist(),
            "info": {
                key: dict(zip(("mean", "interval"), mean_and_interval(values), strict=True))
                for key, values in self.info.items()
            },
            **({"limits": limits} if limits else {}),
            **(paired or {}),
        }

    def cut_notice(self) -> str:
        return (
            f"{self.cut_episodes:,} of {len(self.returns):,} episodes had not ended, and "
            f"{'was' if self.cut_episodes == 1 else 'were'} scored over {self.step_limit:,} steps"
        )

    def headline(self) -> str:
        """The score in one line."""
        text, count = f"mean return {describe_mean(self.returns)}", len(self.returns)
        if self.win_rate is not None:
            text += f", win rate {self.win_rate:.1%}"
        text += f" over {count:,} episode{'s' * (count != 1)}"
        if self.cut_episodes:
            text += f"; {self.cut_notice()}"
        if self.greedy is not None:
            text += f"; actions: {'greedy' if self.greedy else 'sampled'}"
        return f"{text}; team reward: the {self.team_reward} over agents"

    def comparison(self) -> str:
        """The verdict on the team in `against`, in one line."""
        assert self.against is not None
        verdict = {
            "better": "Better than",
            "worse": "Worse than",
            "same": "The same in every episode as",
            "unclear": "No clear difference from",
        }[str(self.verdict)]
        count = len(self.against.returns)
        episodes = "same" if count == len(self.returns) else f"first {count:,} of these"
        return (
            f"{verdict} {printable(self.against_name)}, which scores "
            f"{readable(self.against.mean_return)} on the {episodes} episodes: the difference is "
            f"{describe_mean(self._differences)}"
        )

    def _info_line(self, key: str) -> str:
        values = self.info[key]
        line = f"  {printable(key)}: {describe_mean(values)}"
        if missing := int(np.isnan(values).sum()):
            line += f" in the {len(values) - missing:,} episodes that report it"
        if self.against and key in self.against.info:
            theirs = self.against.info[key]
            line += f"; {printable(self.against_name)} has {readable(float(np.nanmean(theirs)))}"
            if not np.isnan(differences := _in_pairs(values, theirs)).all():
                line += f", and the difference is {describe_mean(differences)}"
        return f"{line}\n    {self.limit_scores[key]}" if key in self.limits else line

    def __str__(self) -> str:
        said = self.against or "won" in self.limits
        lines = [self._info_line(key) for key in self.info if key != "won" or said]
        return "\n".join([self.headline(), *lines, *([self.comparison()] if self.against else [])])


def score(
    play: Play, seeds: np.ndarray, spec: TeamSpec, steps: int | None, team_reward: str
) -> Evaluation:
    """Play for at most `steps` an episode. With None, to the end, if the task has one."""
    limit = steps or usual_steps(spec)
    returns, lengths, cut, info = played = play(seeds, limit)
    unfinished = np.flatnonzero(cut)
    # The first alone decides, so that asking for more episodes changes no earlier one.
    if steps is None and len(unfinished) and not play(seeds[unfinished[:1]], TRIAL_STEPS).cut[0]:
        limit = LONGEST_EPISODE
        again = play(seeds[unfinished], limit)
        returns[unfinished], lengths[unfinished], cut[unfinished] = again[:3]
        for key, values in again.info.items():
            played.report(key, unfinished, values)
    if not np.isfinite(returns).all():
        raise TaskError("the task gave a NaN or infinite reward in an evaluation")
    info, count = dict(sorted(info.items())), int(cut.sum())
    return Evaluation(
        returns, lengths, _win_rate(info), team_reward, count, limit if count else None, info
    )
