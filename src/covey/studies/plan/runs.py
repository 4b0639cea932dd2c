"""One run of a study. Its folder alone says how far it has come."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from covey.algorithms.config_keys import is_whole_config
from covey.config.settings import Settings
from covey.config.stored import is_whole
from covey.core.errors import CoveyError, RunError
from covey.core.formats import FORMAT_VERSION, check_version
from covey.storage.files import write_text, writing
from covey.storage.folder import CONFIG, RunFolder
from covey.studies.plan.former import as_in_format_1

MANIFEST, ERROR, SUPERSEDED = "study.json", "error.txt", "superseded"
INGREDIENTS, OTHER_SETTINGS = "ingredients.json", "other settings"
DONE = ("finished", "stopped")  # only a user's callback or the tuner stops a run early
INCIDENTAL = (
    *("verbose", "log_dir", "checkpoint_seconds", "keep_checkpoints", "logger", "project_name"),
    *("devices", "env_workers", "env_timeout"),
)
"""Settings that say where and how a run is done, not what it is."""


@dataclass(frozen=True)
class PlannedRun:
    task: str
    arm: str
    path: Path
    settings: Settings
    ingredients: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.arm} on {self.task}, seed {self.settings.seed}"


def seed_runs(
    task: str, arm: str, parent: Path, base: Settings, seeds: list[int], parts: Mapping[str, str]
) -> list[PlannedRun]:
    def with_seed(seed: int) -> Settings:
        options = base.env_args
        if is_whole_config(options) and options.get("seed") == base.seed:
            options = options | {"seed": seed}
        return base.model_copy(update={"seed": seed, "env_args": options})

    return [PlannedRun(task, arm, parent / f"seed{seed}", with_seed(seed), parts) for seed in seeds]


def essentials(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the seeds of one arm have in common."""
    kept = {name: value for name, value in values.items() if name not in (*INCIDENTAL, "seed")}
    kept = as_in_format_1(kept)
    if is_whole_config(options := kept.get("env_args", {})):
        kept["env_args"] = essentials(options)
    return kept


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]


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
        values |= essentials(RunFolder(path).stored_settings())
    return values


def status(path: Path) -> str:
    """`failed`, `waiting`, or what the run last recorded."""
    try:
        recorded = str(RunFolder(path).record().get("status"))
    except RunError:
        recorded = "waiting"
    return "failed" if recorded not in DONE and (path / ERROR).exists() else recorded


def _stored_digest(path: Path) -> str:
    try:
        return digest(stored_essentials(path))
    except CoveyError:
        return "unreadable"


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[Any]:
    try:
        record = json.loads(path.read_bytes())
        check_version(record["format_version"], path)
        yield record
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"cannot read {path}: {error!r}") from None


def write_ingredients(folder: Path, parts: Mapping[str, str]) -> None:
    """A part that cannot be found just now keeps its digest."""
    if (known := stored_ingredients(folder)) != (merged := {**known, **parts}):
        record = {"format_version": FORMAT_VERSION, "digests": merged}
        write_text(folder / INGREDIENTS, json.dumps(record, indent=1) + "\n")


def stored_ingredients(folder: Path) -> dict[str, str]:
    if not (path := folder / INGREDIENTS).exists():
        return {}
    with _reading(path) as record:
        return dict(record["digests"])


def changed_ingredient(folder: Path, parts: Mapping[str, str]) -> str | None:
    """One that is known to differ from what the results in `folder` were made with."""
    known = stored_ingredients(folder)
    return next((name for name, digest in parts.items() if known.get(name, digest) != digest), None)


def difference(run: PlannedRun) -> str | None:
    """What sets the run that is in its folder apart from the planned one."""
    if not (run.path / CONFIG).exists():
        return None
    wanted = essentials(run.settings.effective())
    # A Python object among the task's options may have changed without a trace.
    if _stored_digest(run.path) != digest(wanted) or not is_whole(wanted):
        names = ""
        with contextlib.suppress(CoveyError):
            stored = stored_essentials(run.path)
            names = ", ".join(k for k in wanted | stored if wanted.get(k) != stored.get(k))
        return f"{OTHER_SETTINGS} ({names})" if names else OTHER_SETTINGS
    changed = changed_ingredient(run.path, run.ingredients)
    has_learned = changed and (RunFolder(run.path).checkpoints() or status(run.path) in DONE)
    return f"another version of {changed}" if has_learned else None


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))


def _shelf(run: PlannedRun, study: Path, settings_digest: str) -> Path:
    return study / SUPERSEDED / f"{run.path.relative_to(study)}-{settings_digest}"


def earlier_run(run: PlannedRun, study: Path) -> Path | None:
    """Where the planned run is, in its place or on the shelf."""
    shelf = _shelf(run, study, digest(essentials(run.settings.effective())))
    for path in (run.path, *sorted(shelf.parent.glob(f"{shelf.name}*"))):
        if (path / CONFIG).exists() and not difference(replace(run, path=path)):
            return path
    return None


def make_room(run: PlannedRun, study: Path) -> str | None:
    """Shelve another run, and bring back the planned one. Returns why it shelved, if it did."""

    def move(source: Path, target: Path) -> None:
        with RunFolder(source).locked():  # refuses a run in progress
            pass  # not every system can move a folder that holds an open file
        with writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)

    if reason := difference(run):
        shelves = numbered(_shelf(run, study, _stored_digest(run.path)))
        move(run.path, next(path for path in shelves if not path.exists()))
    if not run.path.exists() and (earlier := earlier_run(run, study)):
        move(earlier, run.path)
    if run.path.exists():  # a run with no record of them is held to the present ones from now on
        write_ingredients(run.path, run.ingredients)
    return reason


def write_manifest(study: Path, runs: Iterable[PlannedRun], problems: Iterable[str] = ()) -> None:
    """List the runs that are the study now. The report reads these and no others."""
    listed = [
        {"task": run.task, "arm": run.arm, "path": run.path.relative_to(study).as_posix()}
        for run in runs
    ]
    manifest = {"format_version": FORMAT_VERSION, "runs": listed, "problems": list(problems)}
    manifest["first_format_version"] = first_format(study)
    write_text(study / MANIFEST, json.dumps(manifest, indent=1) + "\n")


def first_format(study: Path) -> int:
    """The format that the study was begun in."""
    with contextlib.suppress(RunError), _reading(study / MANIFEST) as manifest:
        return int(manifest.get("first_format_version", manifest["format_version"]))
    return FORMAT_VERSION


def read_manifest(study: Path) -> tuple[list[tuple[Path, str, str]], list[str]]:
    """Each run's folder, task and arm, and the problems that belong to no run."""
    with _reading(study / MANIFEST) as manifest:
        runs = [(study / run["path"], run["task"], run["arm"]) for run in manifest["runs"]]
        return runs, manifest["problems"]
