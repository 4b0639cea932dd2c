"""Load what was trained, and score it."""

from collections.abc import Mapping
from contextlib import closing
from functools import partial
from os import PathLike
from typing import Any, Literal

from pydantic import Field

from covey.config.stored import from_stored
from covey.config.task_names import CLASS_KEY
from covey.config.trust import require_task, task_code
from covey.config.validation import Count, Model, validate
from covey.core.errors import SettingsError
from covey.envs.registry import Task, make_task, task_name
from covey.policies.team import Team, TrainedTeam
from covey.storage.folder import CONFIG, RECORD, RunFolder, policy_path
from covey.storage.policy_file import read_policy
from covey.training.devices import start_jax
from covey.training.evaluation import Evaluator, evaluate_team
from covey.training.progress import Display
from covey.training.scores import Evaluation, episode_seeds
from covey.training.trainer import TEST

TeamSource = Team | str | PathLike[str]


class Playing(Model):
    episodes: Count = Field(ge=1, le=10**7)
    seed: Count = Field(ge=0, lt=2**32)
    steps: Count | None = Field(None, ge=1)
    team_reward: Literal["mean", "sum"] | None = None


def load_policy(
    source: str | PathLike[str],
    *,
    best: bool = False,
    greedy: bool | None = None,
    trust: bool = False,
) -> TrainedTeam:
    """The team of a run folder or policy file. It needs no environment.

    Actor-critic policies sample and Q policies are greedy, unless `greedy` says otherwise.
    `trust` allows the classes of someone else's network to be imported.
    """
    start_jax()
    return TrainedTeam(*read_policy(source, best, trust), greedy)


def as_team(source: TeamSource, best: bool, greedy: bool | None, trust: bool = False) -> Team:
    """A team as it is given, or loaded from a run folder or policy file."""
    start_jax()
    if not isinstance(source, Team):
        return load_policy(source, best=best, greedy=greedy, trust=trust)
    if best or (greedy is not None and not isinstance(source, TrainedTeam)):
        raise SettingsError("this team is already loaded; pass best and greedy to load_policy")
    return source.played(greedy) if isinstance(source, TrainedTeam) else source


def team_and_task(
    source: TeamSource,
    task: Any,
    env_args: Mapping[str, Any] | None,
    best: bool,
    greedy: bool | None,
    trust: bool = False,
) -> tuple[Team, Task]:
    """With no `task`, the one that the team was trained on. That one keeps the run's options."""
    team = as_team(source, best, greedy, trust)
    if not isinstance(team, TrainedTeam):
        if task is None:
            raise SettingsError("name a task for this team, such as mpe/simple_spread_v3")
        return team, make_task(task, env_args)
    origin, named = team.origin, task is not None
    if named and task_name(task) != origin.task:
        return team, make_task(task, env_args, env_timeout=origin.env_timeout)
    stored = from_stored(origin.env_args)
    code = task_code(origin.task, stored)
    if named and code and not (trust or code.is_trusted()):
        stored.pop(CLASS_KEY, None)  # whoever names the task does not expect another class
    file = "the policy" if isinstance(source, Team) else source
    require_task(file, origin.task, stored, trust=trust, named=named, given=env_args)
    options = {**stored, **(env_args or {})}
    adapter = {"env_workers": origin.env_workers, "env_timeout": origin.env_timeout}
    return team, make_task(task if named else origin.task, options, **adapter)


def steps_to_play(source: TeamSource, steps: int | None) -> int | None:
    """`steps`, or else the `test_steps` of the run that holds the policy."""
    if steps is not None or isinstance(source, Team):
        return steps
    run = policy_path(source).parent
    if (run / CONFIG).is_file() and (run / RECORD).is_file():
        stored: int | None = RunFolder(run).stored_settings().get("test_steps")
        return stored
    return None


def batch_evaluator(
    team: Team, task: Task, episodes: int, team_reward: str, steps: int | None
) -> Evaluator | None:
    """Only a whole team from one run, seated as it was trained, can play in batches."""
    if not isinstance(team, TrainedTeam) or team.spec.names != task.spec.names:
        return None
    return Evaluator(task, team.policy.spec, episodes, team_reward, team.greedy, steps)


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
    steps: int | None = None,
    trust: bool = False,
    verbose: bool = False,
) -> Evaluation:
    """Score a team, a run folder or a policy file, on episodes that training never drew.

    One `seed` gives every team the same episodes. `steps` is the most that are scored in each.
    `trust` allows the code that someone else's run names. `verbose` shows progress.
    """
    asked = {"episodes": episodes, "seed": seed, "team_reward": team_reward}
    playing = validate(Playing, asked | {"steps": steps_to_play(team, steps)}, "argument")
    episodes, steps, stream = playing.episodes, playing.steps, [playing.seed, TEST]
    team, built = team_and_task(team, task, env_args, best, greedy, trust)
    seated = team.for_task(built.spec)
    trained = team if isinstance(team, TrainedTeam) else None
    joined = playing.team_reward or (trained.origin if trained else built.spec).team_reward
    display = Display(verbose)
    between = partial(display.evaluating, episodes)
    display.start()
    try:
        if trained and (evaluator := batch_evaluator(team, built, episodes, joined, steps)):
            with closing(evaluator):
                return evaluator(trained.policy, stream, between)
        return evaluate_team(seated, built, episode_seeds(stream, episodes), joined, steps, between)
    finally:
        display.stop()


def parallel_env(task: str, render_mode: str | None = None, **env_args: Any) -> Any:
    """A compiled task as a PettingZoo `ParallelEnv`."""
    from covey.envs.base import Env
    from covey.envs.parallel import CompiledParallelEnv

    start_jax()
    if not isinstance(env := make_task(task, env_args), Env):
        raise SettingsError(f"{task} is not compiled; use its own package for it")
    return CompiledParallelEnv(env, render_mode)
