"""From what the user gave to complete, checked settings."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from covey.algorithms.registry import ALGORITHMS, find_algorithm
from covey.config.files import parse_value
from covey.config.presets import preset
from covey.config.settings import Settings, scope
from covey.config.stored import from_stored
from covey.config.validation import validate
from covey.core.errors import SettingsError
from covey.core.formats import check_version
from covey.core.spec import TeamSpec
from covey.envs.catalogue import check_task, unquoted

NO_EFFECT = "has no effect without"
MOST_IMAGES, FEWEST_ENVIRONMENTS = 4096, 8


class Resolved(NamedTuple):
    settings: Settings
    notices: tuple[str, ...]


def parse_assignments(words: Iterable[str]) -> dict[str, Any]:
    """The command line's `key=value` words."""
    values = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not equals or not key:
            raise SettingsError(f"expected key=value, such as seed=1, but got {word!r}")
        if key in values:
            raise SettingsError(f"{key} is given twice")
        try:
            values[key] = parse_value(text)
        except SettingsError as error:
            raise SettingsError(f"{key}: {error}") from None
    return values


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. Task options merge one by one, nested or written `env_args.N`."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if str(key).startswith("env_args."):
                key, value = "env_args", {key.removeprefix("env_args."): value}
            if key == "env_args":
                if not isinstance(value, Mapping | None):
                    raise SettingsError(f"env_args must hold names and values, not {value!r:.60}")
                value = {**merged.get(key, {}), **(value or {})}
            merged[key] = value
    return merged


def resolve(*layers: Mapping[str, Any], tuned: bool = True) -> Resolved:
    """Lay the user's `layers` over the preset for the algorithm and task that they name.

    With `tuned` false they lie over the plain defaults.
    """
    given = merge(*layers)
    if "format_version" in given:
        check_version(given.pop("format_version"), "the config file")
    for key, example in (("algo", "iac"), ("task", "mpe/simple_spread_v3")):
        if not given.get(key):
            raise SettingsError(f"no {key} was given; name one, such as {example}")
    algorithm = find_algorithm(given["algo"])
    given["algo"] = algorithm.name
    if "env_args" in given:
        given["env_args"] = unquoted(str(given["task"]), from_stored(given["env_args"]))
    check_task(str(given["task"]), given.get("env_args", {}))
    base = preset(algorithm.like or algorithm.name, str(given["task"])) if tuned else {}
    settings = validate(Settings, merge(base, given), "setting")
    _refuse_other_algorithms_settings(settings, given)
    settings = _fit_preset(settings, base, given)
    settings = _complete(settings)
    _refuse_unsound(settings)
    if tuned and settings.uses_replay:  # a stored run must still open, to be extended
        require_an_update(settings)
    idle = [name for name in given if not settings.applies(name)]
    notices = [f"{name} {NO_EFFECT} {scope(name).needs}" for name in idle]
    if settings.importance_sampling and base.get("td_lambda") and "td_lambda" not in given:
        notices.append("importance_sampling needs one-step targets, so td_lambda is 0")
    return Resolved(settings, tuple(notices))


def _refuse_other_algorithms_settings(settings: Settings, given: Mapping[str, Any]) -> None:
    for name in given:
        takes = scope(name).algorithms
        if not takes(settings.algorithm):
            others = ", ".join(other.name for other in ALGORITHMS.values() if takes(other))
            raise SettingsError(f"{name} is not a setting of {settings.algo}; it is for {others}")


def _fit_preset(settings: Settings, base: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """Move what the user left open out of the way of what they chose."""
    steps = settings.running_steps
    fitted: dict[str, Any] = {"n_minibatch": min(settings.n_minibatch, settings.parallels)}
    if settings.importance_sampling:
        fitted |= {"replay": True, "td_lambda": 0.0}
    if "decay_step_greedy" in base:
        share = base["decay_step_greedy"] / base["running_steps"]
        fitted["decay_step_greedy"] = max(round(share * steps), 1)
    if settings.sequence_length == 1 and settings.uses_replay:
        fitted["td_lambda"] = 0.0
    if base.get("td_lambda"):  # its batch_size counts whole sequences, with or without lambda
        fitted["sequence_length"] = _long_sequence(settings)
    if "learning_rate_critic" in base:
        ratio = base["learning_rate_critic"] / base["learning_rate"]
        fitted["learning_rate_critic"] = float(f"{ratio * settings.learning_rate:.6g}")
    fitted["start_greedy"] = max(settings.start_greedy, settings.end_greedy)
    fitted["end_greedy"] = min(settings.start_greedy, settings.end_greedy)
    fitted["start_training"] = min(settings.start_training, steps // 10)
    start = settings.start_training if "start_training" in given else fitted["start_training"]
    fitted["training_frequency"] = max(min(settings.training_frequency, steps - start), 1)
    if settings.buffer_size:
        fitted["buffer_size"] = max(settings.buffer_size, 4 * _smallest_buffer(_complete(settings)))
    return settings.model_copy(update={k: v for k, v in fitted.items() if k not in given})


def _long_sequence(settings: Settings) -> int:
    return max(settings.horizon_size, 2)


def _smallest_buffer(settings: Settings) -> int:
    return settings.parallels * settings.horizon_size * settings.fewest_rollouts_kept


def _complete(settings: Settings) -> Settings:
    """Fix the settings that follow from others, so that extending the run leaves them alone."""
    steps = settings.running_steps
    long_sequences = settings.use_rnn or settings.td_lambda > 0
    derived = {
        "log_interval": max(steps // 100, 1),
        "eval_interval": max(steps // 10, 1),
        "decay_step_greedy": max(steps // 5, 1),
        "fingerprint_steps": steps,
        "sequence_length": _long_sequence(settings) if long_sequences else 1,
    }
    unset = {name: value for name, value in derived.items() if getattr(settings, name) is None}
    return settings.model_copy(update=unset)


def _refuse_unsound(settings: Settings) -> None:
    algorithm, replay = settings.algorithm, settings.uses_replay
    mixes = algorithm.central and not algorithm.actor_critic
    length = settings.sequence_length or 1
    refusals = {
        f"{settings.algo} cannot learn messages: its action values give the sender no gradient; "
        "use iac, central_v, ippo or mappo, or coordination=signal": (
            settings.coordination == "message" and algorithm.values_actions
        ),
        f"{settings.algo} mixes the agents' values into one for the team, so it cannot use "
        "individual_rewards; use iql": settings.individual_rewards and mixes,
        f"importance_sampling weights each agent's own TD error, which {settings.algo} does not "
        "have; use iql": settings.importance_sampling and mixes,
        "importance_sampling corrects old data, so it needs replay=true": (
            settings.importance_sampling and not replay
        ),
        "importance_sampling corrects one step at a time, so it needs td_lambda=0": (
            settings.importance_sampling and settings.td_lambda > 0
        ),
        f"n_minibatch={settings.n_minibatch} is more than parallels={settings.parallels}: each "
        "minibatch needs an environment": not replay and settings.n_minibatch > settings.parallels,
        f"with a GRU, sequences start where rollouts do, so sequence_length={length} must be at "
        f"least horizon_size={settings.horizon_size}": (
            replay and settings.use_rnn and length < settings.horizon_size
        ),
        "td_lambda needs sequences of more than one step; raise sequence_length": (
            replay and settings.td_lambda > 0 and length == 1
        ),
        f"buffer_size={settings.buffer_size} is too small for parallels={settings.parallels} and "
        f"horizon_size={settings.horizon_size}; the least is {_smallest_buffer(settings)}": (
            replay and (settings.buffer_size or math.inf) < _smallest_buffer(settings)
        ),
    }
    for reason, applies in refusals.items():
        if applies:
            raise SettingsError(reason)


def require_an_update(settings: Settings) -> None:
    steps, start, every = (
        settings.running_steps,
        settings.start_training,
        settings.training_frequency,
    )
    problem = f"running_steps={steps} would end the run before its first update"
    if start + every > steps:
        raise SettingsError(
            f"{problem}, which comes after start_training={start} and training_frequency={every}"
        )
    # The last rollout is played out in full, so the run need only begin the one that it needs.
    if steps <= settings.parallels * settings.horizon_size * (settings.fewest_rollouts_kept - 2):
        raise SettingsError(
            f"{problem}: each of parallels={settings.parallels} environments must first play "
            f"sequence_length={settings.sequence_length} slots"
        )


def fit_to_task(settings: Settings, spec: TeamSpec) -> Settings:
    """Play fewer environments where a rollout would hold so many images that updates are rare."""
    if "parallels" in settings.model_fields_set or not spec.image_shape:
        return settings
    fitting = MOST_IMAGES // (settings.horizon_size * spec.n_agents)
    parallels = max(2 ** fitting.bit_length() // 2, FEWEST_ENVIRONMENTS, settings.n_minibatch)
    return settings.model_copy(update={"parallels": min(parallels, settings.parallels)})


def check_actions(settings: Settings, spec: TeamSpec) -> None:
    if settings.algorithm.values_actions and spec.action_kind != "discrete":
        kind = "continuous (Box)" if spec.action_kind == "box" else "MultiDiscrete"
        raise SettingsError(
            f"{settings.algo} needs one Discrete action for each agent, but {settings.task} has "
            f"{kind} actions; use iac, central_v, ippo or mappo"
        )
