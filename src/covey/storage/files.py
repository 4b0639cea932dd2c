"""Files that are written whole or not at all, and read without running any code."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from covey.core.errors import RunError
from covey.core.formats import FORMAT_VERSION, check_version

PARTIAL = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path`, such as a full disk, into a clear error."""
    try:
        yield
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"cannot write {path}: {error}") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes `path`'s place once it is safely on the disk."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    with writing(path):
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, "utf-8", newline="")


def _checksum(arrays: Mapping[str, np.ndarray], header: str) -> str:
    total = zlib.crc32(header.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return str(total)


def _sort_header(path: Path) -> None:
    """safetensors writes its metadata in a random order, and equal runs should have equal files."""
    with path.open("rb+") as file:
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
        text = json.dumps(header, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        file.seek(8)
        file.write(text.encode().ljust(size))


def remove_abandoned(folder: Path) -> None:
    """Delete what a killed writer left: our partial files, and those of safetensors."""
    with writing(folder):
        for pattern in (f".*{PARTIAL}", ".tmp??????"):
            for path in folder.glob(pattern):
                path.unlink()


def save_arrays(path: Path, kind: str, arrays: Mapping[str, Any], header: Any) -> None:
    """Write a safetensors file with a JSON `header`, a format version and a checksum."""
    plain = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(header)
    metadata = {
        "covey": kind,
        "format_version": str(FORMAT_VERSION),
        "header": text,
        "crc32": _checksum(plain, text),
    }
    with replacing(path) as partial:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors would make the file private
        safetensors.numpy.save_file(plain, partial, metadata)
        partial.chmod(usual_mode)
        _sort_header(partial)


def load_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], Any]:
    if not path.is_file():
        raise RunError(f"there is no {kind} at {path}")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("covey") != kind:
                raise RunError(f"{path} is not a Covey {kind}")
            check_version(metadata.get("format_version"), path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, TypeError, safetensors.SafetensorError) as error:
        raise RunError(
            f"{path} is damaged, or is not a Covey {kind}; Covey does not read PyTorch or "
            f"other pickled files ({error})"
        ) from None
    if _checksum(arrays, metadata.get("header", "")) != metadata.get("crc32"):
        raise RunError(f"{path} is damaged: its checksum is wrong")
    return arrays, json.loads(metadata["header"])


def stored_version(path: Path) -> int:
    """The format version of a file that `load_arrays` has accepted."""
    with safetensors.safe_open(path, "numpy") as file:
        return int(file.metadata()["format_version"])
