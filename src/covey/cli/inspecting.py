"""The commands that try a task, and that list what there is."""

import sys
from typing import Literal

import covey
from covey.cli.app import app, parse_settings
from covey.core.errors import SettingsError


@app.command(sort_key=8)
def check(task: str, /, *options: str) -> None:
    """Try an environment, and list its problems and its speed. Problems give exit status 1.

    Args:
        task: The task, such as pettingzoo/my_module or python/my_module:MyEnv.
        options: Its options, as env_args.key=value, and log_info, env_workers or env_timeout.
    """
    report = covey.check(task, **parse_settings(options))
    print(report)
    if not report.ok:
        sys.exit(1)


@app.command(name="list", sort_key=9)
def list_(what: Literal["algorithms", "tasks", "settings"] | None = None, /, *own: str) -> None:
    """List the algorithms, tasks or settings.

    Args:
        what: By default, the algorithms and the tasks.
        own: For settings: one algorithm, and parts such as encoder=module:name.
    """
    from covey.cli import listing
    from covey.config.plugins import PARTS
    from covey.core.tables import format_table, screen_width

    algos = [word for word in own if "=" not in word]
    parts = parse_settings(tuple(word for word in own if "=" in word))
    if own and (what != "settings" or len(algos) > 1 or parts.keys() - PARTS.keys()):
        raise SettingsError(
            f"covey list settings takes one algorithm, and any of {', '.join(PARTS)}"
        )
    for name in [what] if what else ["algorithms", "tasks"]:
        header, *rows = getattr(listing, name)(*algos, **parts)
        print(*format_table(header, rows, screen_width()), "", sep="\n")
