"""Level-based foraging, by the rules of `lbforaging` 2.0.0.

Shapes in comments leave out the last axis, which is the environment's (see `builtin.grid`).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from covey.core.spaces import Box, Discrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array, Outcome
from covey.envs.builtin import grid
from covey.envs.builtin.grid import any_of, below, indices, total
from covey.envs.builtin.lbf.options import ForagingOptions
from covey.maths.noise import uniform

NONE, NORTH, SOUTH, WEST, EAST, LOAD = range(6)
ROW = 256
"""A cell is `row * ROW + column`, so cells compare in reading order."""

_CELLS, _LEVELS, _ORDER, _FOOD_CELLS, _FOOD_LEVELS, _FOOD_ORDER = range(6)  # random streams


class State(NamedTuple):
    cells: Array  # [agent]
    levels: Array  # [agent]
    food_cells: Array  # [food]
    food_levels: Array  # [food]; 0 once it is gone, or if there was no room for it
    food_at_start: Array  # the sum of its levels
    steps: Array


def _row_and_column(cells: Array) -> tuple[Array, Array]:
    return cells >> 8, cells & (ROW - 1)


class Foraging(grid.GridEnv):
    def __init__(self, options: ForagingOptions) -> None:
        self.options = options
        self.rows, self.columns = options.field_size
        # Which of (row, column, level) the observation holds, for each food and then each player.
        self._shown = np.ones((options.max_num_food + options.players, 3), bool)
        self._shown[options.max_num_food :, 2] = options.observe_agent_levels
        space = self._observation_space()
        agents = (AgentSpec(f"agent_{i}", space, Discrete(6)) for i in range(options.players))
        self.spec = TeamSpec(tuple(agents), team_reward="sum", max_steps=options.max_episode_steps)

        # Food lies in the spots off the border. For each: where more may go once it has some.
        # One further spot stands for nowhere.
        inner = np.indices((self.rows - 2, self.columns - 2), np.int8).reshape(2, -1) + 1
        down, across = np.abs(inner[:, :, None] - inner[:, None])
        self._room_left = grid.pack_bits(np.vstack([down + across > 2, inner[0] > 0]))
        self._spot_cells = np.append(inner.T @ [ROW, 1], 0).astype(np.int32)

    def _observation_space(self) -> Box:
        options = self.options
        strongest = sorted(options.levels("max_player_level"))
        heaviest = max(options.max_food_level or [sum(strongest[:3])])
        levels = [heaviest] * options.max_num_food + [strongest[-1]] * options.players
        high = np.array([(self.rows - 1, self.columns - 1, level) for level in levels], float)
        low = np.broadcast_to([-1.0, -1.0, 0.0], high.shape)
        low_bounds, high_bounds = (tuple(side[self._shown].tolist()) for side in (low, high))
        return Box((len(low_bounds),), low_bounds, high_bounds)

    def _reset(self, keys: Array) -> State:
        options = self.options
        players, foods = options.players, options.max_num_food
        places = grid.distinct(uniform(keys, players, _CELLS), self.rows * self.columns)
        row, column = lax.div(places, self.columns), lax.rem(places, self.columns)
        low, high = self._level_ranges("player", uniform(keys, players, _ORDER))
        levels = low + below(uniform(keys, players, _LEVELS), high - low + 1)

        low, high = self._level_ranges("food", uniform(keys, foods, _FOOD_ORDER))
        if options.max_food_level is None:
            high = _three_weakest(levels)
        low = high if options.force_coop else low
        food_cells = self._scatter_food(row, column, uniform(keys, foods, _FOOD_CELLS))
        food_levels = low + below(uniform(keys, foods, _FOOD_LEVELS), high - low + 1)
        food_levels = jnp.where(food_cells > 0, food_levels, 0)
        steps = jnp.zeros_like(places[0])
        return State(row * ROW + column, levels, food_cells, food_levels, total(food_levels), steps)

    def _level_ranges(self, kind: str, chance: Array) -> tuple[Array, Array]:
        """The lowest and highest level of each player or food; unequal ranges are shuffled."""
        low_name, high_name = f"min_{kind}_level", f"max_{kind}_level"
        low = self.options.levels(low_name)
        high = self.options.levels(high_name) if getattr(self.options, high_name) else low
        if len(set(low)) == len(set(high)) == 1:
            return low[0], high[0]
        order = grid.distinct(chance, len(low))
        return jnp.array(low, jnp.int32)[order], jnp.array(high, jnp.int32)[order]

    def _scatter_food(self, row: Array, column: Array, chance: Array) -> Array:
        """[food] cells, each uniform over those still allowed; 0 where none is left."""
        height, width = self.rows - 2, self.columns - 2
        inside = (row >= 1) & (row <= height) & (column >= 1) & (column <= width)
        taken = grid.place_bits(self._room_left.shape[1], (row - 1) * width + column - 1, inside)

        def place(food: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            # A spot is used one turn after it is drawn, or XLA would draw it anew for each use.
            room, spots, last = carry
            room &= jnp.take(self._room_left, last, axis=0, mode="clip").T
            spot = jnp.where(any_of(room) != 0, grid.random_bit(room, chance[food]), nowhere)
            return room, jnp.where(indices(len(chance)) == food - 1, last, spots), spot

        nowhere = height * width
        spots = jnp.full_like(chance, nowhere, jnp.int32)
        start = self._room_left[nowhere, :, None] & ~taken, spots, spots[0]
        _, spots, last = lax.fori_loop(0, len(chance), place, start)
        return grid.look_up(self._spot_cells, jnp.concatenate([spots[:-1], last[None]]))

    def _step(self, state: State, actions: Array, keys: Array) -> tuple[State, Outcome]:
        options = self.options
        # Food is spaced so that a player is beside one at most.
        distance = jnp.abs(state.food_cells[:, None] - state.cells)  # [food, agent]
        beside = ((distance == 1) | (distance == ROW)) & (state.food_levels[:, None] > 0)
        loading = beside & (actions == LOAD)
        strength = total(jnp.where(loading, state.levels, 0).swapaxes(0, 1))  # [food]
        lifted = strength >= state.food_levels
        worth = state.food_levels.astype(jnp.float32)
        if options.normalize_reward:
            worth /= jnp.maximum(strength.astype(jnp.float32) * state.food_at_start, 1)
        pay = jnp.where(lifted[:, None], worth[:, None] * state.levels, -options.penalty)
        rewards = total(jnp.where(loading, pay, 0))

        state = state._replace(
            cells=self._move(state, actions),
            food_levels=jnp.where(lifted, 0, state.food_levels),
            steps=state.steps + 1,
        )
        cleared = total(state.food_levels) == 0
        timed_out = ~cleared & (state.steps >= options.max_episode_steps)
        return state, Outcome(rewards, cleared, timed_out, {})

    def _move(self, state: State, actions: Array) -> Array:
        row, column = _row_and_column(state.cells)
        row = jnp.clip(row + (actions == SOUTH) - (actions == NORTH), 0, self.rows - 1)
        column = jnp.clip(column + (actions == EAST) - (actions == WEST), 0, self.columns - 1)
        wanted = row * ROW + column
        on_food = any_of((state.food_cells[:, None] == wanted) & (state.food_levels[:, None] > 0))
        wanted = jnp.where(on_food, state.cells, wanted)
        # Only wishes are compared, so players can swap, or join one whose own move failed.
        return jnp.where(total(wanted[:, None] == wanted) == 1, wanted, state.cells)

    def _observe(self, state: State) -> Array:
        sight, players = self.options.sight, self.options.players
        row, column = _row_and_column(state.cells)
        top, left = jnp.maximum(row - sight, 0), jnp.maximum(column - sight, 0)

        def view(cells: Array, levels: Array, bottom: Array, right: Array, before: Array) -> Array:
            """[slot, agent]: the things in each agent's window first, in order; then zeros."""
            down, across = _row_and_column(cells[:, None])
            seen = (down >= top) & (down <= bottom) & (across >= left) & (across <= right)
            seen &= levels[:, None] > 0  # [thing, agent]
            slot = total(seen[:, None] & before)
            # One byte each for the column and row, counted from 1, and the level above them.
            packed = (levels << 16 | cells)[:, None] - (top - 1) * ROW - (left - 1)
            here = jnp.where(seen, slot, -1)[:, None] == indices(len(cells), 2)
            return total(jnp.where(here, packed[:, None], 0))

        in_reading_order = (state.food_cells[:, None] < state.food_cells)[:, :, None]
        food = view(
            state.food_cells, state.food_levels, row + sight, column + sight, in_reading_order
        )
        # The window for players keeps its full size at the top and left edges; food's is cut.
        rank = np.where(np.eye(players, dtype=bool), -1, indices(players))[..., None]
        self_first = rank[:, None] < rank
        team = view(state.cells, state.levels, top + 2 * sight, left + 2 * sight, self_first)

        packed = jnp.concatenate([food, team]).T
        fields = (packed >> 8 & 255) - 1, (packed & 255) - 1, packed >> 16
        vector = jnp.stack(fields, axis=-1).astype(jnp.float32).reshape(*packed.shape[:2], -1)
        return vector if self._shown.all() else vector[..., np.flatnonzero(self._shown)]

    def render(self, state: State) -> np.ndarray:
        from covey.envs.builtin.grid_picture import Board, agent_colour

        board = Board(self.rows, self.columns)
        for cell, level in zip(state.food_cells, state.food_levels, strict=True):
            if level:
                row, column = _row_and_column(cell)
                board.disc(row, column, 0.8, "#dc2626")
                board.disc(row - 0.36, column + 0.12, 0.22, "#16a34a")
                board.label(row, column, level)
        for index, (cell, level) in enumerate(zip(state.cells, state.levels, strict=True)):
            board.square(*_row_and_column(cell), 0.76, agent_colour(index))
            board.label(*_row_and_column(cell), level)
        return board.pixels()


def _three_weakest(levels: Array) -> Array:
    """The sum of the three lowest levels."""
    if len(levels) <= 3:
        return total(levels)
    unique = levels * len(levels) + indices(len(levels))
    return total(jnp.where(total(unique[:, None] < unique) < 3, levels, 0))


def make(options: ForagingOptions) -> Foraging:
    return Foraging(options)
