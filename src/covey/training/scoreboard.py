"""Score a run as it trains: how its policy should act, and how it stands against other teams."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from covey.config.team_names import RANDOM
from covey.core.terminal import readable
from covey.core.text import printable
from covey.envs.base import Env
from covey.envs.registry import Task
from covey.policies.policy import Policy
from covey.storage.metrics import Row
from covey.training import limits
from covey.training.evaluation import Evaluator, Watch
from covey.training.long_tasks import affordable_episodes
from covey.training.progress import Display
from covey.training.saturation import Saturation
from covey.training.scores import Evaluation
from covey.training.teams import find_team
from covey.training.trainer import EVALUATION, TEST, Trainer

BASELINE = "baseline"
FIRST_SHARE, LARGEST_SHARE = 0.02, 0.1
"""Of a Python run's steps, what a score may take that is only there to be compared with."""
TRIAL_SHARE = 0.25
"""Of a Python task's episodes, those that are played both greedily and by sampling."""
Standing = dict[str, Evaluation]
"""One score, paired with that of `random` and, if the run has one, of its `baseline`."""


class Scoreboard:
    """Whatever is chosen is chosen on `EVALUATION` episodes, so the final score takes `TEST`."""

    def __init__(
        self, trainer: Trainer, task: Task, display: Display, heed_signals: Callable[[], None]
    ) -> None:
        self._trainer, self._display, self._heed_signals = trainer, display, heed_signals
        self._settings = settings = trainer.settings
        spec, episodes = trainer.policy_spec, settings.test_episode
        self.greedy = spec.greedy_by_default
        """How the policy scored better at its latest evaluation."""
        self._evaluator = Evaluator(
            task, spec, episodes, trainer.collector.team_reward, self.greedy, settings.test_steps
        )
        self._names = {RANDOM: "a random team"}
        if settings.baseline:
            self._names[BASELINE] = settings.baseline
            self._baseline = find_team(settings.baseline, task.spec)
            self._baseline.for_task(task.spec)  # refuses other spaces
        self._own: dict[int, tuple[int, Evaluation]] = {}
        self._saturation = Saturation(spec)
        self._others: dict[tuple[str, int], Evaluation] = {}

    def go_on_from(self, rows: Sequence[Row]) -> None:
        chosen = (bool(row["eval_greedy"]) for row in reversed(rows) if "eval_greedy" in row)
        self.greedy = next(chosen, self.greedy)

    def _between(self, done: int) -> None:
        self._heed_signals()
        self._display.evaluating(self._settings.test_episode, done)

    @property
    def is_trained(self) -> bool:
        return bool(self._trainer.steps or self._settings.init_from)

    def better_way(self, policy: Policy, watch_greedy: Watch | None = None) -> Evaluation:
        """The policy's score greedy or sampling, whichever is better. A tie goes to the usual."""
        evaluator, bounds = self._evaluator, self._settings.limits

        def play(greedy: bool, part: slice, steps: int | None = None) -> Evaluation:
            seed, watch = [self._settings.seed, EVALUATION], watch_greedy if greedy else None
            return evaluator(
                policy, seed, self._between, greedy=greedy, part=part, steps=steps, watch=watch
            )

        share = 1 if isinstance(evaluator.task, Env) else TRIAL_SHARE
        trial = evaluator.whole_batches(share * evaluator.episodes)
        usual = play(evaluator.greedy, slice(trial))
        other = play(not evaluator.greedy, slice(trial), evaluator.steps_like(usual))

        def merit(scored: Evaluation) -> tuple:
            measured = bounds.keys() <= scored.info.keys() and scored.cut_episodes < trial
            return measured or not bounds, limits.rank(replace(scored, limits=bounds))

        better = max(usual, other, key=merit)
        if trial < evaluator.episodes:
            rest = play(bool(better.greedy), slice(trial, None), better.step_limit)
            better = better.followed_by(rest)
        return limits.held_to(bounds, better)

    def evaluation(self, stream: int) -> Evaluation:
        """Of the present policy, on episodes that depend only on the seed and the `stream`."""
        steps = self._trainer.steps
        if stream not in self._own or self._own[stream][0] != steps:
            scored = self._score(self._trainer.policy, stream)
            if scored.cut_episodes and not any(e.cut_episodes for _, e in self._own.values()):
                self._display.say(f"Note: {scored.cut_notice()}; see test_steps", always=True)
            self._own[stream], self.greedy = (steps, scored), bool(scored.greedy)
        return self._own[stream][1]

    def _score(self, policy: Policy, stream: int) -> Evaluation:
        play = partial(self._evaluator, policy, [self._settings.seed, stream], self._between)
        if stream == TEST:
            return limits.held_to(self._settings.limits, play(greedy=self.greedy))
        if self.is_trained:
            self._saturation = Saturation(policy.spec)
            return self.better_way(policy, self._saturation.add)
        scored = play(part=slice(self._few((), FIRST_SHARE)))
        return replace(scored, limits=self._settings.limits)

    def _few(self, rows: Sequence[Row], share: float) -> int:
        return self._evaluator.whole_batches(affordable_episodes(self._trainer, rows, share))

    def standing(self, stream: int, rows: Sequence[Row]) -> Standing:
        """The other teams play a few of the episodes, and more only if that decides nothing."""
        own, standing = self.evaluation(stream), {}
        played = len(own.returns)
        few = [min(self._few(rows, share), played) for share in (FIRST_SHARE, LARGEST_SHARE)]
        for role, name in self._names.items():
            for count in [played] if (role, stream) == (BASELINE, TEST) else few:
                standing[role] = own.paired_with(self._other(role, stream, count, own), name)
                if standing[role].verdict in ("better", "worse"):
                    break
        return standing

    def _other(self, role: str, stream: int, count: int, own: Evaluation) -> Evaluation:
        """Another team's score on at least the first `count` episodes. None is played twice."""
        evaluator, known = self._evaluator, self._others.get((role, stream))
        steps = evaluator.steps_like(own)
        if known and (known.step_limit or max(known.lengths.max(), steps)) != steps:
            known = None  # its episodes would now be cut elsewhere
        if known and len(known.returns) >= count:
            return known
        play = partial(evaluator, self._trainer.policy, at_random=True)
        if role == BASELINE and self._names[role] != RANDOM:
            play = partial(evaluator.score_team, self._baseline)
        part = slice(len(known.returns) if known else 0, count)
        more = play([self._settings.seed, stream], self._between, part=part, steps=steps)
        self._others[role, stream] = known = known.followed_by(more) if known else more
        return known

    def row(self, rows: Sequence[Row]) -> Row:
        """What is logged of the present policy's evaluation."""
        row, stuck = columns(self.standing(EVALUATION, rows)), self._saturation.stuck
        return row if stuck is None else row | {"eval_stuck_actions": stuck}

    def close(self) -> None:
        self._evaluator.close()


def columns(standing: Standing) -> Row:
    own = standing[RANDOM]
    row = {"eval_return": own.mean_return, "eval_greedy": int(bool(own.greedy))}
    if own.interval:
        row["eval_return_margin"] = own.interval[1] - own.mean_return
    if own.win_rate is not None:
        row["eval_win_rate"] = own.win_rate
    row |= {f"eval_info/{key}": each.mean for key, each in own.limit_scores.items()}
    for role, paired in standing.items():
        assert paired.against is not None and paired.difference is not None
        row[f"{role}_return"] = paired.against.mean_return
        row[f"over_{role}"] = paired.difference
        if paired.difference_interval:
            row[f"over_{role}_margin"] = paired.difference_interval[1] - paired.difference
    return row


def distinct(standing: Standing) -> list[Evaluation]:
    """The comparisons to print. A baseline that is the random team is said once."""
    pairs = list(standing.values())
    return pairs[-1:] if pairs and pairs[-1].against_name == RANDOM else pairs


def describe_start(standing: Standing) -> str:
    others = [
        f"{printable(paired.against_name)} scores {readable(paired.against.mean_return)}"
        for paired in distinct(standing)
        if paired.against
    ]
    own = readable(standing[RANDOM].mean_return)
    return f"At step 0 the policy scores {own}; {' and '.join(others)}"
