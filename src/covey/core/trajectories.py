"""The arrays that pass between environments and algorithms.

Arrays carry an agent axis, padded with zeros to the widest agent. A batch of environments adds
a leading axis to each shape given here.
"""

from typing import Any, NamedTuple

import numpy as np

Array = Any  # a JAX or NumPy array; naming JAX's class here would import it


class Observation(NamedTuple):
    """What the team sees at one moment. A field that a task does not need stays None."""

    vector: Array
    """[agent, vector_size], of any numeric type; networks convert it to float32."""
    action_mask: Array | None = None
    """Booleans in the shape of `TeamSpec.action_slots`. None allows every real action."""
    alive: Array | None = None
    """[agent] booleans: who acts now. The others are dead, absent or waiting for their turn."""
    state: Array | None = None
    """[state_size], for central critics and mixers only."""
    image: Array | None = None
    """[agent, *image_shape]"""


class Outcome(NamedTuple):
    """What one joint action brought."""

    rewards: Array
    """[agent] float32, dead agents included."""
    terminated: Array
    """The team's episode reached a true end: no value lies beyond it."""
    truncated: Array
    """The episode was cut off, so learners bootstrap from its last observation."""
    info: dict[str, Array]
    """Scalars to report. An episode's value is that of its last step; `won` gives the win rate."""


class TimeStep(NamedTuple):
    """Everything that is known in one slot of the timeline, before the agents choose."""

    observation: Observation
    ended: Array
    """This is an episode's last observation. Nothing is played from it, so losses skip it."""
    terminal: Array
    """It is also a true end, with no value beyond."""
    last_actions: Array | None = None
    """Each agent's previous action; where there is none, -1 for a choice and 0 for a Box."""
    last_messages: Array | None = None
    """[agent * bit]: what every agent sent in the previous step."""
    signal: Array | None = None
    fingerprint: Array | None = None
    """Epsilon and the scaled step count, as they were when the slot was played."""


class Trajectory(NamedTuple):
    """A stretch of the timeline, as [time, env, ...] arrays. `timesteps` has one slot more."""

    timesteps: TimeStep
    actions: Array
    messages: Array | None
    log_probs: Array
    """[time, env, agent]: of each agent's action and message together, when they were drawn."""
    rewards: Array
    """[time, env, agent] for individual rewards, or [time, env, 1] for the team's."""
    memory: Array
    """[env, agent, width]: the policy's memory before the first slot."""
    bonuses: Array | None = None
    """Like `rewards`. They are added for learning alone, after the rewards have been scaled."""
    costs: Array | None = None
    """[time, env, limit]: each limited value's change. `rewards` have been charged for them."""

    def of_environments(self, indices: Array | None) -> Trajectory:
        """The given environments alone. None takes them all."""
        if indices is None:
            return self
        import jax  # not at the top, so that worker processes start without it

        over_time = self._replace(memory=None)
        taken: Trajectory = jax.tree.map(
            lambda x: jax.numpy.take(x, indices, 1, mode="clip"), over_time
        )
        return taken._replace(memory=jax.numpy.take(self.memory, indices, 0, mode="clip"))

    @property
    def played(self) -> Array:
        """[time, env, agent]: false for the padding between episodes."""
        return ~self.timesteps.ended[:-1, :, None] & np.ones(self.log_probs.shape[-1], bool)

    @property
    def acted(self) -> Array:
        """[time, env, agent]: as `played`, and false for dead agents too."""
        alive = self.timesteps.observation.alive
        return self.played if alive is None else self.played & alive[:-1]
