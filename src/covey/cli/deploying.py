"""The commands that play or export a team."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import covey
from covey.cli.app import app, parse_env_args
from covey.core.errors import SettingsError


def _greedy(greedy: bool, sample: bool) -> bool | None:
    if greedy and sample:
        raise SettingsError("choose one of --greedy and --sample")
    return greedy if greedy or sample else None


def _choices(options: tuple[str, ...], greedy: bool, sample: bool, **more: Any) -> dict[str, Any]:
    return {"env_args": parse_env_args(options), "greedy": _greedy(greedy, sample), **more}


@app.command(sort_key=3)
def evaluate(
    team: str,
    /,
    *options: str,
    against: str | None = None,
    episodes: int = 100,
    task: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    trust: bool = False,
    best: bool = False,
    greedy: bool = False,
    sample: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Score a team on fresh episodes.

    Args:
        team: A run folder, a policy file, random, or module:function.
        options: The task's options, as env_args.key=value.
        against: Another team, to compare with on the same episodes.
        episodes: How many episodes to play.
        task: The task to play. By default, the one that the run was trained on.
        seed: Chooses the episodes.
        steps: The most steps to play in an episode. By default, 1,000 if the task never ends.
        trust: Allow the code that someone else's run names.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions, whichever way scored better in training.
        sample: Sample the actions, whichever way scored better in training.
        as_json: Print one JSON object.
    """
    choices = _choices(options, greedy, sample, seed=seed, steps=steps, trust=trust, best=best)
    with redirect_stdout(sys.stderr):  # environments may print
        evaluation = covey.evaluate(team, task, episodes, against=against, verbose=True, **choices)
    print(json.dumps(evaluation.summary()) if as_json else evaluation)


@app.command(sort_key=3.1)
def crossplay(
    *teams: str,
    out: Path = Path("crossplay"),
    seats: str | None = None,
    episodes: int = 100,
    task: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    trust: bool = False,
    best: bool = False,
    greedy: bool = False,
    sample: bool = False,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
) -> None:
    """Mix the agents of several teams, and score every pair.

    Args:
        teams: Two or more of: a run folder, a policy file, random, or module:function. The task's
            options may follow, as env_args.key=value.
        out: The folder in which to write or replace crossplay.csv and crossplay.png.
        seats: The agents that the first of a pair plays, divided by commas. By default, the first
            half.
        episodes: How many episodes each pair plays.
        task: The task to play. By default, the one that the first run was trained on.
        seed: Chooses the episodes.
        steps: The most steps to play in an episode. By default, 1,000 if the task never ends.
        trust: Allow the code that someone else's run names.
        best: Take each run's best policy, not its last.
        greedy: Play the likeliest actions, whichever way scored better in training.
        sample: Sample the actions, whichever way scored better in training.
        as_json: Print one JSON object.
    """
    # A run's folder may have an equals sign in its name.
    options = tuple(word for word in teams if "=" in word and not os.path.exists(word))
    choices = _choices(options, greedy, sample, seed=seed, steps=steps, trust=trust, best=best)
    choices["seats"] = None if seats is None else [name.strip() for name in seats.split(",")]
    choices["verbose"] = True
    named = [word for word in teams if word not in options]
    with redirect_stdout(sys.stderr):
        mixed = covey.crossplay(*named, task=task, episodes=episodes, out=out, **choices)
    print(json.dumps(mixed.summary()) if as_json else f"{mixed}\nResults are in {out}")


@app.command(sort_key=4)
def watch(
    team: str,
    /,
    *options: str,
    out: Path | None = None,
    episodes: int = 1,
    task: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    trust: bool = False,
    fps: int = 10,
    best: bool = False,
    greedy: bool = False,
    sample: bool = False,
) -> None:
    """Film a team as a GIF or a video. It needs no display.

    Args:
        team: A run folder, a policy file, random, or module:function.
        options: The task's options, as env_args.key=value.
        out: The .gif or .mp4 to write or replace. By default, watch.gif in the run folder.
        episodes: How many episodes to film.
        task: The task to play. By default, the one that the run was trained on.
        seed: Chooses the episodes.
        steps: The most steps to play in an episode. By default, 1,000 if the task never ends.
        trust: Allow the code that someone else's run names.
        fps: Steps shown each second.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions, whichever way scored better in training.
        sample: Sample the actions, whichever way scored better in training.
    """
    choices = _choices(options, greedy, sample, seed=seed, steps=steps, trust=trust, best=best)
    print(f"Wrote {covey.watch(team, out, episodes, task=task, fps=fps, **choices)}")


@app.command(sort_key=4.1)
def record(
    team: str,
    /,
    *options: str,
    out: Path,
    episodes: int = 100,
    task: str | None = None,
    seed: int = 0,
    steps: int | None = None,
    trust: bool = False,
    best: bool = False,
    greedy: bool = False,
    sample: bool = False,
) -> None:
    """Write a team's episodes as a table, with a row for each agent and step.

    Args:
        team: A run folder, a policy file, random, or module:function.
        options: The task's options, as env_args.key=value.
        out: The .parquet or .csv to write. A file that is there is never replaced.
        episodes: How many episodes to play.
        task: The task to play. By default, the one that the run was trained on.
        seed: Chooses the episodes.
        steps: The most steps to play in an episode. By default, 1,000 or the task's time limit.
        trust: Allow the code that someone else's run names.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions, whichever way scored better in training.
        sample: Sample the actions, whichever way scored better in training.
    """
    choices = _choices(options, greedy, sample, seed=seed, steps=steps, trust=trust, best=best)
    print(f"Wrote {covey.record(team, out, episodes, task=task, verbose=True, **choices)}")


@app.command(sort_key=5)
def export(
    run: Path,
    /,
    *options: str,
    out: Path,
    task: str | None = None,
    best: bool = False,
    greedy: bool = False,
    sample: bool = False,
    trust: bool = False,
) -> None:
    """Write one ONNX model for each agent, and policy.json, which describes them.

    Args:
        run: A run folder or a policy file.
        options: The task's options, as env_args.key=value, for a team of another size.
        out: The folder to write. Files that are there are never replaced.
        task: The task whose agents to export. By default, those that were trained.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions, whichever way scored better in training.
        sample: Sample the actions, whichever way scored better in training.
        trust: Allow the classes of someone else's network.
    """
    choices = _choices(options, greedy, sample, best=best, trust=trust, task=task)
    with redirect_stdout(sys.stderr):
        folder = covey.export(run, out, **choices)
    print(f"Wrote a model for each agent, and policy.json, to {folder}")
