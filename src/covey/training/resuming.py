"""Read back what a run has done so far. Nothing here writes."""

import contextlib
from pathlib import Path
from typing import Any

from covey.core.errors import RunError, SettingsError
from covey.core.formats import NewerFormatError
from covey.policies.spec import PolicySpec
from covey.storage.checkpoints import Checkpoint, load_checkpoint
from covey.storage.folder import RunFolder
from covey.storage.policy_file import read_policy
from covey.training.progress import Display
from covey.training.trainer import Trainer


def spec_so_far(folder: RunFolder | Path | None) -> PolicySpec | None:
    """How a run that is under way reads its task."""
    if isinstance(folder, RunFolder) and folder.checkpoints():
        for best in (False, True):
            with contextlib.suppress(RunError):  # the checkpoint is checked against the task anyway
                return read_policy(folder.path, best)[0].spec
    return None


def record_so_far(folder: RunFolder) -> dict[str, Any]:
    try:
        return folder.record()
    except NewerFormatError:
        raise
    except RunError:
        return {}  # it only reports on the run, and is written afresh


def restore(trainer: Trainer, folder: RunFolder, display: Display) -> Checkpoint | None:
    """Put the newest checkpoint into the `trainer`, if there is one yet."""
    checkpoint, notes = load_checkpoint(folder, trainer.state)
    for note in notes:
        display.say(f"Note: {note}", always=True)
    if checkpoint is None:
        if record_so_far(folder).get("status") in ("finished", "stopped", "interrupted"):
            raise RunError(
                f"{folder.path} has lost its checkpoints, so it cannot go on; start a new run "
                f"from its policy with init_from={folder.path}"
            )
        return None
    trainer.restore(checkpoint.state, checkpoint.metric_names)
    wanted = trainer.settings.running_steps
    if wanted < trainer.steps and wanted != folder.stored_settings().get("running_steps"):
        raise SettingsError(
            f"running_steps={wanted} is the run's whole length, and it has already done "
            f"{trainer.steps:,} steps"
        )
    return checkpoint
