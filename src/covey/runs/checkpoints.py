"""Checkpoints: the whole training state and the rows logged so far, in one file."""

import json
from typing import Any, NamedTuple

import numpy as np

from covey.errors import RunError
from covey.formats import NewerFormatError
from covey.runs.folder import RunFolder
from covey.runs.metrics import Row
from covey.runs.storage import load_arrays, save_arrays, writing
from covey.runs.trees import fill, named_arrays


class Checkpoint(NamedTuple):
    state: Any
    rows: list[Row]
    seconds: float


def save_checkpoint(folder: RunFolder, steps: int, checkpoint: Checkpoint, keep: int) -> None:
    path = folder.checkpoint_path(steps)
    rows = np.frombuffer(json.dumps(checkpoint.rows).encode(), np.uint8)
    with writing(path):
        path.parent.mkdir(exist_ok=True)
        for abandoned in path.parent.glob(".*"):  # left by a process that was killed
            abandoned.unlink()
    arrays = named_arrays(checkpoint.state) | {"rows": rows}
    save_arrays(path, "checkpoint", arrays, {"seconds": checkpoint.seconds})
    for old in [each for each in folder.checkpoints() if each <= path][keep:]:
        old.unlink()


def load_checkpoint(folder: RunFolder, template: Any) -> tuple[Checkpoint | None, list[str]]:
    """The newest checkpoint that is whole, and what was wrong with any newer one."""
    problems = []
    for path in folder.checkpoints():
        try:
            arrays, header = load_arrays(path, "checkpoint")
        except RunError as error:
            if isinstance(error, NewerFormatError):
                raise
            problems.append(str(error))
            continue
        rows = json.loads(arrays.pop("rows").tobytes())
        return Checkpoint(fill(template, arrays, path), rows, header["seconds"]), problems
    if problems:
        raise RunError(problems[0])
    return None, []
