"""The table of algorithms. Each is one of two learners with a part plugged in."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from covey.core.errors import SettingsError, unknown


@dataclass(frozen=True)
class Algorithm:
    name: str
    summary: str
    learner: Literal["actor_critic", "q_learning"]
    part: Any
    """The critic or mixer: a built-in one's name, or the user's own."""
    central: bool = False
    """Training reads the state or the teammates."""
    q_critic: bool = False
    """The critic values actions, so it has a target network and the policy a bounded softmax."""
    clipped: bool = False
    like: str | None = None
    """The built-in algorithm whose presets a user's algorithm takes."""

    @property
    def actor_critic(self) -> bool:
        return self.learner == "actor_critic"

    @property
    def values_actions(self) -> bool:
        """Whether it learns action values, and so needs one Discrete action for each agent."""
        return self.q_critic or not self.actor_critic


def _actor_critic(name: str, summary: str, critic: str, **traits: Any) -> Algorithm:
    return Algorithm(name, summary, "actor_critic", critic, **traits)


_BUILT_IN = (
    _actor_critic("iac", "independent actor-critic", "own_v"),
    _actor_critic("iac_q", "independent actor-critic with a Q critic", "own_q", q_critic=True),
    _actor_critic("central_v", "actor-critic with a central V critic", "central_v", central=True),
    _actor_critic("central_qv", "central Q and V critics", "qv", central=True, q_critic=True),
    _actor_critic("coma", "counterfactual policy gradients", "coma", central=True, q_critic=True),
    _actor_critic("ippo", "independent PPO", "own_v", clipped=True),
    _actor_critic("mappo", "PPO with a central V critic", "central_v", central=True, clipped=True),
    Algorithm("iql", "independent Q-learning", "q_learning", "none"),
    Algorithm("vdn", "Q-learning on the sum of the values", "q_learning", "sum", central=True),
    Algorithm("qmix", "Q-learning on a monotonic mix", "q_learning", "monotonic", central=True),
)
ALGORITHMS = {algorithm.name: algorithm for algorithm in _BUILT_IN}


def find_algorithm(name: object) -> Algorithm:
    try:
        return ALGORITHMS[str(name).lower().replace("-", "_")]
    except KeyError:
        raise unknown("algorithm", name, ALGORITHMS) from None


def register_algorithm(name: str, *, like: str, critic: Any = None, mixer: Any = None) -> None:
    """Add an algorithm that is `like` another, with your own critic or mixer in its place."""
    base, name = find_algorithm(like), name.lower().replace("-", "_")
    part, other = (critic, mixer) if base.actor_critic else (mixer, critic)
    if part is None or other is not None:
        needed = "critic" if base.actor_critic else "mixer"
        raise SettingsError(f"an algorithm like {base.name} takes a {needed}, and nothing else")
    if any(name == built_in.name for built_in in _BUILT_IN):
        raise SettingsError(f"{name} is a built-in algorithm; choose another name")
    ALGORITHMS[name] = replace(
        base,
        name=name,
        summary=f"your own, like {base.name}",
        part=part,
        central=base.central or mixer is not None,
        like=base.like or base.name,
    )
