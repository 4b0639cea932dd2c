"""How a team is named: a run, `random`, or `module:function`. Nothing here imports one."""

import os
import re
from os import PathLike
from pathlib import Path

RANDOM = "random"
LOG_SUFFIXES = (".parquet", ".csv")


def is_log(name: object) -> bool:
    """Whether it is named as a log is."""
    return isinstance(name, str | PathLike) and Path(name).suffix.lower() in LOG_SUFFIXES


def names_script(source: object) -> bool:
    """Whether it reads as `module:function`, and no file has that name."""
    form = r"[^:]{2,}:[^\W\d](?:[\w.]|<locals>)*|\w:[\w.]+"
    looks_so = isinstance(source, str) and re.fullmatch(form, source)
    return bool(looks_so) and not os.path.exists(os.path.expanduser(str(source)))


def names_teacher(source: object) -> bool:
    """Whether it is something to imitate, having no weights to take."""
    return is_log(source) or names_script(source)


def names_run(source: object) -> bool:
    """Whether it is the path of a run folder or policy file."""
    is_path = isinstance(source, str | PathLike)
    return is_path and source != RANDOM and not names_script(source)
