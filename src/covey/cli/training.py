"""The commands that start and resume a run."""

from pathlib import Path

import covey
from covey.cli.app import app, parse_settings


@app.command(sort_key=1)
def train(
    algo: str,
    task: str,
    /,
    *settings: str,
    config: Path | None = None,
    seeds: int | None = None,
    out: Path | None = None,
    trust: bool = False,
) -> None:
    """Train a team, such as: covey train auto mpe/simple_spread_v3 seed=1

    Args:
        algo: `auto`, one from `covey list algorithms`, or your own as module:name.
        task: The task, as family/id. See `covey list tasks`.
        settings: Settings as key=value. See `covey list settings`.
        config: A YAML file of settings, laid over the preset.
        seeds: Train this many seeds side by side, each in a run folder inside --out.
        out: The run folder. By default, a new one under runs/.
        trust: Allow the code and task options that someone else's config file names.
    """
    from covey.api import runner_for, settle

    given, named = parse_settings(settings), {"algo": algo, "task": task}
    resolved = settle(config, given, named=named, trust=trust)
    runner_for(lambda _: resolved, out=out, seeds=seeds, trust=trust).run()


@app.command(sort_key=2)
def resume(run: Path, /, *settings: str, task: str | None = None, trust: bool = False) -> None:
    """Go on from a run's last checkpoint.

    Args:
        run: The run folder.
        settings: Changes as key=value. A larger running_steps extends a finished run.
        task: The run's own task. Naming it allows its code.
        trust: Allow the code that someone else's run names.
    """
    covey.resume(run, env=task, trust=trust, **parse_settings(settings))
