"""The application that each subcommand joins, and the words that they all read."""

from typing import Any

from cyclopts import App, Parameter

from covey.core.errors import SettingsError

app = App(
    name="covey",
    help="Cooperative multi-agent reinforcement learning.",
    help_format="markdown",
    default_parameter=Parameter(negative=()),
)


def parse_settings(words: tuple[str, ...]) -> dict[str, Any]:
    from covey.config.layers import merge, parse_assignments

    return merge(parse_assignments(words))


def parse_env_args(words: tuple[str, ...]) -> dict[str, Any]:
    from covey.config.stored import from_stored

    options = parse_settings(words)
    for key in options.keys() - {"env_args"}:
        raise SettingsError(f"only task options go here, such as env_args.N=6, not {key}")
    env_args: dict[str, Any] = from_stored(options.get("env_args", {}))
    return env_args
