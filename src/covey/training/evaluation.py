"""Score a team on exactly the episodes asked for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from covey.envs.base import Env
from covey.envs.preprocessing import as_trained, read_as
from covey.envs.registry import Task
from covey.policies.policy import Policy
from covey.policies.spec import PolicySpec
from covey.policies.team import Team, TrainedTeam
from covey.training.actors import WholeTeam
from covey.training.playing import Player, batch_size
from covey.training.scores import Episodes, Evaluation, episode_seeds, score, usual_steps
from covey.training.seating import Seating, seat_team

Between = Callable[[int], None]
"""Is told often how many episodes are done, and may raise to give up."""
Watch = Callable[[np.ndarray], None]
"""Is shown the actions as they are played, as [step, agent, ...]."""
ALL = slice(None)


class Scorer:
    """Scores any teams on one task. It keeps its environments open until it is closed."""

    def __init__(self, task: Task, episodes: int, team_reward: str, steps: int | None) -> None:
        """`steps` is the most that are scored in an episode."""
        self.task, self.episodes, self.team_reward, self.steps = task, episodes, team_reward, steps
        self._players: list[Player] = []

    def score_team(
        self,
        team: Team,
        seed: Sequence[int],
        between: Between = lambda _: None,
        *,
        part: slice = ALL,
        steps: int | None = None,
    ) -> Evaluation:
        """On a `part` of the episodes. `steps` takes the place of the scorer's own."""
        scored = self._score(seat_team(team, self.task), seed, between, part, steps)
        return replace(scored, greedy=team.greedy) if isinstance(team, TrainedTeam) else scored

    def steps_like(self, first: Evaluation) -> int:
        """Where to cut another team's episodes, without finding out whether they would end."""
        usual, longest = usual_steps(self.task.spec), int(first.lengths.max())
        return self.steps or first.step_limit or (usual if longest <= usual else 2 * longest)

    def whole_batches(self, episodes: float) -> int:
        """At least that many of its episodes, and all that cost no more to play."""
        size = batch_size(self.task, self.episodes)
        return min(max(math.ceil(episodes / size), 1) * size, self.episodes)

    def score_alike(
        self, teams: Sequence[Team], seed: Sequence[int], between: Between = lambda _: None
    ) -> list[Evaluation]:
        """If one team's episodes have to be cut short, every team's are cut at that step."""
        scores = [self.score_team(team, seed, between) for team in teams]
        self.steps = min(
            (each.step_limit for each in scores if each.step_limit), default=self.steps
        )
        return [
            self.score_team(team, seed, between)
            if self.steps and scored.lengths.max() > self.steps
            else scored
            for team, scored in zip(teams, scores, strict=True)
        ]

    def _score(
        self,
        seating: Seating,
        seed: Sequence[int],
        between: Between,
        part: slice,
        steps: int | None,
        watch: Watch | None = None,
    ) -> Evaluation:
        play = partial(self._rollouts, seating, between, watch)
        seeds = episode_seeds(seed, self.episodes)
        return score(play, seeds[part], self.task.spec, steps or self.steps, self.team_reward)

    def _player(self, task: Task) -> Player:
        """One for each way in which teams read the task."""
        for player in self._players:
            if player.task.spec == task.spec:
                return player
        self._players.append(Player(task, self.episodes))
        return self._players[-1]

    def _rollouts(
        self, seating: Seating, between: Between, watch: Watch | None, seeds: np.ndarray, limit: int
    ) -> Episodes:
        episodes, done = Episodes.blank(len(seeds)), 0
        shares = 1 if self.team_reward == "sum" else self.task.spec.n_agents
        between(done)
        for steps in self._player(seating.task).play(seating, seeds, limit):
            episode, outcome, last = steps.episode, steps.outcome, steps.last
            np.add.at(episodes.returns, episode, outcome.rewards.sum(1, dtype=float) / shares)
            for key, values in outcome.info.items():
                reported = np.isfinite(values) & (steps.step > 0)
                episodes.report(key, episode[reported], values[reported])
            if watch:
                watch(steps.actions[steps.step > 0])
            if last.any():
                episodes.lengths[episode[last]] = steps.step[last]
                episodes.cut[episode[last]] = ~(outcome.terminated | outcome.truncated)[last]
            between(done := done + int(last.sum()))
        return episodes

    def close(self) -> None:
        while self._players:
            self._players.pop().close()


class Evaluator(Scorer):
    """Scores a run's policies as it trains."""

    def __init__(
        self,
        task: Task,
        policy_spec: PolicySpec,
        episodes: int,
        team_reward: str,
        greedy: bool,
        steps: int | None = None,
    ) -> None:
        super().__init__(task, episodes, team_reward, steps)
        self._as_trained = read_as(task, as_trained(task.spec, policy_spec.team))
        self.greedy = greedy

    def __call__(
        self,
        policy: Policy,
        seed: Sequence[int],
        between: Between = lambda _: None,
        *,
        greedy: bool | None = None,
        at_random: bool = False,
        part: slice = ALL,
        steps: int | None = None,
        watch: Watch | None = None,
    ) -> Evaluation:
        """With `at_random`, the score of a random team, which needs nothing more compiled."""
        greedy = self.greedy if greedy is None else greedy
        seating = Seating(self._as_trained, WholeTeam.of(policy, greedy, at_random))
        evaluation = self._score(seating, seed, between, part, steps, watch)
        never_ends = evaluation.cut_episodes == len(evaluation.returns) and steps is None
        usual = evaluation.step_limit == usual_steps(self.task.spec)
        if never_ends and usual and not isinstance(self.task, Env):
            self.steps = evaluation.step_limit  # in Python, finding that out again is slow
        return evaluation if at_random else replace(evaluation, greedy=greedy)
