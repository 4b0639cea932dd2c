"""What a worker is given when it starts: its share of the machine, and the user's code."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from covey.algorithms.registry import ALGORITHMS
from covey.config.plugins import GIVEN, named_in
from covey.config.task_names import REGISTRY_ENV
from covey.core.cores import keep_to, pin
from covey.core.errors import RunError
from covey.core.processes import pickle_for_workers
from covey.studies.execute.transfer import Files, unpack, user_modules
from covey.studies.plan.runs import PlannedRun


@dataclass(frozen=True)
class Setup:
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

    def apply(self) -> None:
        if self.cores:
            pin(0, self.cores)
        if self.core_count:
            keep_to(self.core_count)
        # With one XLA thread for each device, sums are added in the same order on any machine.
        os.environ["PJRT_NPROC"] = os.environ["JAX_NUM_CPU_DEVICES"] = str(self.devices)
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # a notebook may hold some
        if self.scratch is not None:
            (modules := Path(self.scratch, "modules")).mkdir()
            unpack(self.modules, modules)
            os.chdir(modules)
            sys.path.insert(0, str(modules))
        if self.gpu is not None:
            import jax

            for vendor in ("cuda", "rocm"):
                jax.config.update(f"jax_{vendor}_visible_devices", str(self.gpu))


class UserCode:
    """The objects and registry entries that these runs use. The rest may not pickle."""

    def __init__(
        self, runs: Sequence[PlannedRun], sources: Mapping[str, Any], callbacks: Sequence[Any]
    ) -> None:
        self.sources, self.callbacks = sources, tuple(callbacks)
        self.devices = max(run.settings.devices or 1 for run in runs)
        self.tasks = [
            run.settings.task.partition("/") for run in runs if not run.settings.built_in_task
        ]
        self.families = {
            name: REGISTRY_ENV[name] for name, _, _ in self.tasks if name in REGISTRY_ENV
        }
        own = {run.settings.algo for run in runs} & ALGORITHMS.keys()
        self.algorithms = {name: ALGORITHMS[name] for name in own if not ALGORITHMS[name].built_in}
        self.plugins = {name for run in runs for _, name in named_in(dict(run.settings))}
        self.classes = {name: GIVEN[name] for name in self.plugins & GIVEN.keys()}
        ids = getattr(sys.modules.get("gymnasium"), "registry", {})
        self.gymnasium_ids = {
            id_: ids[id_] for family, _, id_ in self.tasks if family == "gymnasium" and id_ in ids
        }

    def packed(self, with_modules: bool) -> Setup:
        parts = [*self.sources.values(), *self.families.values(), *self.callbacks]
        parts += self.classes.values()
        parts += [part for entry in self.algorithms.values() for part in entry.own_parts]
        parts += [spec.entry_point for spec in self.gymnasium_ids.values()]
        try:
            pickled = pickle_for_workers(self, parts)
        except Exception as error:
            raise RunError(
                f"your environment, algorithm or callback cannot be pickled: {error}"
            ) from None
        named = [task_id for _, _, task_id in self.tasks] + list(self.plugins)
        named = [name.partition(":")[0] for name in named]
        modules = user_modules(named) if with_modules and (parts or named) else {}
        return Setup(self.devices, pickled, modules=modules)

    def register(self) -> None:
        REGISTRY_ENV.update(self.families)
        ALGORITHMS.update(self.algorithms)
        GIVEN.update(self.classes)
        if self.gymnasium_ids:
            import gymnasium

            gymnasium.registry.update(self.gymnasium_ids)
