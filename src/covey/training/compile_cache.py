"""JAX's cache of compiled programs on disk."""

import contextlib
from pathlib import Path
from typing import Any

import filelock
import jax
import platformdirs

LARGEST_CACHE_BYTES = 2**30
SECONDS_TO_REACH_DISK = 60
"""An entry this young may read as whole, and yet be torn by a power cut."""


def open_cache() -> None:
    """Use Covey's own folder, unless the user has chosen one."""
    config: Any = jax.config
    with contextlib.suppress(OSError):  # with no home to write to, compile each time
        if config.jax_compilation_cache_dir is None:
            folder = platformdirs.user_cache_path("covey") / "compiled"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # private, as it holds code
            config.update("jax_compilation_cache_dir", str(folder))
            config.update("jax_compilation_cache_max_size", LARGEST_CACHE_BYTES)
            config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
        if config.jax_compilation_cache_dir:
            with contextlib.suppress(ImportError):  # a later JAX may keep its reader elsewhere
                remove_torn_entries(Path(config.jax_compilation_cache_dir))


def remove_torn_entries(folder: Path) -> None:
    """JAX writes entries in place, and never replaces one that a kill or a full disk cut short."""
    from jax._src.compilation_cache import decompress_executable

    def is_torn(entry: Path) -> bool:
        content = entry.read_bytes()
        try:
            return not decompress_executable(content)
        except Exception:  # each compression library has its own
            return True

    stamp = folder / ".checked"
    since = stamp.stat().st_mtime - SECONDS_TO_REACH_DISK if stamp.exists() else 0
    for entry in folder.glob("*-cache"):
        with contextlib.suppress(FileNotFoundError):  # another process has evicted it
            if entry.stat().st_mtime > since and is_torn(entry):
                with filelock.FileLock(folder / ".lockfile", timeout=10):  # JAX writes under it
                    if is_torn(entry):
                        entry.unlink()
    stamp.touch()
