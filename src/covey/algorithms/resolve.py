"""From what the user gave to complete, checked settings. Nothing here imports JAX."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from covey.algorithms.auto import candidates
from covey.algorithms.defaults import skilled_start
from covey.algorithms.registry import ALGORITHMS, AUTO, Entry, find_algorithm, setting_names
from covey.config.layers import merge
from covey.config.plugins import PARTS, name_of, own_parts
from covey.config.presets import preset
from covey.config.settings import Draft, Settings, compose
from covey.config.stored import from_stored
from covey.config.validation import validate
from covey.core.errors import SettingsError
from covey.core.formats import check_version
from covey.core.spec import TeamSpec
from covey.envs.catalogue import check_task, unquoted

NO_EFFECT = "has no effect without"


class Resolved(NamedTuple):
    settings: Settings
    notices: tuple[str, ...]


def settings_class(entry: Entry, values: Mapping[str, Any]) -> type[Settings]:
    """The algorithm's settings, with those of the user's parts that `values` name."""
    parts = own_parts({role: name_of(values.get(role)) for role in PARTS})
    groups = [part.Settings for part in parts.values() if part.Settings.model_fields]
    return compose(*groups, *(entry.settings.groups or [entry.settings]))


def resolve(
    *layers: Mapping[str, Any],
    tuned: bool = True,
    team: TeamSpec | None = None,
    preset_of: str | None = None,
) -> Resolved:
    """Lay the user's `layers` over the defaults for the algorithm and task that they name.

    Defaults that depend on the task are provisional until `fit_to_task` gives its `team`. With
    `tuned` false, the plain defaults are taken, for good. `preset_of` names the built-in task
    behind an object.
    """
    given = merge(*layers)
    if "format_version" in given:
        check_version(given.pop("format_version"), "the config file")
    for key, example in (("algo", "iac"), ("task", "mpe/simple_spread_v3")):
        if not given.get(key):
            raise SettingsError(f"no {key} was given; name one, such as {example}")
    given |= {role: name_of(given[role]) for role in PARTS if role in given}
    task = str(given["task"])
    if "env_args" in given:
        given["env_args"] = unquoted(task, from_stored(given["env_args"]))
    check_task(task, given.get("env_args", {}))
    entry = find_algorithm(given["algo"])
    if entry is AUTO:
        (settings, notices), _ = _pick(given, candidates(None), tuned=tuned)
        return Resolved(settings.replacing({"algo": AUTO.name}) if tuned else settings, notices)
    kind, given["algo"] = settings_class(entry, given), entry.name
    for name in given.keys() - kind.model_fields.keys() & setting_names().keys():
        others = ", ".join(setting_names()[name])
        raise SettingsError(f"{name} is not a setting of {entry.name}; it is for {others}")
    values = validate(kind, given, "setting").given()
    if tuned:
        draft = Draft(kind, skilled_start(kind, values, team) | values)
        draft.default(**preset(preset_of or task, (*kind.kinds, entry.like)))
        kind.choose_defaults(draft, team)
        values = draft.values
    settings = validate(kind, values, "setting").replacing({}, set(given))
    for _ in range(2):  # one value may follow from another that has just followed
        open_ = {name: value for name, value in settings.completed().items() if name not in given}
        settings = settings.replacing(open_)
    refuse_conflicts(settings, new_run=tuned)
    if not tuned:
        settings = settings.replacing({}, set(kind.model_fields))
    return Resolved(settings, tuple(_idle(settings, given)))


def refuse_conflicts(settings: Settings, new_run: bool) -> None:
    for reason, holds in settings.conflicts(new_run).items():
        if holds:
            raise SettingsError(reason)


def _idle(settings: Settings, given: Mapping[str, Any]) -> list[str]:
    needs = {name: settings.scope(name).needs for name in given if not settings.applies(name)}
    return [f"{name} {NO_EFFECT} {need.text}" for name, need in needs.items() if need]


def _pick(
    given: Mapping[str, Any], choices: Iterable[tuple[str, str]], **context: Any
) -> tuple[Resolved, str]:
    """The first of the `choices` that takes the `given` settings and the task, and its reason."""
    special, refusals = sorted(given.keys() & setting_names().keys()), []
    for name, reason in choices:
        if ALGORITHMS[name].settings.model_fields.keys() >= set(special):
            try:
                resolved = resolve(given, {"algo": name}, **context)
                if team := context.get("team"):
                    resolved.settings.check_task(team)
                return resolved, reason
            except SettingsError as refusal:
                refusals.append(refusal)
    special = [name for name in special if name not in Settings.model_fields]
    raise (
        refusals[0] if refusals else SettingsError(f"no algorithm has all of {', '.join(special)}")
    )


def fit_to_task(
    settings: Settings,
    team: TeamSpec,
    step_cost: float = 0.0,
    preset_of: str | None = None,
    reward_density: float = 0.0,
    say: Callable[[str], None] = lambda _: None,
) -> Settings:
    """The settings of a new run, with what the user left open chosen for this task, for good.

    `say` is told which algorithm `auto` picked, and why.
    """
    given = {"step_cost": step_cost} | settings.given()
    if settings.algo == AUTO.name:
        choices = candidates(team, settings.running_steps, given["step_cost"] or 0, reward_density)
        (settings, _), reason = _pick(given, choices, team=team, preset_of=preset_of)
        say(f"auto picked {settings.algo}: {reason}.")
    elif len(settings.given()) < len(type(settings).model_fields):
        settings = resolve(given, team=team, preset_of=preset_of).settings
    settings.check_task(team)
    return settings.replacing({}, set(type(settings).model_fields))
