"""The commands that play or export a team."""

import json
import sys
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


@app.command(sort_key=3)
def evaluate(
    run: Path,
    /,
    *options: str,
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
    """Score a trained team on fresh episodes.

    Args:
        run: A run folder or a policy file.
        options: The task's options, as env_args.key=value.
        episodes: How many episodes to play.
        task: Another compatible task, such as the original package's.
        seed: Chooses the episodes.
        steps: The most steps to play in an episode. By default, 1,000 if the task never ends.
        trust: Allow the code that someone else's run names.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions. The default for Q policies.
        sample: Sample the actions. The default for actor-critic policies.
        as_json: Print one JSON object.
    """
    from contextlib import redirect_stdout

    choices: dict[str, Any] = {
        "env_args": parse_env_args(options),
        "best": best,
        "greedy": _greedy(greedy, sample),
    }
    choices |= {"seed": seed, "steps": steps, "trust": trust}
    with redirect_stdout(sys.stderr):  # environments may print
        evaluation = covey.evaluate(run, task, episodes, verbose=True, **choices)
    print(json.dumps(evaluation.summary()) if as_json else evaluation)


@app.command(sort_key=4)
def watch(
    run: Path,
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
    """Film a trained team as a GIF or a video. It needs no display.

    Args:
        run: A run folder or a policy file.
        options: The task's options, as env_args.key=value.
        out: The .gif or .mp4 to write or replace. By default, watch.gif in the run folder.
        episodes: How many episodes to film.
        task: Another compatible task, such as the original package's.
        seed: Chooses the episodes.
        steps: The most steps to play in an episode. By default, 1,000 if the task never ends.
        trust: Allow the code that someone else's run names.
        fps: Steps shown each second.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions. The default for Q policies.
        sample: Sample the actions. The default for actor-critic policies.
    """
    choices: dict[str, Any] = {
        "env_args": parse_env_args(options),
        "best": best,
        "greedy": _greedy(greedy, sample),
    }
    choices |= {"seed": seed, "steps": steps, "trust": trust}
    print(f"Wrote {covey.watch(run, out, episodes, task=task, fps=fps, **choices)}")


@app.command(sort_key=5)
def export(
    run: Path,
    /,
    *,
    out: Path,
    best: bool = False,
    greedy: bool = False,
    sample: bool = False,
    trust: bool = False,
) -> None:
    """Write one ONNX model for each agent, and policy.json, which describes them.

    Args:
        run: A run folder or a policy file.
        out: The folder to write. Files that are there are never replaced.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions. The default for Q policies.
        sample: Sample the actions. The default for actor-critic policies.
        trust: Allow the classes of someone else's network.
    """
    folder = covey.export(run, out, best=best, greedy=_greedy(greedy, sample), trust=trust)
    print(f"Wrote a model for each agent, and policy.json, to {folder}")
