"""A study's description, checked and spread out into arms."""

import itertools
import math
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from covey.algorithms.registry import setting_names
from covey.algorithms.resolve import resolve
from covey.config.fields import Lower
from covey.config.layers import merge
from covey.config.plugins import name_of
from covey.config.settings import Settings
from covey.config.validation import Count, Model, Number, validate
from covey.core.errors import SettingsError, unknown
from covey.envs.registry import task_name
from covey.storage.folder import file_name
from covey.storage.metrics import require_logger

MOST_RUNS = 20_000
FIRST_TUNING_SEED = 2**31
RESERVED = ("report", "tuning", "best", "superseded", "study.json")
AXES = ("task", "algorithm", "variant")


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


Layer = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Entries = Annotated[tuple[dict[str, Any], ...], BeforeValidator(_listed)]


class Range(Model):
    low: Number
    high: Number
    log: bool = False


class Tune(Model):
    trials: Count = Field(ge=1)
    ranges: dict[str, Any] = Field(min_length=1)
    seeds: Count = Field(1, ge=1)
    settings: Layer = Field(default_factory=dict)
    metric: Annotated[Literal["return", "win_rate"], Lower] = "return"
    score: Annotated[Literal["final", "curve"], Lower] = "final"
    prune: bool = True


class Override(Model):
    where: dict[str, Any] = Field(min_length=1)
    settings: Layer


class Description(Model):
    algorithms: Any
    tasks: Any
    variants: Any = None
    seeds: Any = 5
    settings: Layer = Field(default_factory=dict)
    overrides: Entries = ()
    exclude: Entries = ()
    tune: dict[str, Any] | None = None


@dataclass(frozen=True)
class Arm:
    """One algorithm, in one variant, on one task."""

    task: str
    name: str
    folder: Path
    """Relative to the study's."""
    common: dict[str, Any]
    own: dict[str, Any]
    """The settings of its task, algorithm and variant, which the tuner's ranges leave alone."""

    def __str__(self) -> str:
        return f"{self.name} on {self.task}"

    def settle(self, *layers: Mapping[str, Any]) -> tuple[Settings, tuple[str, ...]]:
        try:
            return resolve(self.common, self.own, *layers)
        except SettingsError as error:
            raise SettingsError(f"{self}: {error}") from None


@dataclass(frozen=True)
class Plan:
    arms: list[Arm]
    seeds: list[int]
    tune: Tune | None
    sources: dict[str, Any]
    """By a task's label: the user's own class or factory."""
    notices: list[str]


def read_seeds(seeds: Any, first: int = 0) -> list[int]:
    """A count of seeds from `first` on, or the seeds themselves."""

    def whole(value: Any) -> bool:
        return hasattr(value, "__index__") and not isinstance(value, bool)

    if isinstance(seeds, str) and seeds.isdecimal():
        seeds = int(seeds[:20])
    if whole(seeds):
        seeds = range(first, first + min(seeds, MOST_RUNS + 1))
    elif not isinstance(seeds, list | tuple | range):
        raise SettingsError(f"seeds must be a count, such as 5, or a list, not {seeds!r:.60}")
    if not 1 <= len(seeds) <= MOST_RUNS:
        raise SettingsError(f"there must be from 1 to {MOST_RUNS:,} seeds")
    for seed in seeds:
        if not whole(seed) or not 0 <= seed < 2**32:
            raise SettingsError(f"seeds are whole numbers from 0 to {2**32 - 1}, not {seed!r:.60}")
    if len(set(seeds)) < len(seeds):
        raise SettingsError(f"the seed {Counter(seeds).most_common(1)[0][0]} is given twice")
    return [int(seed) for seed in seeds]


def _axis(kind: str, given: Any, key: str | None) -> dict[str, dict[str, Any]]:
    """Each label's settings. The label is the setting `key` too, unless that is given."""
    entries: dict[str, dict[str, Any]] = {}
    for item in _listed(given):
        pairs = item.items() if isinstance(item, Mapping) else [(item, None)]
        for name, layer in pairs:
            if name is None or isinstance(name, bool | list):
                raise SettingsError(
                    f"{kind}s: {name!r:.60} is not a name; quote names such as 'on' and 'null'"
                )
            if not isinstance(layer, Mapping | None):
                raise SettingsError(f"{kind} {name}: expected its settings, not {layer!r:.60}")
            name = str(name) if isinstance(name, int | float) else name
            if (label := task_name(name_of(name) if key == "algo" else name)) in entries:
                raise SettingsError(f"the {kind} {label} is given twice")
            _refuse(layer or {}, {"algo", "task", "seed"} - {key}, f"{kind} {label}")
            if key is None and not layer and {} in entries.values():
                raise SettingsError(f"the variant {label} has the same settings as another: none")
            entries[label] = merge({key: name} if key else {}, layer or {})
    if not entries:
        raise SettingsError(f"the study has no {kind}s")
    return entries


def _refuse(layer: Mapping[str, Any], keys: Iterable[str | None], where: str) -> None:
    homes = {"algo": "under algorithms", "task": "under tasks", "seed": "under seeds"}
    homes["log_dir"] = "to --out"
    for key in layer.keys() & {*keys, "log_dir"}:
        raise SettingsError(f"{where}: {key} cannot be set here; give it {homes[str(key)]}")


def _selection(where: Mapping[str, Any], axes: Mapping[str, Any]) -> dict[str, set[str]]:
    chosen = {axis: set(map(str, _listed(names))) for axis, names in where.items()}
    for axis, names in chosen.items():
        if axis not in axes:
            raise unknown("selector", axis, axes)
        for name in names - axes[axis].keys():
            raise unknown(f"{axis} of this study:", name, axes[axis])
    return chosen


def folder_names(labels: Iterable[str]) -> dict[str, str]:
    """A name for each label that no other has, even where case is ignored."""
    names = {label: file_name(label) for label in labels}
    uses = Counter(name.lower() for name in [*names.values(), *RESERVED])
    return {
        label: name if uses[name.lower()] == 1 else f"{name}-{zlib.crc32(label.encode()):08x}"
        for label, name in names.items()
    }


def _read_tune(given: Mapping[str, Any]) -> Tune:
    tune = validate(Tune, given, "tune key")
    for where, layer in (("tune.settings", tune.settings), ("tune.ranges", tune.ranges)):
        _refuse(layer, ("algo", "task", "seed"), where)
    ranges: dict[str, Any] = {}
    for name, values in tune.ranges.items():
        if name.startswith("env_args"):
            raise SettingsError(f"{name} changes the task, so it cannot be tuned")
        if name in tune.settings:
            raise SettingsError(f"{name} is in both tune.ranges and tune.settings")
        if isinstance(values, Mapping):
            values = validate(Range, values, f"key of {name}'s range")
            if not values.low < values.high or (values.log and values.low <= 0):
                raise SettingsError(f"{name}'s range needs low < high, and low > 0 with log")
        elif not isinstance(values, list | tuple) or not values:
            raise SettingsError(f"{name}'s range must be a list of choices, or have low and high")
        ranges[name] = values
    return tune.model_copy(update={"ranges": ranges})


def make_plan(given: Mapping[str, Any]) -> Plan:
    study = validate(Description, given, "study key")
    _refuse(study.settings, ("algo", "task", "seed"), "settings")
    variants = {"": {}} if study.variants is None else _axis("variant", study.variants, None)
    tasks = _axis("task", study.tasks, "task")
    algorithms = _axis("algorithm", study.algorithms, "algo")
    axes = dict(zip(AXES, (tasks, algorithms, variants), strict=True))
    seeds = read_seeds(study.seeds)
    tune = None if study.tune is None else _read_tune(study.tune)
    each = len(seeds) + (tune.trials * tune.seeds if tune else 0)
    if (runs := math.prod(map(len, axes.values())) * each) > MOST_RUNS:
        raise SettingsError(f"the study has {runs:,} runs, and the most is {MOST_RUNS:,}; split it")
    if tune and max(seeds) >= FIRST_TUNING_SEED:
        raise SettingsError(f"seeds from {FIRST_TUNING_SEED} on are kept for tuning")

    sources = {label: t["task"] for label, t in tasks.items() if not isinstance(t["task"], str)}
    for label, source in sources.items():
        tasks[label]["task"] = task_name(source)
    excluded = [_selection(where, axes) for where in study.exclude]
    overrides = []
    for override in (validate(Override, each, "overrides key") for each in study.overrides):
        _refuse(override.settings, ("algo", "task", "seed"), "overrides")
        overrides.append((_selection(override.where, axes), override.settings))

    names = {pair: " ".join(pair).strip() for pair in itertools.product(algorithms, variants)}
    if len(set(names.values())) < len(names):
        raise SettingsError(f"two arms are named {Counter(names.values()).most_common(1)[0][0]!r}")
    task_folders, arm_folders = folder_names(tasks), folder_names(names.values())
    arms, notices, known = [], [], set(setting_names())
    for task, algorithm, variant in itertools.product(*axes.values()):
        place = dict(zip(AXES, (task, algorithm, variant), strict=True))

        def selects(selection: dict[str, set[str]], place: dict[str, str] = place) -> bool:
            return all(place[axis] in chosen for axis, chosen in selection.items())

        if any(map(selects, excluded)):
            continue
        layers = [axes[axis][label] for axis, label in place.items()]
        layers += [layer for selection, layer in overrides if selects(selection)]
        name = names[algorithm, variant]
        folder = Path(task_folders[task], arm_folders[name])
        arms.append(arm := Arm(task, name, folder, study.settings, merge(*layers)))
        settings, idle = arm.settle()
        require_logger(settings)
        known |= type(settings).model_fields.keys()
        notices += [f"{arm}: {notice}" for notice in idle]
    if not arms:
        raise SettingsError("exclude leaves nothing to run")
    for name in tune.ranges.keys() - known if tune else ():
        raise unknown("setting to tune", name, known)
    return Plan(arms, seeds, tune, sources, notices)
