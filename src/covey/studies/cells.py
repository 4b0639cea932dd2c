"""A cell is one run of a study. Its folder alone says how far it has come."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from covey.config.settings import Settings
from covey.config.stored import is_whole
from covey.errors import CoveyError, RunError
from covey.formats import FORMAT_VERSION, check_version
from covey.runs.folder import CONFIG, RunFolder, fresh_folder
from covey.runs.storage import write_text, writing
from covey.xuance.configs import is_whole_config

MANIFEST, ERROR, SUPERSEDED = "study.json", "error.txt", "superseded"
DONE = ("finished", "stopped")  # only a user's callback or the tuner stops a cell early
INCIDENTAL = (
    *("verbose", "log_dir", "checkpoint_seconds", "keep_checkpoints", "logger", "project_name"),
    *("devices", "env_workers", "env_timeout"),
)
"""Settings that say where and how a run is done, not what it is."""


@dataclass(frozen=True)
class Cell:
    task: str
    arm: str
    path: Path
    settings: Settings

    def __str__(self) -> str:
        return f"{self.arm} on {self.task}, seed {self.settings.seed}"


def seed_cells(task: str, arm: str, parent: Path, base: Settings, seeds: list[int]) -> list[Cell]:
    def with_seed(seed: int) -> Settings:
        options = base.env_args
        if is_whole_config(options) and options.get("seed") == base.seed:
            options = options | {"seed": seed}
        return base.model_copy(update={"seed": seed, "env_args": options})

    return [Cell(task, arm, parent / f"seed{seed}", with_seed(seed)) for seed in seeds]


def essentials(values: Mapping[str, Any]) -> dict[str, Any]:
    """What the seeds of one arm have in common."""
    kept = {name: value for name, value in values.items() if name not in (*INCIDENTAL, "seed")}
    if is_whole_config(options := kept.get("env_args", {})):
        kept["env_args"] = essentials(options)
    return kept


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:10]


@lru_cache(maxsize=256)
def _parsed(seedless_text: bytes) -> dict[str, Any]:
    return {}


def stored_essentials(run: Path) -> dict[str, Any]:
    """Parsed once for all the seeds of an arm, since YAML is slow to read."""
    try:
        values = _parsed(re.sub(rb"(?m)^seed: \d+$", b"", (run / CONFIG).read_bytes()))
    except OSError as error:
        raise RunError(f"cannot read {run / CONFIG}: {error.strerror}") from None
    if not values:
        values |= essentials(RunFolder(run).stored_settings())
    return values


def status(run: Path) -> str:
    """`failed`, `waiting`, or what the run last recorded."""
    try:
        recorded = str(RunFolder(run).record().get("status"))
    except RunError:
        recorded = "waiting"
    return "failed" if recorded not in DONE and (run / ERROR).exists() else recorded


def _stored_digest(run: Path) -> str:
    try:
        return digest(stored_essentials(run))
    except CoveyError:
        return "unreadable"


def holds_another_run(cell: Cell) -> bool:
    if not (cell.path / CONFIG).exists():
        return False
    wanted = essentials(cell.settings.effective())
    # A Python object among the task's options may have changed without a trace.
    return _stored_digest(cell.path) != digest(wanted) or not is_whole(wanted)


def _shelf(cell: Cell, study: Path, settings_digest: str) -> Path:
    return study / SUPERSEDED / f"{cell.path.relative_to(study)}-{settings_digest}"


def earlier_run(cell: Cell, study: Path) -> Path | None:
    """Where a run with the cell's settings is, in its place or on the shelf."""
    shelved = _shelf(cell, study, digest(essentials(cell.settings.effective())))
    for path in (cell.path, shelved):
        if (path / CONFIG).exists() and not holds_another_run(replace(cell, path=path)):
            return path
    return None


def make_room(cell: Cell, study: Path) -> bool:
    """Shelve a run with other settings, and bring back one with these. Says whether it shelved."""

    def move(source: Path, target: Path) -> None:
        # Locked, so that a run in progress is not moved.
        with RunFolder(source).locked(), writing(target):
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)

    if changed := holds_another_run(cell):
        target = _shelf(cell, study, _stored_digest(cell.path))
        move(cell.path, fresh_folder(target.parent, target.name) if target.exists() else target)
    if not cell.path.exists() and (earlier := earlier_run(cell, study)):
        move(earlier, cell.path)
    return changed


def write_manifest(study: Path, cells: Iterable[Cell], problems: Iterable[str] = ()) -> None:
    """List the runs that are the study now. The report reads these and no others."""
    runs = [
        {"task": cell.task, "arm": cell.arm, "path": cell.path.relative_to(study).as_posix()}
        for cell in cells
    ]
    manifest = {"format_version": FORMAT_VERSION, "runs": runs, "problems": list(problems)}
    write_text(study / MANIFEST, json.dumps(manifest, indent=1) + "\n")


def read_manifest(study: Path) -> tuple[list[tuple[Path, str, str]], list[str]]:
    """Each run's folder, task and arm, and the problems that belong to no run."""
    path = study / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        check_version(manifest["format_version"], path)
        runs = [(study / run["path"], run["task"], run["arm"]) for run in manifest["runs"]]
        return runs, manifest["problems"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise RunError(f"cannot read {path}: {error!r}") from None
