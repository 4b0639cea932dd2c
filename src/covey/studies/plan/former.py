"""What lets a study that was stored in format 1 go on, though settings have since changed."""

from collections.abc import Mapping
from typing import Any

from covey.storage.migrations import default_buffer_of_1

ADDED_SETTINGS: dict[str, Any] = {
    "test_steps": None,
    "use_rewnorm": False,
    "use_importance_weights": False,
    "image_layout": None,
    "image_size": None,
}
"""Those that format 1 lacks, each with the value that changes nothing."""
OUTSIDE_DEFAULTS: dict[str, Any] = {"use_rewnorm": False, "image_size": None, "test_episode": 16}
"""What outside tasks got. A study begun with them keeps them, so that its runs stay comparable."""


def as_in_format_1(values: Mapping[str, Any]) -> dict[str, Any]:
    """Settings spelled as they were when stored folders were named after their digests."""
    kept = {k: v for k, v in values.items() if (k, v) not in ADDED_SETTINGS.items()}
    if kept.get("buffer_size", 0) in (None, 100_000):
        kept["buffer_size"] = default_buffer_of_1(kept) or 100_000
    return kept
