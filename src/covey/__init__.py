"""Covey: cooperative multi-agent reinforcement learning."""

import importlib
from typing import Any

# Loaded on first use, so that importing Covey does not import JAX.
_MODULES = {
    "api": ("train", "get_runner", "resume", "Runner"),
    "training.job": ("Result",),
    "config.fields": ("SettingGroup", "setting"),
    "algorithms.protocol": ("Algorithm",),
    "algorithms.state": ("TrainState", "Clock"),
    "algorithms.extras": ("IntrinsicReward", "Loss", "Transitions"),
    "networks.parts": ("Encoder", "Memory", "Head"),
    "policies.policy": ("Policy",),
    "deploy.evaluating": ("load_policy", "evaluate", "parallel_env"),
    "deploy.exporting": ("export",),
    "deploy.watching": ("watch",),
    "deploy.recording": ("record",),
    "studies.crossplay": ("crossplay", "CrossPlay"),
    "studies.study": ("study", "StudyResult"),
    "studies.report.report": ("report", "Report"),
    "policies.team": ("Team",),
    "policies.scripted": ("RandomAgent",),
    "config.settings": ("Settings",),
    "algorithms.registry": ("algorithm", "register_algorithm"),
    "config.task_names": ("REGISTRY_ENV",),
    "algorithms.on_policy.critics": ("Critic", "Estimator"),
    "algorithms.value.mixers": ("Mixer",),
    "envs.base": ("Env",),
    "envs.wrapper": ("Wrapper",),
    "envs.builtin.task": ("make",),
    "envs.check": ("check",),
    "envs.adapters.xuance": ("RawMultiAgentEnv",),
    "compat.xuance.configs": ("load_yaml", "recursive_dict_update", "REGISTRY_MULTI_AGENT_ENV"),
    "compat.xuance.agents": (
        *("make_envs", "set_seed", "IAC_Agents", "IAC_Q_Agents", "CentralV_Agents"),
        *("CentralQV_Agents", "COMA_Agents", "IPPO_Agents", "MAPPO_Agents"),
        *("MADDPG_Agents", "MATD3_Agents", "ISAC_Agents", "MASAC_Agents"),
        *("IQL_Agents", "VDN_Agents", "QMIX_Agents", "QPLEX_Agents", "HAPPO_Agents"),
    ),
    "core.spec": ("AgentSpec", "TeamSpec"),
    "core.trajectories": ("Observation", "Outcome", "TimeStep", "Trajectory"),
    "core.errors": ("CoveyError", "RunError", "SettingsError", "TaskError"),
}
_HOME = {name: module for module, names in _MODULES.items() for name in names}
__all__ = list(_HOME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("covey")
    if name not in _HOME:
        raise AttributeError(f"module 'covey' has no attribute {name!r}")
    return getattr(importlib.import_module(f"covey.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
