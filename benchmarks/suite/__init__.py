"""The tasks on which Covey's defaults are judged, with nothing tuned for any one of them.

Defaults may be chosen on the tuning half only. The list, the simulators and their rules are fixed:
a change to any of them voids the stored results. With `benchmarks/` on the path, each `task` is a
name that `covey train` takes.
"""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# The batteries are also the tutorial's example, which is not in a package.
sys.path.append(str(Path(__file__).resolve().parents[2] / "examples"))

HALVES = TUNING, HELD_BACK = "tuning", "held back"
SEEDS = (101, 102, 103)
"""For reported results only. Tune on others."""
ALGORITHMS = (
    *("ippo", "mappo", "qmix", "iac", "central_v"),
    *("vdn", "iql", "coma", "central_qv", "iac_q"),
)
FOR_EVERY_ALGORITHM = ("spread", "foraging", "smax_2s3z")


@dataclass(frozen=True)
class Task:
    name: str
    half: str
    kind: Literal["disguised", "simulator", "python", "jaxmarl"]
    task: str
    steps: int
    episodes: int
    """How many test episodes a score is the mean of."""
    env_args: dict = field(default_factory=dict)
    original: str | None = None
    """The built-in task behind a disguise."""
    reward_factor: float = 1.0
    """Divide a return by this to get the original's units."""
    rule: str | None = None
    """`module:function`, from one agent's observation to its action."""

    @property
    def covey_steps(self):
        """Beside Stable-Baselines3, Covey gets half the steps."""
        return self.steps // 2 if self.kind == "python" else self.steps


def _disguised(name, half, original, steps, episodes, reward_factor):
    task = f"python/suite.disguised:{name}"
    return Task(name, half, "disguised", task, steps, episodes, {}, original, reward_factor)


def _simulator(name, half):
    task, rule = f"python/suite.{name}:{name.title()}", f"suite.{name}:rule"
    return Task(name, half, "simulator", task, 500_000, 500, rule=rule)


def _mujoco(name, half, scenario, agent_conf, episodes):
    task = "python/gymnasium_robotics.mamujoco_v1:parallel_env"
    env_args = {"scenario": scenario, "agent_conf": agent_conf}
    return Task(name, half, "python", task, 300_000, episodes, env_args)


_TASKS = (
    _disguised("spread", TUNING, "mpe/simple_spread_v3", 1_000_000, 1000, 37.0),
    _disguised("foraging", TUNING, "lbf/Foraging-10x10-3p-3f-v3", 1_000_000, 500, 0.013),
    _disguised("smax_2s3z", TUNING, "smax/2s3z", 400_000, 256, 420.0),
    _disguised("two_stoves", TUNING, "games/two_stoves", 300_000, 256, 0.07),
    _simulator("batteries", TUNING),
    _simulator("pressure", TUNING),
    _simulator("inventory", TUNING),
    Task(
        *("python_batteries", TUNING, "python", "python/suite.example:Batteries", 300_000, 2000),
        rule="suite.example:rule",
    ),
    Task("mpe2_spread", TUNING, "python", "pettingzoo/mpe2.simple_spread_v4", 300_000, 300),
    _mujoco("half_cheetah", TUNING, "HalfCheetah", "2x3", 10),
    _disguised("speaker", HELD_BACK, "mpe/simple_speaker_listener_v4", 1_000_000, 1000, 0.0031),
    _disguised("foraging_coop", HELD_BACK, "lbf/Foraging-8x8-2p-2f-coop-v3", 1_000_000, 500, 730.0),
    _disguised("smax_5m_vs_6m", HELD_BACK, "smax/5m_vs_6m", 1_000_000, 256, 0.19),
    _disguised("warehouse", HELD_BACK, "rware/rware-tiny-4ag-v2", 2_000_000, 64, 55.0),
    _disguised("dec_tiger", HELD_BACK, "games/dec_tiger", 500_000, 10_000, 2.9),
    _simulator("traffic", HELD_BACK),
    _mujoco("hopper", HELD_BACK, "Hopper", "3x1", 20),
    Task("pursuit", HELD_BACK, "python", "pettingzoo/sisl/pursuit-v6", 30_000, 10),
    Task(
        *("overcooked", HELD_BACK, "jaxmarl", "jaxmarl/overcooked", 1_000_000, 64),
        env_args={"layout": "cramped_room"},
    ),
)
TASKS = {task.name: task for task in _TASKS}
PYTHON_TASKS = {task.name: task for task in _TASKS if task.kind == "python"} | {
    "walker": _mujoco("walker", HELD_BACK, "Walker2d", "2x3", 20)  # for control.py alone
}
