"""Load what was trained, and score any team."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, Literal

from pydantic import Field

from covey.config.stored import from_stored
from covey.config.task_names import CLASS_KEY
from covey.config.team_names import names_run
from covey.config.trust import require_task, task_code
from covey.config.validation import Count, Model, validate
from covey.core.errors import SettingsError
from covey.envs.registry import Task, make_task, task_name
from covey.policies.team import Team, TrainedTeam
from covey.storage.folder import CONFIG, RECORD, RunFolder, policy_path
from covey.storage.policy_file import read_policy
from covey.training.devices import start_jax
from covey.training.evaluation import Between, Scorer
from covey.training.progress import Display
from covey.training.scores import Evaluation
from covey.training.teams import TeamSource, find_team, team_name
from covey.training.trainer import TEST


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
    task: Any = None,
    env_args: Mapping[str, Any] | None = None,
) -> TrainedTeam:
    """The team of a run folder or policy file. It needs no environment.

    It acts the way that scored better in training, unless `greedy` says otherwise.
    `trust` allows the classes of someone else's network to be imported. With `task` or `env_args`,
    that task is built, and the team gets as many agents as it has.
    """
    start_jax()
    team = TrainedTeam(*read_policy(source, best, trust), greedy)
    return fitted(source, team, task, env_args, trust)


def fitted(
    source: TeamSource,
    team: TrainedTeam,
    task: Any,
    env_args: Mapping[str, Any] | None,
    trust: bool,
) -> TrainedTeam:
    """The team for another task or other options. With neither, no task is built."""
    if task is None and not env_args:
        return team
    spec = task_for([source], [team], task, env_args, trust)[0].spec
    team = team.sized_for(spec)
    team.for_task(spec)  # refuses other spaces
    return team


def loaded(source: Any, best: bool, greedy: bool | None, trust: bool) -> Any:
    """The team of a run, played as asked. Any other team comes back as it was given."""
    start_jax()
    if names_run(source):
        return load_policy(source, best=best, greedy=greedy, trust=trust)
    if isinstance(source, Team) and (
        best or (greedy is not None and not isinstance(source, TrainedTeam))
    ):
        raise SettingsError("this team is already loaded; pass best and greedy to load_policy")
    if isinstance(source, TrainedTeam):
        return source.played(greedy)
    if best or greedy is not None:
        raise SettingsError(f"best, greedy and sample are for runs, not for {team_name(source)}")
    return source


def task_for(
    sources: Sequence[TeamSource],
    teams: Sequence[Any],
    task: Any,
    env_args: Mapping[str, Any] | None,
    trust: bool,
) -> tuple[Task, str]:
    """The task and its team reward, as the first of the `teams` that was trained had them.

    Another `task` does not keep that run's options.
    """
    runs = [pair for pair in zip(sources, teams, strict=True) if isinstance(pair[1], TrainedTeam)]
    if not runs:
        if task is None:
            raise SettingsError(
                "name a task for this team, such as --task mpe/simple_spread_v3 (in Python, task=)"
            )
        built = make_task(task, env_args)
        return built, built.spec.team_reward
    source, origin, named = runs[0][0], runs[0][1].origin, task is not None
    if named and task_name(task) != origin.task:
        return make_task(task, env_args, env_timeout=origin.env_timeout), origin.team_reward
    stored = from_stored(origin.env_args)
    code = task_code(origin.task, stored)
    if named and code and not (trust or code.is_trusted()):
        stored.pop(CLASS_KEY, None)  # whoever names the task does not expect another class
    file = "the policy" if isinstance(source, Team) else source
    require_task(file, origin.task, stored, trust=trust, named=named, given=env_args)
    options = {**stored, **(env_args or {})}
    adapter = {"env_workers": origin.env_workers, "env_timeout": origin.env_timeout}
    return make_task(task if named else origin.task, options, **adapter), origin.team_reward


def team_and_task(
    source: TeamSource,
    task: Any,
    env_args: Mapping[str, Any] | None,
    best: bool,
    greedy: bool | None,
    trust: bool = False,
) -> tuple[Team, Task]:
    """With no `task`, the one that the team was trained on."""
    team = loaded(source, best, greedy, trust)
    built, _ = task_for([source], [team], task, env_args, trust)
    return find_team(team, built.spec), built


def steps_to_play(sources: Sequence[Any], steps: int | None) -> int | None:
    """`steps`, or else the `test_steps` of the first run among the `sources`."""
    source = next(filter(names_run, sources), None)
    if steps is not None or source is None:
        return steps
    run = policy_path(source).parent
    if (run / CONFIG).is_file() and (run / RECORD).is_file():
        stored: int | None = RunFolder(run).stored_settings().get("test_steps")
        return stored
    return None


@contextmanager
def showing_progress(episodes: int, verbose: bool) -> Iterator[Between]:
    display = Display(verbose)
    display.start()
    try:
        yield partial(display.evaluating, episodes)
    finally:
        display.stop()


def score_teams(
    teams: Sequence[Team], task: Task, playing: Playing, team_reward: str, verbose: bool
) -> list[Evaluation]:
    """Each on the same episodes. None is played until all are seen to fit the task."""
    for team in teams:
        team.for_task(task.spec)
    scorer = Scorer(task, playing.episodes, playing.team_reward or team_reward, playing.steps)
    with closing(scorer), showing_progress(playing.episodes, verbose) as between:
        return scorer.score_alike(teams, [playing.seed, TEST], between)


def evaluate(
    team: TeamSource,
    task: Any = None,
    episodes: int = 100,
    *,
    against: TeamSource | None = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    best: bool = False,
    greedy: bool | None = None,
    team_reward: str | None = None,
    steps: int | None = None,
    trust: bool = False,
    verbose: bool = False,
) -> Evaluation:
    """Score a team on episodes that training never drew.

    A team is a run folder, a policy file, `"random"`, `"module:function"`, such a function itself,
    or a `Team`. `against` is another team to play on the same episodes, for a paired difference;
    `best` and `greedy` do not apply to it.

    One `seed` gives every team the same episodes. `steps` is the most that are scored in each.
    `trust` allows the code that someone else's run names. `verbose` shows progress.
    """
    sources = [team] if against is None else [team, against]
    asked = {"episodes": episodes, "seed": seed, "team_reward": team_reward}
    playing = validate(Playing, asked | {"steps": steps_to_play(sources, steps)}, "argument")
    teams = [loaded(team, best, greedy, trust)]
    teams += [loaded(other, False, None, trust) for other in sources[1:]]
    built, joined = task_for(sources, teams, task, env_args, trust)
    teams = [find_team(each, built.spec) for each in teams]
    own, *other = score_teams(teams, built, playing, joined, verbose)
    if trained := next((each for each in teams if isinstance(each, TrainedTeam)), None):
        own = replace(own, limits=trained.origin.limits)
    return own if against is None else own.paired_with(other[0], team_name(against))


def parallel_env(task: str, render_mode: str | None = None, **env_args: Any) -> Any:
    """A compiled task as a PettingZoo `ParallelEnv`."""
    from covey.envs.base import Env
    from covey.envs.parallel import CompiledParallelEnv

    start_jax()
    if not isinstance(env := make_task(task, env_args), Env):
        raise SettingsError(f"{task} is not compiled; use its own package for it")
    return CompiledParallelEnv(env, render_mode)
