"""The warehouse's state, rules and observations.

Shapes in comments leave out the last axis, which is the environment's (see `builtin.grid`).
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from covey.core.spaces import Box, Discrete, MultiDiscrete
from covey.core.spec import AgentSpec, TeamSpec
from covey.core.trajectories import Array, Outcome
from covey.envs.builtin import grid
from covey.envs.builtin.grid import any_of, indices, look_up, total
from covey.envs.builtin.rware.options import GOAL, SHELF, WarehouseOptions
from covey.envs.builtin.rware.traffic import who_moves
from covey.maths.noise import uniform

NOOP, FORWARD, TURN_LEFT, TURN_RIGHT, TOGGLE_LOAD = range(5)
HEADINGS = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])  # up, down, left, right
HAS_SHELF, REQUESTED = 1, 2

_CELLS, _DIRECTIONS, _REQUESTS, _NEW_REQUESTS = range(4)  # random streams


class State(NamedTuple):
    cells: Array  # [agent], numbered as in `Warehouse.cell_numbers`
    directions: Array  # [agent], rows of HEADINGS
    carrying: Array  # [agent]
    has_delivered: Array  # [agent]: since it last put a shelf down; for two-stage rewards
    messages: Array  # [agent], as bits
    shelves: Array  # [word]: two bits a cell, HAS_SHELF and REQUESTED; carried shelves too
    steps: Array
    idle_steps: Array  # since the last delivery


def shelves_at(shelves: Array, cells: Array) -> Array:
    """The two bits of each of `cells`."""
    flat = cells.reshape(-1, cells.shape[-1])
    words = jnp.take_along_axis(shelves, flat >> 4, axis=0, mode="clip").reshape(cells.shape)
    return (words >> (2 * (cells & 15)).astype(jnp.uint32) & 3).astype(jnp.int32)


class Warehouse(grid.GridEnv):
    def __init__(self, options: WarehouseOptions) -> None:
        self.options = options
        self.plan = np.array([list(line) for line in options.floor_plan()])
        height, width = self.plan.shape

        # Cells are numbered with an empty margin, so that sensors need no check for the walls.
        self._margin = margin = options.sensor_range
        self._stride = width + margin
        size = (height + 2 * margin) * self._stride + margin
        rows, columns = np.indices((height, width), np.int32)
        self.cell_numbers = (rows + margin) * self._stride + columns + margin
        reach = np.arange(-margin, margin + 1, dtype=np.int32)
        self._sensed = (reach[:, None] * self._stride + reach).ravel()

        self._ahead = np.zeros((size, len(HEADINGS)), np.int32)
        for direction, (down, across) in enumerate(HEADINGS):
            beyond = np.clip(rows + down, 0, height - 1), np.clip(columns + across, 0, width - 1)
            self._ahead[self.cell_numbers, direction] = self.cell_numbers[beyond]
        self._goals = self.cell_numbers[self.plan == GOAL]
        self._racks = self.cell_numbers[self.plan == SHELF]
        self._is_rack = np.isin(np.arange(size), self._racks)
        self._full_racks = grid.pack_bits(np.isin(np.arange(2 * size), 2 * self._racks))

        bits = options.msg_bits
        seen = Box((8 + len(self._sensed) * (7 + bits),))
        moves = Discrete(5)
        acts = MultiDiscrete((moves, *[Discrete(2)] * bits), (1 + bits,)) if bits else moves
        agents = tuple(AgentSpec(f"agent_{i}", seen, acts) for i in range(options.n_agents))
        self.spec = TeamSpec(agents, team_reward="sum", max_steps=options.max_steps)

    def _marks(self, cells: Array, values: Array) -> Array:
        return grid.place_bits(len(self._full_racks), 2 * cells, values)

    def _reset(self, keys: Array) -> State:
        robots, requests = self.options.n_agents, self.options.request_queue_size
        places = grid.distinct(uniform(keys, robots, _CELLS), self.plan.size)
        racks = grid.distinct(uniform(keys, requests, _REQUESTS), len(self._racks))
        requested = self._marks(look_up(self._racks, racks), REQUESTED)
        zeros = jnp.zeros_like(places)
        return State(
            cells=look_up(self.cell_numbers, places),
            directions=grid.below(uniform(keys, robots, _DIRECTIONS), len(HEADINGS)),
            carrying=zeros.astype(bool),
            has_delivered=zeros.astype(bool),
            messages=zeros,
            shelves=self._full_racks[:, None] | requested,
            steps=zeros[0],
            idle_steps=zeros[0],
        )

    def _step(self, state: State, actions: Array, keys: Array) -> tuple[State, Outcome]:
        options = self.options
        if options.msg_bits:
            said = actions[:, 1:].swapaxes(0, 1) << indices(options.msg_bits, 2)
            state, actions = state._replace(messages=total(said)), actions[:, 0]

        here = shelves_at(state.shelves, state.cells)
        cells = self._drive(state, actions == FORWARD)
        load = jnp.where(state.carrying, here, 0)
        shelves = state.shelves ^ self._marks(state.cells, load) | self._marks(cells, load)
        toggling = actions == TOGGLE_LOAD
        put_down = toggling & state.carrying & look_up(self._is_rack, cells)
        shelves, delivered = self._deliver(shelves, cells, load, keys)

        rewards = delivered.astype(jnp.float32)
        if options.reward_type == "global":
            rewards = jnp.broadcast_to(total(rewards), rewards.shape)
        elif options.reward_type == "two_stage":
            rewards = 0.5 * (rewards + (put_down & state.has_delivered))
            state = state._replace(has_delivered=state.has_delivered & ~put_down | delivered)

        state = state._replace(
            cells=cells,
            directions=_turn(state.directions, actions),
            carrying=(state.carrying | toggling & (here > 0)) & ~put_down,
            shelves=shelves,
            steps=state.steps + 1,
            idle_steps=jnp.where(any_of(delivered), 0, state.idle_steps + 1),
        )
        never = timed_out = jnp.zeros_like(state.steps, bool)
        if options.max_steps:
            timed_out |= state.steps >= options.max_steps
        if options.max_inactivity_steps:
            timed_out |= state.idle_steps >= options.max_inactivity_steps
        return state, Outcome(rewards, never, timed_out, {})

    def _drive(self, state: State, forward: Array) -> Array:
        ahead = look_up(self._ahead, state.cells * len(HEADINGS) + state.directions)
        carried_ahead = any_of((state.cells[:, None] == ahead) & state.carrying[:, None])
        standing_ahead = (shelves_at(state.shelves, ahead) > 0) & ~carried_ahead
        wanted = jnp.where(forward & ~(state.carrying & standing_ahead), ahead, state.cells)
        return jnp.where(who_moves(state.cells, wanted), wanted, state.cells)

    def _deliver(
        self, shelves: Array, cells: Array, load: Array, keys: Array
    ) -> tuple[Array, Array]:
        """Swap each request met at a goal for a new one. Also says which robots met one."""

        # Goal by goal, as in rware: a new request may fall on a shelf at a later goal.
        def serve(carry: tuple[Array, Array], goal: Array) -> tuple[tuple[Array, Array], None]:
            shelves, delivered = carry
            at_goal = jnp.full_like(cells[:1], goal)
            met = shelves_at(shelves, at_goal) & REQUESTED
            unrequested = shelves & ~(shelves >> 1) & np.uint32(0x55555555)
            chosen = grid.random_bit(unrequested, uniform(keys, 1, _NEW_REQUESTS + goal)[0]) >> 1
            shelves ^= self._marks(at_goal, met) | self._marks(chosen[None], met)
            return (shelves, delivered | (met > 0) & (cells == goal)), None

        unchanged = shelves, jnp.zeros_like(cells, bool)
        arriving = any_of(self._goals[:, None, None] == cells) & (load >= REQUESTED)
        return lax.cond(
            arriving.any(), lambda: lax.scan(serve, unchanged, self._goals)[0], lambda: unchanged
        )

    def row_and_column(self, cells: Array) -> tuple[Array, Array]:
        row, column = divmod(cells - self._margin, self._stride)
        return row - self._margin, column

    def _observe(self, state: State) -> Array:
        message_bits = self.options.msg_bits
        # A sensed cell's numbers are all 0 or 1, so they are built as the bits of one integer.
        sensed = self._sensed[:, None, None] + state.cells  # [sensed cell, agent]
        robots = 1 | 2 << state.directions | state.messages << 5
        robot = any_of(jnp.where(state.cells[:, None, None] == sensed, robots[:, None, None], 0))
        robot = jnp.where(robot == 0, 2, robot)  # rware shows an empty cell as facing up
        around = robot | shelves_at(state.shelves, sensed) << 5 + message_bits

        own = state.carrying | 2 << state.directions | ~look_up(self._is_rack, state.cells) << 5
        row, column = self.row_and_column(state.cells)
        place = jnp.stack([column, row]).T.astype(jnp.float32)
        if self.options.normalised_coordinates:
            place /= np.array(self.plan.shape[::-1], np.float32) - 1
        parts = [place, _unpack(own[None], 6), _unpack(around, 7 + message_bits)]
        return jnp.concatenate(parts, axis=-1)

    def render(self, state: State) -> np.ndarray:
        from covey.envs.builtin.grid_picture import Board, agent_colour

        board = Board(*self.plan.shape)
        shelves = np.asarray(shelves_at(state.shelves[:, None], self.cell_numbers[..., None]))
        for (row, column), kind in np.ndenumerate(self.plan):
            if kind == GOAL:
                board.square(row, column, 0.96, "#44403c")
                board.label(row, column, "G")
            if shelf := shelves[row, column, 0]:
                board.square(row, column, 0.84, "#f59e0b" if shelf & REQUESTED else "#b6c2d2")
        for index, cell in enumerate(state.cells):
            row, column = self.row_and_column(cell)
            down, across = 0.18 * HEADINGS[state.directions[index]]
            if state.carrying[index]:
                board.disc(row, column, 0.82, "black")
            board.disc(row, column, 0.66, agent_colour(index))
            board.disc(row + down, column + across, 0.2, "white")
        return board.pixels()


def _turn(directions: Array, actions: Array) -> Array:
    # Turning left maps up, down, left, right to 2, 3, 1, 0; turning right gives the opposites.
    leftwards = directions ^ 2 ^ directions >> 1
    turning = (actions == TURN_LEFT) | (actions == TURN_RIGHT)
    return jnp.where(turning, leftwards ^ (actions == TURN_RIGHT), directions)


def _unpack(codes: Array, bits: int) -> Array:
    """[code, agent, environment] integers as [environment, agent, code * bits] zeros and ones."""
    flags = codes.T[..., None] >> np.arange(bits, dtype=np.int32) & 1
    return flags.astype(jnp.float32).reshape(*flags.shape[:2], -1)


def make(options: WarehouseOptions) -> Warehouse:
    return Warehouse(options)
