"""Two robots clean a small floor: a PettingZoo parallel environment that knows nothing of Covey.

From this folder:

    covey check pettingzoo/cleaners
    covey train iac pettingzoo/cleaners running_steps=300000 log_info=spotless
"""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])  # stay, up, down, left, right


class Cleaners(ParallelEnv):
    """A robot cleans the tile that it moves to. Each tile earns the team 1, once."""

    metadata = {"name": "cleaners_v0", "render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, side=4, robots=2, dirty_tiles=5, max_steps=6, render_mode=None):
        self.side, self.dirty_tiles, self.max_steps = side, dirty_tiles, max_steps
        self.render_mode = render_mode
        self.possible_agents = [f"robot_{index}" for index in range(robots)]
        self._sees = spaces.Box(0, 1, (2 * (2 * side - 1) ** 2,), np.float32)
        self._does = spaces.Discrete(len(MOVES))
        self._rng = np.random.default_rng()

    def observation_space(self, agent):
        return self._sees

    def action_space(self, agent):
        return self._does

    def reset(self, seed=None, options=None):
        if seed is not None:
            self._rng = np.random.default_rng(seed)
        self.agents, self.steps = list(self.possible_agents), 0
        robots = len(self.agents)
        tiles = self._rng.choice(self.side**2, robots + self.dirty_tiles, replace=False)
        places = np.stack(np.divmod(tiles, self.side), axis=1)
        self.places = dict(zip(self.agents, places[:robots], strict=True))
        self.dirt = np.zeros((self.side, self.side), np.float32)
        self.dirt[tuple(places[robots:].T)] = 1
        return self._observations(), self._infos()

    def step(self, actions):
        before = self.dirt.sum()
        for agent, action in actions.items():
            self.places[agent] = (self.places[agent] + MOVES[action]).clip(0, self.side - 1)
            self.dirt[tuple(self.places[agent])] = 0
        self.steps += 1
        done, late = not self.dirt.any(), self.steps >= self.max_steps
        rewards = dict.fromkeys(self.agents, float(before - self.dirt.sum()))
        terminated, truncated = dict.fromkeys(self.agents, done), dict.fromkeys(self.agents, late)
        result = self._observations(), rewards, terminated, truncated, self._infos()
        if done or late:
            self.agents = []
        return result

    def _observations(self):
        """The dirt and the other robots, on a map with the robot itself at the centre."""
        seen, side = {}, self.side
        for agent, place in self.places.items():
            view = np.zeros((2, 2 * side - 1, 2 * side - 1), np.float32)
            top, left = side - 1 - place
            view[0, top : top + side, left : left + side] = self.dirt
            for other, (row, column) in self.places.items():
                view[1, top + row, left + column] = other != agent
            seen[agent] = view.ravel()
        return seen

    def _infos(self):
        infos = {}
        for agent, place in self.places.items():
            on_floor = ((place + MOVES >= 0) & (place + MOVES < self.side)).all(axis=1)
            infos[agent] = {"action_mask": on_floor, "spotless": not self.dirt.any()}
        return infos

    def state(self):
        places = np.ravel(list(self.places.values())) / self.side
        return np.concatenate([self.dirt.ravel(), places, [self.steps / self.max_steps]])

    def render(self):
        tiles = np.where(self.dirt[..., None], (150, 110, 60), (240, 240, 240)).astype(np.uint8)
        for place in self.places.values():
            tiles[tuple(place)] = 40, 90, 200
        return tiles.repeat(48, axis=0).repeat(48, axis=1)


parallel_env = Cleaners
