"""The `covey` command. Each subcommand imports what it needs, so help and errors come at once."""

import atexit
import gc
import sys

from cyclopts import CycloptsError

from covey.cli import deploying, inspecting, studying, training  # noqa: F401
from covey.cli.app import app
from covey.core.errors import CoveyError, SettingsError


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
