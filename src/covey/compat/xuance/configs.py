"""Settings from a file, parsed arguments and keywords, any of which may be XuanCe's."""

import copy
import difflib
import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from covey.algorithms.config_keys import OLD_ARGUMENTS, OWN_KEYS, SCRIPT_FLAGS
from covey.algorithms.registry import find_algorithm, setting_names
from covey.algorithms.resolve import NO_EFFECT, Resolved, refuse_conflicts, resolve, settings_class
from covey.compat.xuance.keys import Translation
from covey.compat.xuance.tasks import Target, config_taker, covey_name, find_target
from covey.config.files import read_yaml
from covey.config.layers import merge
from covey.config.task_names import REGISTRY_ENV
from covey.core.errors import RunError, SettingsError, unknown
from covey.storage.folder import LAST_POLICY

FINAL_MODEL = "final_train_model.pth"
MISSPELT = 0.8
"""How alike, by difflib's ratio, a stray key must be to a setting to count as a slip."""
REPEATED_PASSES = (
    "as in XuanCe, a rollout's later updates are not weighted for the policy's change; "
    "use_importance_weights=true does that"
)
RUN_OPTIONS = {
    "train": {},
    "benchmark": {
        "running_steps": "running_steps",
        "eval_interval": "eval_interval",
        "test_episodes": "test_episode",
        "benchmark_result_path": "log_dir",
    },
    "test": {"test_episodes": "test_episode", "n_envs": "", "render": "", "render_mode": ""},
}
"""The keywords of XuanCe's `run`, and the setting behind each."""

REGISTRY_MULTI_AGENT_ENV = REGISTRY_ENV


def load_yaml(file_dir: str | PathLike[str]) -> dict[str, Any]:
    """The keys and values in a YAML file."""
    return read_yaml(file_dir)


def recursive_dict_update(basic_dict: Mapping, target_dict: Mapping) -> dict:
    """A copy of `basic_dict` with `target_dict` laid over it, at every depth."""
    merged = copy.deepcopy(dict(basic_dict))
    for key, value in target_dict.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = recursive_dict_update(merged[key], value) if nested else value
    return merged


def settle(
    file: Mapping[str, Any],
    script: Mapping[str, Any],
    keywords: Mapping[str, Any],
    source: Any = None,
    *,
    xuance: bool = False,
) -> Resolved:
    """Later layers win. `script` is a namespace that may hold a script's own flags as well.

    The layers are read as XuanCe's if they hold one of its keys, or if `xuance` says so.
    """
    for name in sorted(keywords.keys() & OLD_ARGUMENTS.keys()):
        raise SettingsError(f"{name} is an argument of older XuanCe; {OLD_ARGUMENTS[name]}")
    # A flag that was not given is None, and must not undo the file's value.
    unset = {key for key in (*file, *setting_names()) if script.get(key) is None}
    script = {key: value for key, value in script.items() if key not in unset}
    config = merge(file, script, keywords)
    if isinstance(config.get("task"), str):
        config["task"] = covey_name(config["task"])
    xuance = xuance or not {*file, *script}.isdisjoint((*OWN_KEYS, *SCRIPT_FLAGS))
    if not xuance:
        own_class = config_taker(source or config.get("task"), config.get("env_args", {}))
        # A stored run's config.yaml already holds its environment's whole config.
        if not own_class or "format_version" in config:
            return resolve(config)
    return _translate(config, script, merge(keywords), source, xuance)


def _translate(
    config: dict[str, Any],
    script: Mapping[str, Any],
    keywords: Mapping[str, Any],
    source: Any,
    xuance: bool,
) -> Resolved:
    if not (algo := config.get("algo") or config.get("agent")):
        raise SettingsError("no algo was given; name one, such as iac")
    algorithm, target = find_algorithm(algo), find_target(config, source)
    names = {*setting_names(), *settings_class(algorithm, config).model_fields}
    strays = _strays(config, script, target, (*names, *OWN_KEYS))
    whole = "learner" in config or "policy" in config
    used, remarks = set(target.used), list(target.remarks)
    given = {key: value for key, value in config.items() if key in names}
    if xuance:
        job = {"algo": algorithm.name, "task": target.name, "env_args": target.env_args}
        parallels = resolve(job, tuned=not whole).settings.parallels
        translation = Translation(config, algorithm, whole, parallels, target.episode_limit)
        given, used = translation.settings, used | translation.used
        remarks += translation.remarks
        _restore_keywords(given, used, {key: keywords[key] for key in keywords.keys() & names})
    else:
        used |= given.keys()
    job = {"algo": algorithm.name, "task": target.name, "env_args": target.env_args}
    settings, notices = resolve(given, job, tuned=not whole)
    if whole:  # with no preset, it was taken for a stored run
        refuse_conflicts(settings, new_run=True)
    weights = "use_importance_weights"
    if whole and settings.applies(weights) and weights not in given:
        settings = settings.model_copy(update={weights: False})
        remarks.append(REPEATED_PASSES)
    remarks += [notice for notice in notices if NO_EFFECT not in notice]  # those are listed below
    if target.factory:
        basics = {name: getattr(settings, name) for name in ("seed", "parallels", "running_steps")}
        settings = settings.model_copy(update={"env_args": basics | settings.env_args})
        if strays:
            remarks.append(f"these keys go to the environment alone: {', '.join(strays)}")
            used |= set(strays)
    if str(config.get("agent")).lower() == algorithm.name:
        used.add("agent")
    idle = [
        key for key in config if key not in used or (key in given and not settings.applies(key))
    ]
    if idle:
        remarks.insert(0, f"these keys have no effect here: {', '.join(idle)}")
    notice = ("XuanCe config: " if xuance else "") + "; ".join(remarks)
    return Resolved(settings, (notice,) if remarks else ())


def _restore_keywords(given: dict[str, Any], used: set[str], keywords: Mapping[str, Any]) -> None:
    """A setting that was typed for this run is never passed over for the sake of a file's key."""
    for key in keywords.keys() - used:
        given[key] = keywords[key]
        used.add(key)
        if key == "learning_rate":
            used.discard("learning_rate_actor")


def _strays(
    config: Mapping[str, Any], script: Mapping[str, Any], target: Target, known: tuple[str, ...]
) -> list[str]:
    """The keys that are neither Covey's nor XuanCe's, once slips and mistakes are refused."""
    strays = [key for key in config if key not in (*known, *SCRIPT_FLAGS)]
    for key in strays:
        if target.reads(key):
            continue
        has_reader = target.factory or target.replaces_missing or key in script
        if not has_reader or difflib.get_close_matches(key, known, cutoff=MISSPELT):
            advice = " If it is your environment's own, put it under env_args."
            raise SettingsError(f"{unknown('setting', key, known)}{advice * bool(target.factory)}")
    return strays


def run_changes(mode: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the keywords of `run(mode, ...)` stand for."""
    meanings = RUN_OPTIONS[mode]
    for name in options.keys() - meanings.keys():
        raise unknown(f"argument of run({mode!r}):", name, meanings)
    if idle := [name for name in options if not meanings[name]]:
        print(f"Note: these arguments have no effect here: {', '.join(idle)}", file=sys.stderr)
    return {meanings[name]: value for name, value in options.items() if meanings[name]}


def find_model(path: Path) -> Path:
    """A file as it is. In a folder, the newest final model, or else the newest of any name."""
    if not path.is_dir():
        return path
    for pattern in (LAST_POLICY, f"**/{FINAL_MODEL}", "**/*.pth"):
        if found := list(path.glob(pattern)):
            return max(found, key=lambda file: file.stat().st_mtime_ns)
    raise RunError(f"there is no saved model in {path}")
