"""The `covey` command. Each subcommand imports what it needs, so help and errors come at once."""

import atexit
import gc
import json
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, CycloptsError, Parameter

import covey
from covey.errors import CoveyError, SettingsError

app = App(
    name="covey",
    help="Cooperative multi-agent reinforcement learning.",
    help_format="markdown",
    default_parameter=Parameter(negative=()),
)


def _settings(words: tuple[str, ...]) -> dict[str, Any]:
    from covey.config.resolve import merge, parse_assignments

    return merge(parse_assignments(words))


def _env_args(words: tuple[str, ...]) -> dict[str, Any]:
    from covey.config.stored import from_stored

    options = _settings(words)
    for key in options.keys() - {"env_args"}:
        raise SettingsError(f"only task options go here, such as env_args.N=6, not {key}")
    env_args: dict[str, Any] = from_stored(options.get("env_args", {}))
    return env_args


def _greedy(greedy: bool, sample: bool) -> bool | None:
    if greedy and sample:
        raise SettingsError("choose one of --greedy and --sample")
    return greedy if greedy or sample else None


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
    """Train a team, such as: covey train iac mpe/simple_spread_v3 seed=1

    Args:
        algo: The algorithm. See `covey list algorithms`.
        task: The task, as family/id. See `covey list tasks`.
        settings: Settings as key=value. See `covey list settings`.
        config: A YAML file of settings, laid over the preset.
        seeds: Train this many seeds side by side, each in a run folder inside --out.
        out: The run folder. By default, a new one under runs/.
        trust: Allow the code and task options that someone else's config file names.
    """
    from covey.runner import Runner, settle

    resolved = settle(config, _settings(settings), named={"algo": algo, "task": task}, trust=trust)
    runner = Runner(resolved, out=out)
    (runner if seeds is None else runner.with_seeds(seeds)).run()


@app.command(sort_key=2)
def resume(run: Path, /, *settings: str, task: str | None = None, trust: bool = False) -> None:
    """Go on from a run's last checkpoint.

    Args:
        run: The run folder.
        settings: Changes as key=value. A larger running_steps extends a finished run.
        task: The run's own task. Naming it allows its code.
        trust: Allow the code that someone else's run names.
    """
    covey.resume(run, env=task, trust=trust, **_settings(settings))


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
        "env_args": _env_args(options),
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
        "env_args": _env_args(options),
        "best": best,
        "greedy": _greedy(greedy, sample),
    }
    choices |= {"seed": seed, "steps": steps, "trust": trust}
    print(f"Wrote {covey.watch(run, out, episodes, task=task, fps=fps, **choices)}")


@app.command(sort_key=5)
def export(
    run: Path, /, *, out: Path, best: bool = False, greedy: bool = False, sample: bool = False
) -> None:
    """Write one ONNX model for each agent, and policy.json, which describes them.

    Args:
        run: A run folder or a policy file.
        out: The folder to write. Files that are there are never replaced.
        best: Take the run's best policy, not its last.
        greedy: Play the likeliest actions. The default for Q policies.
        sample: Sample the actions. The default for actor-critic policies.
    """
    folder = covey.export(run, out, best=best, greedy=_greedy(greedy, sample))
    print(f"Wrote a model for each agent, and policy.json, to {folder}")


@app.command(sort_key=8)
def check(task: str, /, *options: str) -> None:
    """Try an environment, and list its problems and its speed. Problems give exit status 1.

    Args:
        task: The task, such as pettingzoo/my_module or python/my_module:MyEnv.
        options: Its options, as env_args.key=value, and log_info, env_workers or env_timeout.
    """
    report = covey.check(task, **_settings(options))
    print(report)
    if not report.ok:
        sys.exit(1)


@app.command(sort_key=6)
def study(
    file: Path, /, *, out: Path | None = None, ray: str | None = None, workers: int | None = None
) -> None:
    """Train algorithms x tasks x variants x seeds, and report. Run it again to go on.

    Args:
        file: The study, as YAML.
        out: The study's folder. By default, studies/ and the file's name.
        ray: A Ray cluster's address, `auto` for this machine's cluster, or `local` to start one.
        workers: How many runs at a time. By default, one for each core or GPU.
    """
    from covey.studies.study import require_success

    require_success(covey.study(file, out=out, ray=ray, workers=workers).failures)


@app.command(sort_key=7)
def report(folder: Path, /, *more: Path, out: Path | None = None, metric: str = "return") -> None:
    """Compare runs: print tables, and write a page, figures, CSV and marl-eval's JSON.

    Args:
        folder: A study, a run, or a folder that holds them.
        more: Further folders.
        out: Where to write. By default, report/ in the first folder.
        metric: return, win_rate, or any column of metrics.csv.
    """
    covey.report(folder, *more, out=out, metric=metric)


@app.command(name="list", sort_key=9)
def list_(what: Literal["algorithms", "tasks", "settings"] | None = None, /) -> None:
    """List the algorithms, tasks or settings.

    Args:
        what: By default, the algorithms and the tasks.
    """
    from covey.config import listing
    from covey.tables import format_table, screen_width

    for name in [what] if what else ["algorithms", "tasks"]:
        header, *rows = getattr(listing, name)()
        print(*format_table(header, rows, screen_width()), "", sep="\n")


def main(arguments: list[str] | None = None) -> None:
    atexit.register(gc.freeze)  # spares the last sweep over everything that JAX made
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
        command(*bound.args, **bound.kwargs)
    except (CoveyError, CycloptsError) as error:
        print(f"covey: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        sys.exit(2 if isinstance(error, SettingsError | CycloptsError) else 1)
    except KeyboardInterrupt:
        sys.exit(130)
