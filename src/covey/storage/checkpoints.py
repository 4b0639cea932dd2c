"""Checkpoints: the whole training state and the rows logged so far, in one file."""

import json
from typing import Any, NamedTuple

import numpy as np

from covey.core.errors import RunError
from covey.core.formats import NewerFormatError
from covey.storage import migrations
from covey.storage.files import load_arrays, save_arrays, stored_version, writing
from covey.storage.folder import RunFolder
from covey.storage.metrics import Row
from covey.storage.names import fill, layout, named_arrays
from covey.storage.run_state import RunState

ENVIRONMENT, ENDED = "per_env.cursor.env.", "per_env.cursor.timestep.ended"
REPLAY = tuple(f"per_env.algorithm.{part}." for part in ("timesteps", "moves", "starts"))


class Checkpoint(NamedTuple):
    state: RunState
    rows: list[Row]
    seconds: float
    metric_names: tuple[str, ...]
    """Those of the state's running sums."""


def save_checkpoint(folder: RunFolder, steps: int, checkpoint: Checkpoint, keep: int) -> None:
    path = folder.checkpoint_path(steps)
    rows = np.frombuffer(json.dumps(checkpoint.rows).encode(), np.uint8)
    with writing(path):
        path.parent.mkdir(exist_ok=True)
    arrays = named_arrays(checkpoint.state) | {"rows": rows}
    header = {"seconds": checkpoint.seconds, "metrics": checkpoint.metric_names}
    save_arrays(path, "checkpoint", arrays, header)
    with writing(path):
        for old in [each for each in folder.checkpoints() if each <= path][keep:]:
            old.unlink(missing_ok=True)


def _restart_if_changed(arrays: dict[str, np.ndarray], template: Any) -> bool:
    """An environment's state is its own affair, so a new layout costs only the episodes in play."""
    stored, fresh = (
        {name: x for name, x in side.items() if f"{name}.".startswith(ENVIRONMENT)}
        for side in (arrays, named_arrays(template))
    )
    if layout(stored) == layout(fresh):
        return False
    for name in stored:
        del arrays[name]
    arrays |= {name: np.asarray(x) for name, x in fresh.items()}
    arrays[ENDED] = np.ones_like(arrays[ENDED])
    return True


def load_checkpoint(folder: RunFolder, template: Any) -> tuple[Checkpoint | None, list[str]]:
    """The newest checkpoint that is whole, and any notes for the user."""
    problems = []
    for path in folder.checkpoints():
        try:
            arrays, header = load_arrays(path, "checkpoint")
        except NewerFormatError:
            raise
        except RunError as error:
            problems.append(str(error))
            continue
        rows = json.loads(arrays.pop("rows").tobytes())
        if stored_version(path) == 1:
            spec = template.common.train.policy.spec.team
            migrations.checkpoint_from_1(arrays, header, spec, named_arrays(template))
        notes = [f"{problem}; using an older checkpoint" for problem in problems]
        if _restart_if_changed(arrays, template):
            notes.append("the task keeps its state differently now, so its episodes restart")
        state = fill(template, arrays, path, REPLAY)
        return Checkpoint(state, rows, header["seconds"], tuple(header["metrics"])), notes
    if problems:
        raise RunError(problems[0])
    return None, []
