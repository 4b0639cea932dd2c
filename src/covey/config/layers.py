"""Settings from several sources, laid over each other."""

from collections.abc import Iterable, Mapping
from typing import Any

from covey.config.files import parse_value
from covey.core.errors import SettingsError


def parse_assignments(words: Iterable[str]) -> dict[str, Any]:
    """The command line's `key=value` words."""
    values = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise SettingsError(f"expected key=value, such as seed=1, but got {word!r}")
        if key in values:
            raise SettingsError(f"{key} is given twice")
        try:
            values[key] = parse_value(text)
        except SettingsError as error:
            raise SettingsError(f"{key}: {error}") from None
    return values


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Task options merge one by one, nested or written `env_args.N`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if str(key).startswith("env_args."):
                key, value = "env_args", {key.removeprefix("env_args."): value}
            if key == "env_args":
                if not isinstance(value, Mapping | None):
                    raise SettingsError(f"env_args must hold names and values, not {value!r:.60}")
                value = {**merged.get(key, {}), **(value or {})}
            merged[key] = value
    return merged
