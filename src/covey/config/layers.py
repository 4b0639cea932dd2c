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
    """Later layers win. Task options and limits merge one by one, nested or as `env_args.N`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            table, dot, inner = str(key).partition(".")
            if table in ("env_args", "limits"):
                value = {inner: value} if dot else value
                if not isinstance(value, Mapping | None):
                    raise SettingsError(f"{table} must hold names and values, not {value!r:.60}")
                key, value = table, {**merged.get(table, {}), **(value or {})}
            merged[key] = value
    return merged
