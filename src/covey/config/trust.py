"""Keep files from choosing code to run. Nothing here imports the code in question.

What a user has trained on, or allowed with `trust`, is kept as digests in their state folder, and
never in a run. So a run stays trusted wherever its owner moves it, and is not for anyone else.
"""

import contextlib
import hashlib
import importlib
import json
import os
import shlex
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import platformdirs

from covey.config.stored import to_stored
from covey.config.task_names import BUILT_IN_FAMILIES, CLASS_KEY, OUTSIDE_FAMILIES, REGISTRY_ENV
from covey.core.errors import SettingsError

_allowed_here: set[Path] = set()
"""This process's own entries, which hold even where the record cannot be written."""


@dataclass(frozen=True)
class Code:
    """Something that a file can name for Covey to import and call."""

    kind: str
    """Such as `task`."""
    name: str
    module: str | None
    """What would be imported. None for code that the running program supplies."""
    options: Mapping[str, Any]

    def _entry(self) -> Path:
        facts = self.kind, self.name, _location(self.module), to_stored(dict(self.options))
        digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
        return platformdirs.user_state_path("covey") / "trusted" / digest

    def is_trusted(self) -> bool:
        entry = self._entry()
        return entry in _allowed_here or os.path.exists(entry)

    def remember(self) -> None:
        """An empty file for each entry, so that runs side by side need no lock."""
        entry = self._entry()
        _allowed_here.add(entry)
        with contextlib.suppress(OSError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            entry.touch(mode=0o600)

    def refusal(self, file: object, instead: str = "") -> SettingsError:
        """`instead` is another way to go on."""
        lines = [
            f"{file} names code that you have not run with these options, so nothing was imported.",
            f"  {self.kind}: {self.name}",
        ]
        if self.module:
            where = _location(self.module) or "neither installed nor in the current folder"
            lines.append(f"  module: {self.module} ({where})")
        lines.append(f"  options: {json.dumps(to_stored(dict(self.options)))}")
        lines.append("If you trust it, add --trust (in Python, trust=True). Once is enough.")
        return SettingsError("\n".join(map(_inert, filter(None, [*lines, instead]))))


def _inert(text: str) -> str:
    """With escapes for whatever a terminal would obey or hide."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _location(module: str | None) -> str | None:
    """Where the top-level module would come from. Looking up a dotted name would import it."""
    top = (module or "").partition(".")[0]
    if top == "__main__":
        return "the running script"
    if not top.isidentifier():
        return None
    importlib.invalidate_caches()
    try:
        spec = find_spec(top)
    except ValueError:  # made by the running program
        return "in memory"
    if spec is None or spec.origin is None:  # tasks are looked for in the current folder last
        spec = PathFinder.find_spec(top, [*sys.path, os.getcwd()]) or spec
    if spec is None:
        return None
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    paths = {Path(place).resolve() for place in places}
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("purelib", "platlib")]
    if paths and all(any(map(path.is_relative_to, installed)) for path in paths):
        return "installed"  # so that trust outlives a virtual environment
    return ", ".join(sorted(map(str, paths)))


def task_code(task: str, options: Mapping[str, Any]) -> Code | None:
    """The code behind a task. A built-in task has none, and nor has an unknown one."""
    if task.partition("/")[0] in BUILT_IN_FAMILIES:
        return None
    family, _, task_id = str(options.get(CLASS_KEY, task)).partition("/")
    module, colon, _ = task_id.partition(":")
    if family not in OUTSIDE_FAMILIES:
        known = CLASS_KEY in options or family in REGISTRY_ENV or "env_name" in options
        return Code("task", task, None, options) if known else None
    is_module = family not in ("gymnasium", "jaxmarl") and module.replace(".", "_").isidentifier()
    in_registry = family == "jaxmarl" or not (colon or is_module)
    return Code("task", task, family if in_registry else module, options)


def remember_task(task: str, options: Mapping[str, Any]) -> None:
    """Record that this user chose to run the task with these options."""
    if code := task_code(task, options):
        code.remember()


def _is_numeric(value: Any) -> bool:
    """Numbers and flags cannot name a module, a file or a command."""
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return isinstance(value, int | float | None)


def require_task(
    file: object,
    task: str,
    options: Mapping[str, Any],
    *,
    trust: bool,
    named: bool = False,
    given: Mapping[str, Any] | None = None,
    flag: str = "--task",
) -> None:
    """Refuse a file's task and options, unless they are this user's own or `trust` allows them.

    If the user `named` the task, the file may still supply numbers and flags. Options that the
    user has `given` replace the file's. `flag` is how the command takes a task.
    """
    if (code := task_code(task, options)) is None or code.is_trusted():
        return
    if trust:
        return code.remember()
    unseen = {key: value for key, value in options.items() if key not in (given or {})}
    if not named or not all(map(_is_numeric, unseen.values())):
        words = [f"env_args.{k}={json.dumps(to_stored(v))}" for k, v in options.items()]
        typed = f"{flag} {shlex.join([task, *words])}".lstrip()
        raise code.refusal(file, f"Or name the task and its options yourself: {typed}")
    if unseen:
        print(_inert(f"Note: {file} gives the task {json.dumps(unseen)}"), file=sys.stderr)
