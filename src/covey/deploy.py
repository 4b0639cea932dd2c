"""Load what was trained, and score it."""

from collections.abc import Mapping
from contextlib import closing
from os import PathLike
from typing import Any, Literal

from pydantic import Field

from covey.config.stored import from_stored
from covey.config.tasks import CLASS_KEY
from covey.config.validation import Count, Model, validate
from covey.envs.registry import Task, make_task, open_pool, task_name
from covey.errors import SettingsError
from covey.policies.team import Team, TrainedTeam
from covey.runs.policy_file import read_policy
from covey.training.devices import start_jax
from covey.training.evaluation import Evaluation, Evaluator, evaluate_team
from covey.training.trainer import TEST

TeamSource = Team | str | PathLike[str]


class Playing(Model):
    episodes: Count = Field(ge=1, le=10**7)
    seed: Count = Field(ge=0, lt=2**32)
    team_reward: Literal["mean", "sum"] | None = None


def load_policy(
    source: str | PathLike[str], *, best: bool = False, greedy: bool | None = None
) -> TrainedTeam:
    """The team of a run folder or policy file. This runs no stored code and needs no environment.

    Actor-critic policies sample and Q policies are greedy, unless `greedy` says otherwise.
    """
    start_jax()
    return TrainedTeam(*read_policy(source, best), greedy)


def as_team(source: TeamSource, best: bool, greedy: bool | None) -> Team:
    """A team as it is given, or loaded from a run folder or policy file."""
    start_jax()
    if not isinstance(source, Team):
        return load_policy(source, best=best, greedy=greedy)
    if best or (greedy is not None and not isinstance(source, TrainedTeam)):
        raise SettingsError("this team is already loaded; pass best and greedy to load_policy")
    return source.played(greedy) if isinstance(source, TrainedTeam) else source


def team_and_task(
    source: TeamSource,
    task: Any,
    env_args: Mapping[str, Any] | None,
    best: bool,
    greedy: bool | None,
) -> tuple[Team, Task]:
    """With no `task`, the one that the team was trained on. That one keeps the run's options."""
    source = as_team(source, best, greedy)
    if not isinstance(source, TrainedTeam):
        if task is None:
            raise SettingsError("name a task for this team, such as mpe/simple_spread_v3")
        return source, make_task(task, env_args)
    origin = source.origin
    stored = from_stored(origin.env_args)
    if task is None:
        task = origin.task
    else:  # whoever names the task does not expect the file to choose code to import
        stored = {key: value for key, value in stored.items() if key != CLASS_KEY}
    if task_name(task) != origin.task:
        return source, make_task(task, env_args, env_timeout=origin.env_timeout)
    options = {**stored, **(env_args or {})}
    workers, timeout = origin.env_workers, origin.env_timeout
    return source, make_task(task, options, env_workers=workers, env_timeout=timeout)


def evaluate(
    team: TeamSource,
    task: Any = None,
    episodes: int = 100,
    *,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    best: bool = False,
    greedy: bool | None = None,
    team_reward: str | None = None,
) -> Evaluation:
    """Score a team, a run folder or a policy file, on episodes that training never drew."""
    asked = {"episodes": episodes, "seed": seed, "team_reward": team_reward}
    playing = validate(Playing, asked, "argument")
    team, built = team_and_task(team, task, env_args, best, greedy)
    seated, stream = team.for_task(built.spec), [playing.seed, TEST]
    trained = team if isinstance(team, TrainedTeam) else None
    joined = playing.team_reward or (trained.origin if trained else built.spec).team_reward
    if trained and trained.spec.names == built.spec.names:
        evaluator = Evaluator(
            built, trained.policy.design, playing.episodes, joined, trained.greedy
        )
        with closing(evaluator):
            return evaluator(trained.policy, stream)
    with open_pool(built, 1) as pool:
        return evaluate_team(seated, pool, playing.episodes, joined, stream)


def parallel_env(task: str, render_mode: str | None = None, **env_args: Any) -> Any:
    """A compiled task as a PettingZoo `ParallelEnv`."""
    from covey.envs.base import Env
    from covey.envs.parallel import CompiledParallelEnv

    start_jax()
    if not isinstance(env := make_task(task, env_args), Env):
        raise SettingsError(f"{task} is not compiled; use its own package for it")
    return CompiledParallelEnv(env, render_mode)
