"""The algorithms by name. Their settings are known without importing JAX."""

import pkgutil
from dataclasses import dataclass, replace
from typing import Any

from covey.algorithms.off_policy import settings as off_policy
from covey.algorithms.on_policy import settings as on_policy
from covey.algorithms.value import settings as value
from covey.config.plugins import load_plugin, name_of
from covey.config.settings import ActorSettings, Settings, compose
from covey.core.errors import SettingsError, unknown


@dataclass(frozen=True)
class Entry:
    name: str
    summary: str
    settings: type[Settings]
    implementation: Any
    """A subclass of `Algorithm`, or where in this package a built-in one is."""
    like: str
    """The built-in algorithm whose presets it takes, if any."""
    central: bool = False
    actions: str = "Discrete, MultiDiscrete, Box, mixed"
    own_parts: tuple = ()
    """The critic or mixer that it was registered with."""

    @property
    def built_in(self) -> bool:
        return isinstance(self.implementation, str)

    def load(self) -> Any:
        if self.built_in:
            return pkgutil.resolve_name(f"covey.algorithms.{self.implementation}")
        return self.implementation


def _built_in(name: str, summary: str, settings: type[Settings], where: str, **more: Any) -> Entry:
    return Entry(name, summary, settings, where, name, **more)


_ON_POLICY, _VALUE = "on_policy.algorithms:", "value.algorithms:"
_Q, _CENTRAL = {"actions": "Discrete"}, {"central": True}
_OFF_POLICY, _REPLAYED = "off_policy.algorithms:", {"actions": "Discrete, Box"}
_BUILT_IN = (
    _built_in("iac", "independent actor-critic", on_policy.IACSettings, _ON_POLICY + "IAC"),
    _built_in(
        "iac_q",
        "independent actor-critic with a Q critic",
        on_policy.QCriticSettings,
        _ON_POLICY + "IACQ",
        **_Q,
    ),
    _built_in(
        "central_v",
        "actor-critic with a central V critic",
        on_policy.CentralVSettings,
        _ON_POLICY + "CentralV",
        **_CENTRAL,
    ),
    _built_in(
        "central_qv",
        "central Q and V critics",
        on_policy.CentralQSettings,
        _ON_POLICY + "CentralQV",
        **_Q,
        **_CENTRAL,
    ),
    _built_in(
        "coma",
        "counterfactual policy gradients",
        on_policy.CentralQSettings,
        _ON_POLICY + "COMA",
        **_Q,
        **_CENTRAL,
    ),
    _built_in("ippo", "independent PPO", on_policy.IPPOSettings, _ON_POLICY + "IPPO"),
    _built_in(
        "mappo",
        "PPO with a central V critic",
        on_policy.MAPPOSettings,
        _ON_POLICY + "MAPPO",
        **_CENTRAL,
    ),
    _built_in(
        "happo",
        "PPO that updates one agent after another",
        on_policy.HAPPOSettings,
        "on_policy.happo:HAPPO",
        **_CENTRAL,
    ),
    _built_in("iql", "independent Q-learning", value.QLearningSettings, _VALUE + "IQL", **_Q),
    _built_in(
        "vdn",
        "Q-learning on the sum of the values",
        value.MixingSettings,
        _VALUE + "VDN",
        **_Q,
        **_CENTRAL,
    ),
    _built_in(
        "qmix",
        "Q-learning on a monotonic mix",
        value.QMIXSettings,
        _VALUE + "QMIX",
        **_Q,
        **_CENTRAL,
    ),
    _built_in(
        "qplex",
        "Q-learning on a duelling mix that reads the joint action",
        value.QPLEXSettings,
        "value.qplex:QPLEX",
        **_Q,
        **_CENTRAL,
    ),
    _built_in(
        "maddpg",
        "deterministic actors with a central Q critic",
        off_policy.MADDPGSettings,
        _OFF_POLICY + "MADDPG",
        **_REPLAYED,
        **_CENTRAL,
    ),
    _built_in(
        "matd3",
        "deterministic actors with two central Q critics",
        off_policy.MATD3Settings,
        _OFF_POLICY + "MATD3",
        **_REPLAYED,
        **_CENTRAL,
    ),
    _built_in(
        "isac",
        "independent soft actor-critic",
        off_policy.SACSettings,
        _OFF_POLICY + "ISAC",
        **_REPLAYED,
    ),
    _built_in(
        "masac",
        "soft actor-critic with central Q critics",
        off_policy.SACSettings,
        _OFF_POLICY + "MASAC",
        **_REPLAYED,
        **_CENTRAL,
    ),
)
ALGORITHMS = {entry.name: entry for entry in _BUILT_IN}
AUTO = replace(ALGORITHMS["ippo"], name="auto", summary="picks one of the others for your task")
"""It stands in for the algorithm until the task is built."""


def _entry_of(name: str, kind: Any) -> Entry:
    """A user's class has its own settings, and those of the classes that it extends."""
    groups = [vars(owner)["Settings"] for owner in kind.__mro__ if "Settings" in vars(owner)]
    if any(issubclass(group, Settings) and group is not ActorSettings for group in groups):
        groups.remove(ActorSettings)
    parents = [f"{owner.__module__}:{owner.__name__}" for owner in kind.__mro__]
    by_place = {f"covey.algorithms.{entry.implementation}": entry for entry in _BUILT_IN}
    like = next((by_place[parent] for parent in parents if parent in by_place), None)
    if like and parents[0] in by_place:
        return like
    summary = (kind.__doc__ or "your own").strip().splitlines()[0]
    base = like or Entry(name, summary, ActorSettings, kind, "")
    return replace(base, name=name, summary=summary, settings=compose(*groups), implementation=kind)


def _plain(name: object) -> str:
    return str(name).lower().replace("-", "_")


def find_algorithm(name: object) -> Entry:
    """By a registered name, as `module:name`, or from the class itself."""
    if ":" in str(name := name_of(name)):
        return _entry_of(str(name), load_plugin("algo", name))
    entries = {AUTO.name: AUTO} | ALGORITHMS
    if _plain(name) not in entries:
        raise unknown("algorithm", name, entries)
    return entries[_plain(name)]


def algorithm(name: str) -> Any:
    """The class of a built-in or registered algorithm, to extend."""
    if (entry := find_algorithm(name)) is AUTO:
        raise SettingsError("auto is a choice among algorithms; name the one to extend")
    return entry.load()


def setting_names() -> dict[str, list[str]]:
    """Every setting of the registered algorithms, with the algorithms that have it."""
    takers: dict[str, list[str]] = {}
    for entry in ALGORITHMS.values():
        for name in entry.settings.model_fields:
            takers.setdefault(name, []).append(entry.name)
    return takers


def register_algorithm(name: str, *, like: str, critic: Any = None, mixer: Any = None) -> None:
    """Add an algorithm that is `like` another, with your own critic or mixer in its place."""
    base, name = find_algorithm(like), _plain(name)
    parts = {key: part for key, part in (("critic", critic), ("mixer", mixer)) if part is not None}
    needed = "critic" if hasattr(algorithm(like), "critic") else "mixer"
    if list(parts) != [needed] or not hasattr(base.load(), needed):
        raise SettingsError(f"an algorithm like {base.name} takes a {needed}, and nothing else")
    if name == AUTO.name or (name in ALGORITHMS and ALGORITHMS[name].built_in):
        raise SettingsError(f"{name} is a built-in algorithm; choose another name")
    if mixer is not None and base.like in ("iql", "qplex"):
        # These have the same settings, and take any mixer.
        base = find_algorithm("vdn" if base.like == "iql" else "qmix")
    kind = type(name, (base.load(),), parts)
    summary = f"your own, like {like}"
    ALGORITHMS[name] = replace(
        base, name=name, summary=summary, implementation=kind, own_parts=tuple(parts.values())
    )
