"""XuanCe's `run(mode="test")`, which finds a model and scores it."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from covey.algorithms.config_keys import task_keys
from covey.algorithms.registry import AUTO
from covey.compat.xuance.configs import find_model
from covey.config.settings import Settings
from covey.core.errors import RunError
from covey.deploy.evaluating import evaluate, load_policy
from covey.storage.folder import LAST_POLICY, RunFolder, run_prefix
from covey.storage.metrics import read_metrics
from covey.training.job import Job, Result


def _newest_alike(settings: Settings) -> Path | None:
    """The newest run of this algorithm and task, with these task options if any has them."""
    options = task_keys(settings.effective()["env_args"])

    def has_options(run: Path) -> bool:
        return task_keys(RunFolder(run).stored_settings()["env_args"]) == options

    prefix = run_prefix(settings).replace(f"{AUTO.name}-", "*-", settings.algo == AUTO.name)
    alike = Path(settings.log_dir).expanduser().glob(f"{prefix}*/{LAST_POLICY}")
    runs = [path.parent for path in sorted(alike, key=lambda path: -path.stat().st_mtime)]
    return next(filter(has_options, runs), runs[0] if runs else None)


def run_test(
    job: Job, last_run: Path | None, model_path: str | PathLike[str] | None, trust: bool
) -> Result:
    settings = job.settings
    given = find_model(Path(model_path)) if model_path else None
    if not (path := given or last_run or _newest_alike(settings)):
        raise RunError(f"{settings.log_dir} has no run of {settings.algo} on {settings.task}")
    team = load_policy(path, trust=trust)
    for name in ("team_reward", "env_workers", "env_timeout"):
        if (value := getattr(settings, name)) != Settings.model_fields[name].default:
            team.origin = replace(team.origin, **{name: value})
    evaluation = evaluate(
        team,
        settings.task if job.source is None else job.source,
        settings.test_episode,
        seed=settings.seed,
        env_args=settings.env_args,
        steps=settings.test_steps,
        trust=trust,
        verbose=settings.verbose,
    )
    if settings.verbose:
        print(f"{path}: {evaluation}")
    if given:
        return Result(path.parent, settings, team.origin.steps, 0.0, evaluation, team, {})
    seconds, metrics = RunFolder(path).record()["seconds"], read_metrics(path)
    return Result(path, settings, team.origin.steps, seconds, evaluation, team, metrics)
