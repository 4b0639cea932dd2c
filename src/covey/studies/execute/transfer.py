"""Run folders and users' modules, carried between machines that share no disk."""

import os
import site
import sys
from collections.abc import Iterable
from pathlib import Path

from covey.core.errors import RunError, SettingsError
from covey.storage.files import replacing, writing
from covey.storage.folder import CONFIG, RECORD
from covey.studies.plan.runs import ERROR

MOST_CODE_BYTES = 100 * 2**20
Files = dict[str, bytes | None]
"""Contents by relative path. None stands for a file that has been removed."""


class Mirror:
    """Tells how a run folder has changed since it was last asked."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._seen: dict[str, tuple[int, int, int]] = {}

    def changes(self) -> Files:
        now = {}
        for path in self.folder.rglob("*"):
            # Each side writes its own settings, which may name a file on its own disk.
            own = path.name.startswith(".") or path.name in (CONFIG, ERROR)
            if path.is_file() and not own:
                stat = path.stat()
                name = path.relative_to(self.folder).as_posix()
                now[name] = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        changed = [name for name in now if now[name] != self._seen.get(name)]
        # The record comes last, so a copy that was cut short never says that it is finished.
        changed.sort(key=lambda name: name == RECORD)
        files: Files = {name: (self.folder / name).read_bytes() for name in changed}
        files |= dict.fromkeys(self._seen.keys() - now.keys())
        self._seen = now
        return files


def unpack(files: Files, folder: Path) -> None:
    for name, content in files.items():
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise RunError(f"{name!r} is not inside {folder}")
        with writing(path):
            if content is None:
                path.unlink(missing_ok=True)
                continue
            path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(content)


def user_modules(named: Iterable[str]) -> Files:
    """The modules and packages that can be imported here without being installed.

    A folder with no `__init__.py` counts only if it is `named` or has been imported.
    """
    installed = [sys.prefix, sys.base_prefix, site.getusersitepackages()]
    wanted = {name.partition(".")[0] for name in (*named, *list(sys.modules))}
    found: dict[str, Path] = {}
    for root in dict.fromkeys(Path(entry).resolve() for entry in (*sys.path, os.getcwd())):
        if root.is_dir() and not any(root.is_relative_to(Path(p).resolve()) for p in installed):
            for path in root.iterdir():
                package = path.name in wanted or os.path.isfile(path / "__init__.py")
                if package if path.is_dir() else path.suffix == ".py":
                    found.setdefault(path.name, path)
    found.pop("covey", None)
    files: Files = {}
    size = 0
    for top in found.values():
        for path in top.rglob("*") if top.is_dir() else [top]:
            name = path.relative_to(top.parent)
            if path.is_file() and not any(p.startswith((".", "__pycache__")) for p in name.parts):
                if (size := size + path.stat().st_size) > MOST_CODE_BYTES:
                    raise SettingsError(
                        f"your modules pass {MOST_CODE_BYTES >> 20} MB at {top}, too much to send "
                        "to the cluster; install that package on its nodes and here"
                    )
                files[name.as_posix()] = path.read_bytes()
    return files
