"""Built-in tasks as a user's own environments, in odd units, so that no preset applies."""

import zlib
from functools import cache

import numpy as np

import covey
from covey.spaces import Box
from suite import TASKS


def odd_units(generator, size):
    """A scale from 0.01 to 1,000 for each feature, and an offset of up to five such scales."""
    scale = 10 ** generator.uniform(-2, 3, size)
    return np.float32(scale), np.float32(scale * generator.uniform(-5, 5, size))


class Disguised(covey.Env):
    """The same decisions as in `original`, behind other names and units."""

    def __init__(self, original, reward_factor, seed):
        self._original, self._reward_factor = original, reward_factor
        spec = original.spec
        groups = list(dict.fromkeys(agent.group_name for agent in spec.agents))
        agents = tuple(
            covey.AgentSpec(
                f"kind{groups.index(agent.group_name)}_{index}",
                Box((agent.vector_size,)),
                agent.action_space,
            )
            for index, agent in enumerate(spec.agents)
        )
        self.spec = covey.TeamSpec(agents, spec.state_size, spec.team_reward, spec.max_steps)
        generator = np.random.RandomState(seed)  # whose stream NumPy never changes
        self._scale, offset = odd_units(generator, spec.vector_size)
        self._state_scale, self._state_offset = odd_units(generator, spec.state_size)
        is_real = np.arange(spec.vector_size) < np.array([[a.vector_size] for a in agents])
        self._offset = offset * is_real  # padding stays zero

    def _seen(self, observation):
        state = observation.state
        return observation._replace(
            vector=observation.vector * self._scale + self._offset,
            state=None if state is None else state * self._state_scale + self._state_offset,
        )

    def _paid(self, state, outcome):
        return state, outcome._replace(rewards=outcome.rewards * self._reward_factor)

    def reset(self, key):
        return self._original.reset(key)

    def step(self, state, actions, key):
        return self._paid(*self._original.step(state, actions, key))

    def observe(self, state):
        return self._seen(self._original.observe(state))

    def reset_batch(self, keys):
        return self._original.reset_batch(keys)

    def step_batch(self, states, actions, keys):
        return self._paid(*self._original.step_batch(states, actions, keys))

    def observe_batch(self, states):
        return self._seen(self._original.observe_batch(states))


@cache  # the same object each time, so that its compiled code is found again
def disguise(name):
    task = TASKS[name]
    return Disguised(covey.make(task.original), task.reward_factor, zlib.crc32(name.encode()))


def __getattr__(name):
    """The factory of each disguised task, as in `python/suite.disguised:spread`."""
    if name not in TASKS or not TASKS[name].original:
        raise AttributeError(f"the suite has no disguised task {name!r}")
    return lambda: disguise(name)
