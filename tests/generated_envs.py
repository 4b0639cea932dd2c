"""PettingZoo environments drawn from a seed. Workers import this, so it imports no JAX."""

import enum
import math
import random

import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

Seat = enum.Enum("Seat", "NORTH EAST SOUTH WEST")
KEYS = (
    lambda index: f"robot_{index}",
    lambda index: 3 - index,
    np.int64,
    lambda index: ("crew", index),
    lambda index: list(Seat)[index],
)
INTEGERS = np.int8, np.uint8, np.int16, np.int32, np.int64
FIRST_MIXED = 200  # from this kind on, actions nest, and differ in kind between agents
SHAPES = (1,), (3,), (2, 2), (2, 1, 3)


def discrete(draw):
    dtype = draw.choice(INTEGERS)
    start = draw.choice([0, 0, 2] if dtype is np.uint8 else [0, 0, -2, 5])
    return spaces.Discrete(draw.randint(1, 5), start=start, dtype=dtype)


def several(draw):
    shape = draw.choice(SHAPES)
    if draw.random() < 0.3:
        return spaces.MultiBinary(shape)
    sizes, starts = (
        np.reshape(draw.choices(values, k=math.prod(shape)), shape)
        for values in ([1, 2, 3, 4], [0, 0, 3])
    )
    return spaces.MultiDiscrete(sizes, dtype=draw.choice(INTEGERS), start=starts)


def box(draw):
    shape = draw.choice([(), *SHAPES])
    dtype = draw.choice([np.float16, np.float32, np.float64, np.float64, np.int32, np.uint8])
    ranges = [(0, 1), (2, 9)]
    if np.issubdtype(dtype, np.floating):
        ranges = [(-0.1, 0.1), (0.7, 0.9), (0.3, np.inf), (-np.inf, np.inf)]
    bounds = np.array(draw.choices(ranges, k=math.prod(shape)), dtype)
    return spaces.Box(bounds[:, 0].reshape(shape), bounds[:, 1].reshape(shape), shape, dtype)


def observed(draw, depth=2):
    kind = draw.choice([discrete, several, box, box, *[dict, tuple] * bool(depth)])
    if kind not in (dict, tuple):
        return kind(draw)
    parts = [observed(draw, depth - 1) for _ in range(draw.randint(1, 3))]
    return spaces.Tuple(parts) if kind is tuple else spaces.Dict([*zip("zay", parts, strict=False)])


def parts_of(space):
    return dict(space.items() if isinstance(space, spaces.Dict) else enumerate(space))


def rebuilt(space, parts):
    return dict(zip(space, parts, strict=True)) if isinstance(space, spaces.Dict) else tuple(parts)


def total(action):
    if isinstance(action, dict | tuple):
        return sum(map(total, action.values() if isinstance(action, dict) else action))
    return np.sum(action, dtype=float)


def mask_for(space, rng):
    """A mask as `space.sample` takes it, and a test of whether an action obeys it."""
    if isinstance(space, spaces.Box):
        return None, lambda action: True
    if isinstance(space, spaces.Dict | spaces.Tuple):
        own = {key: mask_for(part, rng) for key, part in parts_of(space).items()}
        masks = rebuilt(space, [mask for mask, _ in own.values()])
        return masks, lambda action: all(obeys(action[key]) for key, (_, obeys) in own.items())
    if isinstance(space, spaces.MultiBinary):
        bits = rng.integers(3, size=space.shape, dtype=np.int8)
        return bits, lambda action: ((bits == 2) | (bits == action)).all()
    sizes = np.asarray(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    parts = [rng.integers(2, size=size, dtype=np.int8) for size in sizes.ravel()]
    parts[0][rng.integers(len(parts[0]))] = 1  # later parts may be left with no choice

    def nested(places):
        return tuple(map(nested, places)) if places.ndim else parts[places]

    def obeys(action):
        pairs = zip(parts, np.ravel(action - space.start), strict=True)
        return all(part[at] if part.any() else at == 0 for part, at in pairs)

    return nested(np.arange(sizes.size).reshape(sizes.shape)), obeys


class Generated(ParallelEnv):
    """Its kind is drawn from `kind`. It asserts that each action is in its space and is legal."""

    metadata = {"name": "generated"}  # noqa: RUF012
    render_mode = None

    def __init__(self, kind):
        draw = random.Random(kind)
        self.possible_agents = list(map(draw.choice(KEYS), range(draw.randint(1, 4))))
        actions = (discrete, several, box)[kind % 3]
        self.masks_in = None if actions is box else draw.choice([None, "info", "observation"])
        if kind >= FIRST_MIXED:
            actions, self.masks_in = observed, draw.choice([None, "info"])
        self.seen = {agent: observed(draw) for agent in self.possible_agents}
        self.does = {agent: actions(draw) for agent in self.possible_agents}
        self.shown = dict(self.seen)
        for agent in self.possible_agents if self.masks_in == "observation" else ():
            mask = _space_of(mask_for(self.does[agent], np.random.default_rng(0))[0])
            self.shown[agent] = spaces.Dict(observation=self.seen[agent], action_mask=mask)
        self.number = draw.choice([float, np.float32, round, lambda x: np.array(x)])
        self.flag = draw.choice([bool, np.bool_])
        self.has_common, self.pays_absent = draw.random() < 0.3, draw.random() < 0.3
        match draw.randrange(5):
            case 0:
                self.state = lambda: np.full(2, self.t)
            case 1:
                self.state = lambda: np.ones(len(self.agents) + self.t)
            case 2:
                self.state, self.close, self.render = {"not": "a method"}, True, False
            case 3:
                self.state = self.close = lambda: self.missing_attribute

    def observation_space(self, agent):
        return self.shown[agent]

    def action_space(self, agent):
        return self.does[agent]

    def reset(self, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed or 0), 0
        self.limit = self.rng.integers(3, 8)
        self.joins = {agent: self.rng.choice([0, 0, 1, 2]) for agent in self.possible_agents}
        self.joins[self.possible_agents[-1]] = 0
        self.leaves = {agent: at + self.rng.integers(1, 8) for agent, at in self.joins.items()}
        for space in self.seen.values():
            space.seed(int(self.rng.integers(1000)))
        self.agents = [agent for agent, at in self.joins.items() if at == 0]
        return self.show(self.agents)

    def show(self, agents):
        observations, infos, self.rules = {}, {}, {}
        for agent in (agents[at] for at in self.rng.permutation(len(agents))):
            observations[agent], infos[agent] = self.seen[agent].sample(), {}
            if self.masks_in:
                mask, self.rules[agent] = mask_for(self.does[agent], self.rng)
                if self.masks_in == "info":
                    infos[agent]["action_mask"] = mask
                else:
                    observations[agent] = {"observation": observations[agent], "action_mask": mask}
        common = {"common": {}} if self.has_common else {}
        return observations | common, infos | common

    def step(self, actions):
        assert actions.keys() == set(self.agents)
        for agent, action in actions.items():
            assert self.does[agent].contains(action), (self.does[agent], action)
            assert not self.masks_in or self.rules[agent](action), "an illegal action"
        self.t += 1
        over = self.t == self.limit
        named = self.agents + [agent for agent, at in self.joins.items() if at == self.t]
        rewards = {}
        for agent in self.possible_agents if self.pays_absent else named:
            chosen = total(actions.get(agent, 0))
            rewards[agent] = self.number(9 * self.rng.random() + chosen)
        terminated = {agent: self.flag(self.leaves[agent] == self.t) for agent in named}
        truncated = dict.fromkeys(named, self.flag(over))
        self.agents = [agent for agent in named if not (over or terminated[agent])]
        observations, infos = self.show(named)
        return observations, rewards, terminated, truncated, infos


def _space_of(mask):
    if isinstance(mask, tuple):
        return spaces.Tuple(map(_space_of, mask))
    return spaces.Box(0, 2, mask.shape, np.int8)


class InTurns(AECEnv):
    """The same in turns. Those who have finished wait for their usual turn to be told so."""

    metadata = {"name": "in_turns", "is_parallelizable": True}  # noqa: RUF012

    def __init__(self, kind):
        self.world = Generated(kind)
        self.world.has_common = self.world.pays_absent = False
        self.world.number = float
        self.possible_agents = self.world.possible_agents
        self.observation_space = self.world.observation_space
        self.action_space = self.world.action_space

    def observe(self, agent):
        return self.latest[agent]

    def reset(self, seed=None, options=None):
        self.latest, self.infos = self.world.reset(seed)
        self.agents, self.chosen = list(self.world.agents), {}
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations = (
            dict.fromkeys(self.agents, start) for start in (0.0, 0.0, False, False)
        )
        self.agent_selection = self.agents[0]

    def step(self, action):
        agent = self.agent_selection
        self._cumulative_rewards[agent] = 0.0
        if self.terminations[agent] or self.truncations[agent]:
            assert action is None
            self.agents.remove(agent)
            del self.terminations[agent], self.truncations[agent], self.infos[agent]
        else:
            self.chosen[agent] = action
        self.rewards = dict.fromkeys(self.agents, 0.0)
        if self.agents and len(self.chosen) == len(self.agents):
            self.latest, self.rewards, *flags, self.infos = self.world.step(self.chosen)
            self.terminations, self.truncations = ({a: bool(f[a]) for a in f} for f in flags)
            self.agents, self.chosen = list(self.rewards), {}
            for owner, reward in self.rewards.items():
                self._cumulative_rewards[owner] = self._cumulative_rewards.get(owner, 0) + reward
        self.agent_selection = next((a for a in self.agents if a not in self.chosen), None)
