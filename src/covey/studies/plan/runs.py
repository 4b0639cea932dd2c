"""One run of a study. Its folder alone says how far it has come."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from covey.algorithms.config_keys import is_whole_config
from covey.config.settings import Settings
from covey.core.errors import CoveyError, RunError
from covey.core.formats import FORMAT_VERSION
from covey.storage.files import writing
from covey.storage.folder import CONFIG, RunFolder
from covey.studies.plan.identity import (
    GIVEN_FILE,
    as_stored,
    changed_settings,
    digest,
    identity,
    read_table,
    reading,
    stored_essentials,
    write_json,
)

MANIFEST, ERROR, SUPERSEDED = "study.json", "error.txt", "superseded"
INGREDIENTS, OTHER_SETTINGS = "ingredients.json", "other settings"
DONE = ("finished", "stopped")  # only a user's callback or the tuner stops a run early


@dataclass(frozen=True)
class PlannedRun:
    task: str
    arm: str
    path: Path
    settings: Settings
    """As the user gave them, so some defaults are not yet chosen."""
    ingredients: Mapping[str, str] = field(default_factory=dict)
    earlier: Settings | None = None
    """What it must have instead, as it or another seed of its arm has begun with them."""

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


def has_begun(path: Path) -> bool:
    return (path / CONFIG).exists() and bool(RunFolder(path).checkpoints() or status(path) in DONE)


def write_ingredients(folder: Path, parts: Mapping[str, str]) -> None:
    """A part that cannot be found just now keeps its digest."""
    if (known := stored_ingredients(folder)) != (merged := {**known, **parts}):
        write_json(folder / INGREDIENTS, digests=merged)


def stored_ingredients(folder: Path) -> dict[str, str]:
    return read_table(folder / INGREDIENTS, "digests")


def write_identity(run: PlannedRun) -> None:
    """A run with no record of what it was made from is held to the present one from now on."""
    write_ingredients(run.path, run.ingredients)
    if not ((run.path / GIVEN_FILE).exists() and has_begun(run.path)):
        write_json(run.path / GIVEN_FILE, settings=identity(run.settings))


def changed_ingredient(folder: Path, parts: Mapping[str, str]) -> str | None:
    """One that is known to differ from what the results in `folder` were made with."""
    known = stored_ingredients(folder)
    return next((name for name, digest in parts.items() if known.get(name, digest) != digest), None)


def difference(run: PlannedRun) -> str | None:
    """What sets the run that is in its folder apart from the planned one."""
    if not (run.path / CONFIG).exists():
        return None
    try:
        if names := changed_settings(run.path, run.settings):
            return f"{OTHER_SETTINGS} ({', '.join(names)})"
    except CoveyError:
        return OTHER_SETTINGS
    changed = changed_ingredient(run.path, run.ingredients)
    return f"another version of {changed}" if changed and has_begun(run.path) else None


def as_begun(runs: Sequence[PlannedRun]) -> list[PlannedRun]:
    """An arm's seeds keep the defaults that its first one got. Their folders hold no other runs."""

    @cache
    def first_of(arm: Path) -> Path | None:
        seeds = (replace(planned[arm], path=path) for path in sorted(arm.glob("seed*")))
        alike = (run.path for run in seeds if has_begun(run.path) and not difference(run))
        return next(alike, None)

    def continued(run: PlannedRun) -> PlannedRun:
        model = run.path if has_begun(run.path) else first_of(run.path.parent)
        return replace(run, earlier=as_stored(model, run.settings)) if model else run

    planned = {run.path.parent: run for run in runs}
    return list(map(continued, runs))


def numbered(path: Path) -> Iterator[Path]:
    yield path
    yield from (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))


def _shelf(run: PlannedRun, study: Path, ending: str) -> Path:
    return study / SUPERSEDED / f"{run.path.relative_to(study)}-{ending}"


def earlier_run(run: PlannedRun, study: Path) -> Path | None:
    """Where the planned run is, in its place or on the shelf."""
    pattern = _shelf(run, study, "*")
    shelved = (
        given.parent for given in sorted(pattern.parent.glob(f"{pattern.name}/{GIVEN_FILE}"))
    )
    for path in (run.path, *shelved):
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
    if run.path.exists():
        write_identity(run)
    return reason


def write_manifest(study: Path, runs: Iterable[PlannedRun], problems: Iterable[str] = ()) -> None:
    """List the runs that are the study now. The report reads these and no others."""
    listed = [
        {"task": run.task, "arm": run.arm, "path": run.path.relative_to(study).as_posix()}
        for run in runs
    ]
    first = first_format(study)
    write_json(study / MANIFEST, runs=listed, problems=list(problems), first_format_version=first)


def first_format(study: Path) -> int:
    """The format that the study was begun in."""
    with contextlib.suppress(RunError), reading(study / MANIFEST) as manifest:
        return int(manifest.get("first_format_version", manifest["format_version"]))
    return FORMAT_VERSION


def read_manifest(study: Path) -> tuple[list[tuple[Path, str, str]], list[str]]:
    """Each run's folder, task and arm, and the problems that belong to no run."""
    with reading(study / MANIFEST) as manifest:
        runs = [(study / run["path"], run["task"], run["arm"]) for run in manifest["runs"]]
        return runs, manifest["problems"]
