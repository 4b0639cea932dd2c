"""Write a team's episodes as a log."""

import os
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from covey.config.validation import validate
from covey.core.errors import RunError
from covey.deploy.evaluating import Playing, showing_progress, steps_to_play, team_and_task
from covey.envs.preprocessing import as_trained, read_as
from covey.policies.team import TrainedTeam
from covey.storage.logs.files import write_log
from covey.storage.logs.log import log_path
from covey.training.recording import play_log
from covey.training.seating import scales_images
from covey.training.teams import TeamSource
from covey.training.trainer import TEST


def record(
    team: TeamSource,
    out: str | PathLike[str],
    episodes: int = 100,
    *,
    task: Any = None,
    seed: int = 0,
    env_args: Mapping[str, Any] | None = None,
    best: bool = False,
    greedy: bool | None = None,
    steps: int | None = None,
    trust: bool = False,
    verbose: bool = False,
) -> Path:
    """Write episodes to `out`, a new .parquet or .csv file, with a row for each agent and step.

    They are the episodes that `evaluate` scores with the same `seed`.
    """
    asked = {"episodes": episodes, "seed": seed, "steps": steps_to_play([team], steps)}
    playing, path = validate(Playing, asked, "argument"), log_path(out)
    if os.path.lexists(path):  # it may be a user's own log, which cannot be made again
        raise RunError(f"{path} already exists; remove it, or choose another name")
    found, built = team_and_task(team, task, env_args, best, greedy, trust)
    if isinstance(found, TrainedTeam) and not scales_images(found.spec):
        built = read_as(built, as_trained(built.spec, found.spec))  # so that it plays compiled
    with showing_progress(playing.episodes, verbose) as between:
        stream = [playing.seed, TEST]
        log = play_log(found, built, playing.episodes, stream, playing.steps, between)
    write_log(path, log, built.spec)
    return path
