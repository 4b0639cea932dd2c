"""Find the studies and searches of format 1, whose folders are named after defaults too."""

import contextlib
from pathlib import Path
from typing import Any

from covey.config.files import read_yaml
from covey.config.settings import Settings
from covey.core.errors import CoveyError, SettingsError
from covey.storage.folder import CONFIG
from covey.studies.plan.grid import Arm, Plan
from covey.studies.plan.identity import changed_settings, digest, essentials, identity
from covey.studies.plan.runs import first_format, read_manifest

KEPT_DEFAULTS = (
    "this study was begun in format 1, and its runs keep their settings wherever you give none; "
    "a new --out gets today's defaults"
)


def former_study(plan: Plan, parent: Path) -> Path | None:
    """The one with the plan's arms, whose runs have every setting that is given."""
    tuned = set(plan.tune.ranges if plan.tune else ())

    def agrees(arm: Arm, study: Path) -> bool:
        settings, configs = arm.settle()[0], (study / arm.folder).glob(f"*/{CONFIG}")
        return all(tuned.issuperset(changed_settings(each.parent, settings)) for each in configs)

    def is_it(study: Path) -> bool:
        arms = {(task, arm) for _, task, arm in read_manifest(study)[0]}
        same_arms = arms == {(arm.task, arm.name) for arm in plan.arms}
        return same_arms and all(agrees(arm, study) for arm in plan.arms)

    found = [path for path in parent.glob("study-*") if first_format(path) == 1 and is_it(path)]
    if len(found) > 1:
        names = " or ".join(map(str, sorted(found)))
        raise SettingsError(f"this study may be {names}; name its folder with out")
    return found[0] if found else None


def former_search(arm: Arm, study: Path, base: Settings, search: list[Any]) -> Path | None:
    """Its name is worked out again, with the defaults that the arm's stored runs have."""
    if first_format(study) != 1:
        return None
    parent = study / "tuning" / arm.folder
    given = {name: value for name, value in identity(base).items() if base.applies(name)}
    for config in (*parent.glob(f"*/trial0/*/{CONFIG}"), *(study / arm.folder).glob(f"*/{CONFIG}")):
        with contextlib.suppress(CoveyError):
            stored = read_yaml(config)
            stored.pop("format_version", None)
            if (path := parent / digest([essentials(stored) | given, *search])).is_dir():
                return path
    return None
