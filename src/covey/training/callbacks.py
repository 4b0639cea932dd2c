"""What a user's callback sees each time a row of metrics is logged."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from covey.core.errors import SettingsError
from covey.policies.team import TrainedTeam
from covey.storage.metrics import METRIC_NAME, RESERVED_NAMES, Row


@dataclass
class Progress:
    step: int
    metrics: Row
    """The row about to be logged. It has `eval_return` only at evaluations."""
    run_dir: Path
    _load_team: Callable[[], TrainedTeam]
    stopped: bool = False

    @cached_property
    def policy(self) -> TrainedTeam:
        return self._load_team()

    def log(self, name: str, value: float) -> None:
        """Add a metric of your own to the row."""
        if not re.fullmatch(METRIC_NAME, name):
            raise SettingsError(
                f"the metric name {name!r} must start with a letter or digit, and hold only "
                "those, spaces and _ . / -"
            )
        if name in self.metrics or name in RESERVED_NAMES:
            raise SettingsError(f"there already is a metric named {name!r}")
        self.metrics[name] = float(value)

    def stop(self) -> None:
        """End the run here. It is evaluated and saved, and can be resumed."""
        self.stopped = True


Callback = Callable[[Progress], object]
