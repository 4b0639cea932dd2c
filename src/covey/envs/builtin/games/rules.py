"""The rules of each game."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.trajectories import Array, Observation
from covey.envs.builtin.games.game import Game, Play
from covey.maths.noise import uniform


def _one_hot(index: Array, size: int) -> Array:
    return jax.nn.one_hot(index, size, dtype=jnp.float32)


class MatrixGame(Game):
    """One table, played again and again. Played once, it has no future to bootstrap from."""

    def __init__(self, payoff: Sequence[Any], max_cycles: int) -> None:
        self.table = np.array(payoff, np.float32)
        super().__init__(self.table.shape, max_cycles, ends_by_time_out=max_cycles > 1)

    def payoff(self, situation: Array, *actions: Array) -> Array:
        return jnp.asarray(self.table)[actions]

    def observe(self, state: Play) -> Observation:
        return Observation(jnp.ones((self.spec.n_agents, 1), jnp.float32))


class TwoStoves(Game):
    """Two cooks must split up in the way that is due, which they cannot see."""

    situations = ("due: left, right", "due: right, left")
    starts_at_random = True
    action_names = ("left", "right")

    def __init__(self, max_cycles: int) -> None:
        super().__init__((2, 2), max_cycles, ends_by_time_out=True, state_size=2)

    def payoff(self, situation: Array, *actions: Array) -> Array:
        return (actions[0] == situation) & (actions[1] != situation)

    def _move_on(self, play: Play, actions: Array, key: Array) -> Play:
        return play._replace(situation=play.situation ^ self.payoff(play.situation, *actions))

    def observe(self, state: Play) -> Observation:
        return Observation(jnp.ones((2, 1), jnp.float32), state=_one_hot(state.situation, 2))


class BlindCook(Game):
    """Only agent_0 sees the order, and only agent_1's action counts."""

    starts_at_random = True

    def __init__(self, dishes: int) -> None:
        self.situations = [f"dish {dish} ordered" for dish in range(dishes)]
        super().__init__(
            (dishes, dishes), 1, ends_by_time_out=False, observation_size=dishes, state_size=dishes
        )

    def payoff(self, situation: Array, *actions: Array) -> Array:
        return actions[1] == situation

    def observe(self, state: Play) -> Observation:
        order = _one_hot(state.situation, len(self.situations))
        return Observation(jnp.stack([order, jnp.zeros_like(order)]), state=order)


class TwoStep(Game):
    """The first action of agent_0 picks a safe game, or a better one that needs both agents."""

    situations = ("agent_0 picks the game", "game A", "game B")
    tables = np.array([[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]], np.float32)

    def __init__(self) -> None:
        super().__init__((2, 2), 2, ends_by_time_out=False, observation_size=3, state_size=3)

    def payoff(self, situation: Array, *actions: Array) -> Array:
        return jnp.asarray(self.tables)[situation, *actions]

    def _move_on(self, play: Play, actions: Array, key: Array) -> Play:
        return play._replace(situation=jnp.where(play.steps == 0, 1 + actions[0], play.situation))

    def observe(self, state: Play) -> Observation:
        game = _one_hot(state.situation, 3)
        return Observation(jnp.stack([game, game]), state=game)


class DecTiger(Game):
    """Two agents listen for a tiger behind one of two doors, and try to open the other."""

    situations = ("tiger on the left", "tiger on the right")
    starts_at_random = True
    action_names = ("listen", "open left", "open right")
    accuracy = 0.85
    tables = np.array(
        [
            [[-2, -101, 9], [-101, -50, -100], [9, -100, 20]],
            [[-2, 9, -101], [9, 20, -100], [-101, -100, -50]],
        ],
        np.float32,
    )

    def __init__(self, horizon: int) -> None:
        super().__init__(
            (3, 3), horizon, ends_by_time_out=False, observation_size=2, state_size=2 + horizon
        )

    def payoff(self, situation: Array, *actions: Array) -> Array:
        return jnp.asarray(self.tables)[situation, *actions]

    def _move_on(self, play: Play, actions: Array, key: Array) -> Play:
        draws = uniform(key, 3)
        both_listen = (actions == 0).all()
        tiger = jnp.where(both_listen, play.situation, draws[0] < 0.5)
        misheard = draws[1:] >= jnp.where(both_listen, self.accuracy, 0.5)
        return play._replace(situation=tiger, heard=tiger ^ misheard)

    def observe(self, state: Play) -> Observation:
        truth = jnp.concatenate([_one_hot(state.situation, 2), _one_hot(state.steps, self.length)])
        return Observation(_one_hot(state.heard, 2), state=truth)
