"""What a run of a study is: the settings that the user gave. Defaults may change under it."""

import contextlib
import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from covey.algorithms.config_keys import is_whole_config
from covey.algorithms.registry import ALGORITHMS
from covey.algorithms.resolve import resolve
from covey.config.plugins import named_in
from covey.config.settings import Settings
from covey.config.stored import is_whole
from covey.config.validation import validate
from covey.core.errors import RunError, SettingsError
from covey.core.formats import FORMAT_VERSION, check_version
from covey.storage.files import write_text
from covey.storage.folder import CONFIG, RunFolder

GIVEN_FILE = "given.json"
INCIDENTAL = (
    *("verbose", "log_dir", "checkpoint_seconds", "keep_checkpoints", "logger", "project_name"),
    *("devices", "env_workers", "env_timeout"),
)
"""Settings that say where and how a run is done, not what it is."""
INPUTS = ("task", "env_args", "init_from")
"""These count as given even where they are left out."""


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]


@contextlib.contextmanager
def reading(path: Path) -> Iterator[Any]:
    """The contents of one of a study's JSON files."""
    try:
        record = json.loads(path.read_bytes())
        check_version(record["format_version"], path)
        yield record
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"cannot read {path}: {error!r}") from None


def read_table(path: Path, key: str) -> dict[str, Any]:
    if not path.exists():
        return {}
    with reading(path) as record:
        return dict(record[key])


def write_json(path: Path, **contents: Any) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **contents}, indent=1) + "\n")


def essentials(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the seeds of one arm have in common."""
    kept = {name: value for name, value in values.items() if name not in (*INCIDENTAL, "seed")}
    if is_whole_config(options := kept.get("env_args", {})):
        kept["env_args"] = essentials(options)
    return kept


def identity(settings: Settings) -> dict[str, Any]:
    """The essentials that the user gave, as plain data."""
    given = settings.model_dump(mode="json", include=settings.given().keys() - set(INPUTS))
    effective = settings.effective()
    return essentials(given | {name: effective[name] for name in INPUTS})


def _with_later_settings(values: dict[str, Any]) -> dict[str, Any]:
    """Add the settings that are newer than a stored run, as resuming it would. Imports nothing."""
    if entry := ALGORITHMS.get(str(values.get("algo"))):
        known = {name: values[name] for name in values.keys() & entry.settings.model_fields.keys()}
        with contextlib.suppress(SettingsError):
            settings = validate(entry.settings, known, "setting")
            return settings.replacing(settings.completed()).effective() | values
    return values


@lru_cache(maxsize=256)
def _parsed(seedless_text: bytes) -> dict[str, Any]:
    return {}


def stored_essentials(path: Path) -> dict[str, Any]:
    """Parsed once for all the seeds of an arm, since YAML is slow to read."""
    try:
        values = _parsed(re.sub(rb"(?m)^seed: \d+$", b"", (path / CONFIG).read_bytes()))
    except OSError as error:
        raise RunError(f"cannot read {path / CONFIG}: {error.strerror}") from None
    if not values:
        values |= essentials(_with_later_settings(RunFolder(path).stored_settings()))
    return values


def changed_settings(path: Path, settings: Settings) -> list[str]:
    """The settings in which the stored run is not the one that the user now asks for."""
    stored, now = stored_essentials(path), identity(settings)
    then = read_table(path / GIVEN_FILE, "settings")
    # The stored config may be taken over, so it must name no input or code that the user does not.
    then |= {name: stored.get(name) for name in INPUTS} | dict(named_in(stored))

    def changed(name: str) -> bool:
        if name not in stored and not settings.applies(name):
            return False
        if name not in now:
            return name in stored
        # A Python object among the task's options may have changed without a trace.
        return now[name] != then.get(name, stored.get(name)) or not is_whole(now[name])

    return list(filter(changed, now | then))


def as_stored(path: Path, settings: Settings) -> Settings:
    """`settings`, with the defaults that the run in `path` was given when it began."""
    own = {name: getattr(settings, name) for name in (*INCIDENTAL, *INPUTS, "seed")}
    return resolve(stored_essentials(path) | own, tuned=False).settings
