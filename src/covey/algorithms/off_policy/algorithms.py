"""The built-in off-policy actor-critics. Each is a choice of actor and of critics."""

from covey.algorithms.off_policy import settings
from covey.algorithms.off_policy.actor_critic import OffPolicyActorCritic


class MADDPG(OffPolicyActorCritic):
    Settings = settings.MADDPGSettings
    exploration = "deterministic"
    reads_state = True
    n_critics = 1


class MATD3(MADDPG):
    Settings = settings.MATD3Settings
    n_critics = 2


class ISAC(OffPolicyActorCritic):
    Settings = settings.SACSettings
    exploration = "soft"
    n_critics = 2


class MASAC(ISAC):
    reads_state = True
