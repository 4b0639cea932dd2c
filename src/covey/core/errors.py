"""The errors a user can cause. The command prints their message and no traceback."""

import difflib
from collections.abc import Iterable


class CoveyError(Exception):
    """Something the user can put right; the message says what."""


class SettingsError(CoveyError, ValueError):
    """A setting, algorithm, task or option is unknown, out of range or cannot be combined."""


class TaskError(CoveyError):
    """An environment failed or broke its contract."""


class RunError(CoveyError):
    """A run cannot go on, or a stored file cannot be used."""


def unknown(kind: str, name: object, valid: Iterable[str]) -> SettingsError:
    """The error for a name that does not exist, with the nearest one that does."""
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    nearest = difflib.get_close_matches(str(name).lower(), by_lower_case, n=1, cutoff=0)
    hint = f"; did you mean {by_lower_case[nearest[0]]!r}?" if nearest else "; there are none"
    return SettingsError(f"unknown {kind} {name!r}{hint}")


def missing_extra(feature: str, extra: str) -> SettingsError:
    return SettingsError(
        f'{feature} needs the {extra} extra; in a clone of Covey, run: pip install ".[{extra}]"'
    )
