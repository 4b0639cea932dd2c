"""What a study and its workers say to each other. They take turns."""

from dataclasses import dataclass, field
from typing import Any

from covey.studies.plan.runs import PlannedRun

Files = dict[str, bytes | None]
"""Contents by relative path. None stands for a file that has been removed."""


@dataclass(frozen=True)
class Setup:
    """A worker's first message, which has no answer."""

    devices: int
    user_code: bytes
    """A pickled `UserCode`, opened only once `modules` can be imported."""
    cores: list[int] | None = None
    core_count: int | None = None
    """Its share of the machine, which holds even where it cannot be pinned to `cores`."""
    gpu: int | None = None
    modules: Files = field(default_factory=dict)
    scratch: str | None = None
    """Where a worker that has no access to the study's disk keeps its files."""


@dataclass(frozen=True)
class UserCode:
    sources: dict[str, Any]
    families: dict[str, Any]
    algorithms: dict[str, Any]
    gymnasium_ids: dict[str, Any]
    callbacks: tuple[Any, ...]


@dataclass(frozen=True)
class CountDevices:
    """Answered by the platform's name and the number of its devices."""


@dataclass(frozen=True)
class Check:
    """Build the task that these cells share. Answered by the error in them, if any."""

    cells: list[PlannedRun]


@dataclass(frozen=True)
class Train:
    """Answered by `Update`s, then by each cell's error text or None. Cells run side by side."""

    cells: list[PlannedRun]
    files: list[Files] | None
    """Each run folder so far, where the worker cannot read it."""
    start_policy: bytes | None


@dataclass(frozen=True)
class Update:
    """Answered by whether to stop the run."""

    index: int
    row: dict[str, float]
    files: Files


@dataclass(frozen=True)
class Died:
    cause: str
