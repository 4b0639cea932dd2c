"""Rows of metrics, as CSV, as TensorBoard events and, if asked, in Weights & Biases."""

import csv
import io
import struct
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.config.settings import Settings
from covey.core.errors import RunError, missing_extra
from covey.core.formats import FORMAT_VERSION, check_version
from covey.storage.files import write_text, writing
from covey.storage.folder import EVENTS, METRICS, TIMING, RunFolder

Row = dict[str, float]
METRIC_NAME = r"\w[\w ./-]*"
"""A spreadsheet would run a column name that starts with = + - or @."""
RESERVED_NAMES = (
    *("format_version", "step", "seconds", "steps_per_second", "episodes", "updates"),
    *("return", "episode_length", "win_rate", "eval_return", "eval_win_rate", "return_so_far"),
    *("eval_greedy", "eval_return_margin", "eval_stuck_actions"),
    *("random_return", "over_random", "over_random_margin"),
    *("baseline_return", "over_baseline", "over_baseline_margin"),
    *("learning_rate", "epsilon", "intrinsic_reward", "intrinsic_loss"),
)
# Clock readings have a file of their own, so that equal runs have equal metrics files.
CLOCK_COLUMNS = ("seconds", "steps_per_second")


class _Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[Row] = []
        self.columns = dict.fromkeys(["step"])

    def _text(self, rows: Iterable[Row], header: bool) -> str:
        text = io.StringIO()
        writer = csv.DictWriter(text, [*self.columns, "format_version"], lineterminator="\n")
        if header:
            writer.writeheader()
        for row in rows:
            cells = {k: v if isinstance(v, int) else f"{v:.7g}" for k, v in row.items()}
            writer.writerow(cells | {"format_version": FORMAT_VERSION})
        return text.getvalue()

    def extend(self, rows: Sequence[Row], afresh: bool) -> None:
        known = len(self.columns)
        self.columns |= dict.fromkeys(name for row in rows for name in row)
        self.rows += rows
        if afresh or len(self.columns) > known:
            write_text(self.path, self._text(self.rows, header=True))
        else:
            with writing(self.path), self.path.open("a", encoding="utf-8", newline="") as file:
                file.write(self._text(rows, header=False))


def _append_events(path: Path, rows: Iterable[Row]) -> None:
    """tensorboardX's own writers queue events in a thread, which hides a full disk."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.proto.summary_pb2 import Summary
    from tensorboardX.record_writer import masked_crc32c

    def record(**fields: Any) -> bytes:
        """A TFRecord: the length and then the data, each followed by its checksum."""
        data = Event(wall_time=time.time(), **fields).SerializeToString()
        parts = struct.pack("<Q", len(data)), data
        return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)

    with writing(path), path.open("ab") as file:
        if not file.tell():
            file.write(record(file_version="brain.Event:2"))
        for row in rows:
            values = [Summary.Value(tag=k, simple_value=v) for k, v in row.items() if k != "step"]
            file.write(record(step=row["step"], summary=Summary(value=values)))


def require_logger(settings: Settings) -> Any:
    """The `wandb` module if the run logs there, otherwise None."""
    if settings.logger != "wandb":
        return None
    try:
        import wandb
    except ImportError:
        raise missing_extra("logger=wandb", "wandb") from None
    return wandb


def _start_wandb(folder: RunFolder, settings: Settings, run_id: str) -> Any:
    if (wandb := require_logger(settings)) is None:
        return None
    try:
        return wandb.init(
            project=settings.project_name,
            name=folder.path.name,
            id=run_id,
            resume="allow",
            dir=folder.path,
            config=settings.effective(),
            allow_val_change=True,
            reinit="create_new",
        )
    except wandb.Error as error:
        raise RunError(
            f"Weights & Biases did not start: {error}\nLog in, or set WANDB_MODE=offline, and go "
            f"on with: covey resume {folder.path}"
        ) from None


class MetricsLog:
    def __init__(
        self, folder: RunFolder, settings: Settings, rows: Sequence[Row], run_id: str
    ) -> None:
        """Start every file afresh from `rows`, dropping what was logged after a checkpoint."""
        self.rows: list[Row] = []
        self._metrics, self._timing = _Table(folder.path / METRICS), _Table(folder.path / TIMING)
        # A running TensorBoard notices a new file, but not one that was replaced.
        self._events = folder.path / EVENTS / f"events.out.tfevents.{time.time_ns()}.covey"
        self._extend(rows, afresh=True)
        with writing(self._events):
            self._events.parent.mkdir(exist_ok=True)
            for old in self._events.parent.glob("events.out.tfevents*.covey"):
                old.unlink()
        _append_events(self._events, rows)
        self._wandb = _start_wandb(folder, settings, run_id)

    def _extend(self, rows: Sequence[Row], afresh: bool) -> None:
        self.rows += rows
        plain = [{k: v for k, v in row.items() if k not in CLOCK_COLUMNS} for row in rows]
        self._metrics.extend(plain, afresh)
        self._timing.extend([{k: row[k] for k in ("step", *CLOCK_COLUMNS)} for row in rows], afresh)

    def add(self, row: Row) -> None:
        self._extend([row], afresh=False)
        _append_events(self._events, [row])
        if self._wandb is not None:
            # Given a step, W&B would hold the row back until the next one.
            self._wandb.log(row, step=int(row["step"]), commit=True)

    def close(self, failed: bool = False) -> None:
        """Only the first call counts."""
        if self._wandb is not None:
            self._wandb.finish(exit_code=int(failed))
            self._wandb = None


def read_metrics(run: Path) -> dict[str, np.ndarray]:
    """A run's metrics and clock readings by name, with NaN where a row has no value."""
    columns: dict[str, np.ndarray] = {}
    for path in (run / TIMING, run / METRICS):
        try:
            # A killed run may have left half a line at the end.
            names, *rows = csv.reader(path.read_text("utf-8").split("\n")[:-1])
            check_version(rows[0][-1] if rows else FORMAT_VERSION, path)
            table = np.array([[float(cell or "nan") for cell in row] for row in rows])
            columns |= zip(names[:-1], table.reshape(len(rows), len(names)).T, strict=False)
        except (OSError, ValueError, IndexError) as error:
            raise RunError(f"cannot read {path}: {error}") from None
    length = min(map(len, columns.values()))
    return {name: column[:length] for name, column in columns.items()}
