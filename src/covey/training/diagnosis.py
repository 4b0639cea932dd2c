"""What a run's logged history shows to be wrong, and what to try.

A policy that has solved its task may well stop exploring, or hold an action at its bound. So a sign
counts as trouble only where the score says so too.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from covey.core.terminal import readable
from covey.storage.metrics import Row

REWARD_PATIENCE, RANDOM_PATIENCE = 0.1, 0.5
"""The shares of a run that it gets to find a reward, and to beat other teams."""
LARGEST_LOSS = 0.25
"""Of the best evaluation's lead over a random team."""
LEAST_ENTROPY, LEAST_DEVIATION, LEAST_EPSILON = 0.03, 0.02, 0.005
MOST_STUCK = 0.5
UNIT_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)


def _beats_random(row: Row) -> bool:
    return row["over_random"] > row.get("over_random_margin", 0)


def _trails_baseline(row: Row) -> bool:
    return row.get("over_baseline", 0) < -row.get("over_baseline_margin", 0)


@dataclass(frozen=True)
class _History:
    rows: Sequence[Row]
    progress: float
    """The share of the run that is done, which is 1 once it has ended."""
    box_size: float

    @cached_property
    def evaluations(self) -> list[Row]:
        """None under limits, since keeping them may cost any amount of reward."""
        limited = any(name.startswith("multiplier/") for name in self.rows[-1])
        return [row for row in self.rows if "over_random" in row and not limited]

    @cached_property
    def latest(self) -> list[Row]:
        """The evaluations that must agree: the last of a run that has ended, or else two."""
        count = 1 if self.progress == 1 else 2
        trained = [row for row in self.evaluations if row["step"]]
        return trained[-count:] if len(trained) >= count else []

    @property
    def like_random(self) -> bool:
        return bool(self.latest) and not any(map(_beats_random, self.latest))

    @property
    def scores_badly(self) -> bool:
        had_time = bool(self.latest) and self.progress >= RANDOM_PATIENCE
        trails = had_time and all(map(_trails_baseline, self.latest))
        return self.like_random or trails or bool(self.getting_worse())

    def no_reward(self) -> str | None:
        paid = [row[name] for row in self.rows for name in ("return", "mean_reward") if name in row]
        if self.progress < REWARD_PATIENCE or not paid:
            return None
        scores = paid + [row["random_return"] for row in self.evaluations if "random_return" in row]
        alike = len(paid) > 1 and all(math.isclose(x, paid[0], rel_tol=1e-5) for x in scores)
        if any(paid) and not alike:
            return None
        seen = f"every return has been {readable(paid[0])}" if any(paid) else "none has been paid"
        return (
            f"The team has never seen a reward to learn from: in {self.rows[-1]['step']:,} steps, "
            f"{seen}. Check that the task pays, by scoring a rule of yours with covey evaluate. If "
            "success is rare, reward progress towards it, or start from that rule with init_from."
        )

    def no_better_than_random(self) -> str | None:
        if self.progress < RANDOM_PATIENCE or not self.like_random or self.no_reward():
            return None
        lead, margin = self.latest[-1]["over_random"], self.latest[-1].get("over_random_margin")
        difference = readable(lead, 3) + (f" ± {readable(margin, 2)}" if margin else "")
        return (
            "The policy is no better than a random team, as far as its evaluation can tell: the "
            f"difference is {difference}. Raise running_steps, and "
            "check that the observations show what the reward depends on. If agents must remember, "
            "set use_rnn=true. If the score is noisy, raise test_episode."
        )

    def getting_worse(self) -> str | None:
        good = filter(_beats_random, self.evaluations)
        best = max(good, key=lambda row: row["eval_return"], default=None)
        if best is None or not self.latest:
            return None

        def has_fallen(row: Row) -> bool:
            noise = math.hypot(*(each.get("eval_return_margin", math.inf) for each in (best, row)))
            loss = best["eval_return"] - row["eval_return"]
            return row["step"] > best["step"] and loss > noise + LARGEST_LOSS * best["over_random"]

        if not all(map(has_fallen, self.latest)):
            return None
        return (
            f"The policy is getting worse: its score has fallen from "
            f"{readable(best['eval_return'])} at step {best['step']:,} to "
            f"{readable(self.latest[-1]['eval_return'])}. The best policy is kept, and --best "
            "selects it. To train more steadily, lower learning_rate or raise parallels."
        )

    def stopped_exploring(self) -> str | None:
        known = (row for row in reversed(self.rows) if "entropy" in row or "epsilon" in row)
        if (row := next(known, None)) is None or not self.scores_badly:
            return None
        bonus = "target_entropy" if "temperature" in row else "ent_coef"
        advice = f"Lower learning_rate, or raise {bonus}."
        if "entropy" not in row:
            name, value, least = "epsilon", row["epsilon"], LEAST_EPSILON
            advice = "Raise end_greedy or decay_step_greedy."
        elif self.box_size:
            name, least = "the noise in its actions, where their range is 2,", LEAST_DEVIATION
            value = math.exp(min(row["entropy"] / self.box_size - UNIT_NORMAL_ENTROPY, 0))
        else:
            name, value, least = "its entropy", row["entropy"], LEAST_ENTROPY
        if value >= least:
            return None
        return (
            f"The policy has stopped exploring while its score is poor: {name} is down to "
            f"{readable(round(value, 4), 2)}. {advice}"
        )

    def stuck_at_bound(self) -> str | None:
        stuck = min((row.get("eval_stuck_actions", 0) for row in self.latest), default=0)
        if not stuck or (stuck <= MOST_STUCK and not self.scores_badly):
            return None
        return (
            f"Actions are stuck at a bound: {stuck:.0%} of the team's action dimensions stay at "
            "one end of their range, whatever the agents see. Check that the action space holds "
            "the best action, and that the reward counts what an action costs. If both are so, "
            "lower learning_rate."
        )


def diagnose(rows: Sequence[Row], progress: float, box_size: float = 0) -> dict[str, str]:
    """Each trouble's name, and what to tell the user.

    `progress` is the share of the run that is done, and 1 once it has ended. `box_size` is the mean
    number of dimensions in an agent's Box action.
    """
    history = _History(rows, progress, box_size)
    checks = (
        history.no_reward,
        history.no_better_than_random,
        history.getting_worse,
        history.stopped_exploring,
        history.stuck_at_bound,
    )
    return {check.__name__: said for check in checks if (said := check())}
