"""The run folder, which one process at a time may write. Nothing here imports JAX."""

import itertools
import json
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any, Self

import filelock

from covey.config.files import dump_yaml, read_yaml
from covey.config.settings import Settings
from covey.config.team_names import is_log, names_script
from covey.core.errors import RunError
from covey.core.formats import FORMAT_VERSION, check_version
from covey.storage import migrations
from covey.storage.files import PARTIAL, remove_abandoned, write_text, writing

CONFIG, RECORD, LOCK, CHECKPOINTS = "config.yaml", "run.json", ".lock", "checkpoints"
METRICS, TIMING, CURVE, EVENTS = "metrics.csv", "timing.csv", "curve.png", "tensorboard"
LAST_POLICY, BEST_POLICY = "policy.safetensors", "best_policy.safetensors"
RECORDED_PACKAGES = ("covey", "jax", "jaxlib", "numpy", "equinox", "optax")


def file_name(text: str) -> str:
    """`text` as one safe, short part of a path."""
    return re.sub(r"[^\w.=+-]+", "_", text)[:80].strip("._") or "_"


def run_prefix(settings: Settings) -> str:
    return f"{file_name(settings.algo)}-{file_name(settings.task)}-seed"


def fresh_folder(parent: str | PathLike[str], name: str) -> Path:
    """Create a folder that did not exist, named `name` and the time."""
    stamped = Path(parent).expanduser() / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    with writing(stamped):
        stamped.parent.mkdir(parents=True, exist_ok=True)
        for copy in itertools.count(1):
            path = stamped if copy == 1 else stamped.with_name(f"{stamped.name}-{copy}")
            try:
                path.mkdir()
            except FileExistsError:
                continue
            break
    return path


def policy_path(source: str | PathLike[str], best: bool = False) -> Path:
    """`source` is a run folder or a policy file."""
    path = Path(source).expanduser()
    if path.is_dir():
        return path / (BEST_POLICY if best else LAST_POLICY)
    return path.with_name(BEST_POLICY) if best else path


def start_file(init_from: str | None) -> Path | None:
    """The policy file or the log that a run starts from. A scripted teacher has none."""
    if init_from and (is_log(init_from) or not names_script(init_from)):
        return policy_path(init_from)
    return None


def require_unused(path: Path) -> None:
    if path.exists() and (
        not path.is_dir()
        or any(item.name != LOCK and item.suffix != PARTIAL for item in path.iterdir())
    ):
        hint = f", or go on with: covey resume {path}" if (path / CONFIG).exists() else ""
        raise RunError(f"{path} is already in use; choose another folder{hint}")


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = filelock.FileLock(self.path / LOCK, timeout=0, thread_local=False)

    @classmethod
    def create(cls, settings: Settings, path: Path | None) -> Self:
        """A new, locked run in `path`, or else in a fresh folder under `log_dir`."""
        folder = cls(
            path or fresh_folder(settings.log_dir, f"{run_prefix(settings)}{settings.seed}")
        )
        folder.lock()
        try:
            require_unused(folder.path)
            folder.write_settings(settings)
        except BaseException:
            folder.unlock()
            raise
        return folder

    def lock(self) -> None:
        """The system drops the lock when the process ends, however it ends."""
        with writing(self.path):
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                self._lock.acquire()
            except filelock.Timeout:
                raise RunError(f"another process is writing {self.path}") from None

    def unlock(self) -> None:
        self._lock.release()

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.lock()
        try:
            yield
        finally:
            self.unlock()

    def write_settings(self, settings: Settings) -> None:
        values = {"format_version": FORMAT_VERSION} | settings.effective()
        write_text(self.path / CONFIG, dump_yaml(values))

    def stored_settings(self) -> dict[str, Any]:
        if not (self.path / CONFIG).is_file():
            raise RunError(f"{self.path} is not a run folder: it has no {CONFIG}")
        values = read_yaml(self.path / CONFIG)
        check_version(version := values.pop("format_version", None), self.path / CONFIG)
        return migrations.settings_from_1(values) if int(version) == 1 else values

    def write_record(self, **facts: Any) -> None:
        versions = {name: metadata.version(name) for name in RECORDED_PACKAGES}
        versions |= {"python": platform.python_version(), "platform": platform.platform()}
        record = {"format_version": FORMAT_VERSION, **facts, "versions": versions}
        write_text(self.path / RECORD, json.dumps(record, indent=2) + "\n")

    def record(self) -> dict[str, Any]:
        """The run's status, length, last evaluation, device and versions."""
        path = self.path / RECORD
        try:
            record: dict[str, Any] = json.loads(path.read_bytes())
            check_version(record.get("format_version"), path)
        except (OSError, ValueError, AttributeError) as error:
            raise RunError(f"cannot read {path}: {error}") from None
        return record

    def tidy(self) -> None:
        """Delete what a killed process left half written. Call it only while holding the lock."""
        remove_abandoned(self.path)
        remove_abandoned(self.path / CHECKPOINTS)

    def checkpoint_path(self, steps: int) -> Path:
        return self.path / CHECKPOINTS / f"step_{steps:010d}.safetensors"

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        return sorted((self.path / CHECKPOINTS).glob("step_*.safetensors"), reverse=True)
