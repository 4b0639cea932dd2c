"""The small games' ids and options."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from covey.config.validation import Count, Model, Number, validate
from covey.core.errors import unknown

MOST_PAYOFFS = 100_000
MOST_AGENTS = 16
LARGEST_PAYOFF = 1e9

Cycles = Annotated[Count, Field(ge=1, le=1_000_000, description="Steps in an episode.")]


class TwoStovesOptions(Model):
    max_cycles: Cycles = 100


class BlindCookOptions(Model):
    dishes: Count = Field(4, ge=2, le=256, description="How many dishes can be ordered.")


class TwoStepOptions(Model):
    pass


class DecTigerOptions(Model):
    horizon: Count = Field(3, ge=1, le=1000, description="Steps in an episode.")


class ClimbingOptions(Model):
    max_cycles: Cycles = 25

    @property
    def payoff(self) -> tuple[Any, ...]:
        return (11, -30, 0), (-30, 7, 0), (0, 6, 5)


class PenaltyOptions(Model):
    max_cycles: Cycles = 25
    k: Number = Field(
        -100, ge=-LARGEST_PAYOFF, le=0, description="The payoff for aiming at different optima."
    )

    @property
    def payoff(self) -> tuple[Any, ...]:
        return (self.k, 0, 10), (0, 2, 0), (10, 0, self.k)


class MatrixOptions(Model):
    max_cycles: Cycles = 1
    payoff: tuple[Any, ...] = Field(description="Nested lists, with one axis for each agent.")

    @field_validator("payoff", mode="before")
    @classmethod
    def _read_table(cls, table: Any) -> tuple[Any, ...]:
        shape, entries = _flatten(table)
        for entry in entries:
            if isinstance(entry, bool) or not isinstance(
                entry, int | float | np.integer | np.floating
            ):
                raise ValueError(f"every payoff must be a number, but one is {entry!r:.40}")
            if not -LARGEST_PAYOFF <= entry <= LARGEST_PAYOFF:
                raise ValueError(
                    f"every payoff must be finite and within ±{LARGEST_PAYOFF:g}, "
                    f"but one is {entry!r:.40}"
                )
        nested: list[Any] = [float(entry) for entry in entries]
        for length in reversed(shape):
            nested = [tuple(nested[at : at + length]) for at in range(0, len(nested), length)]
        return nested[0]


def _flatten(table: Any) -> tuple[list[int], list[Any]]:
    """A table's shape and entries. Sizes are checked axis by axis, before anything is copied."""

    def length(row: Any) -> int | None:
        is_row = isinstance(row, list | tuple) or (isinstance(row, np.ndarray) and row.ndim > 0)
        return len(row) if is_row else None

    shape: list[int] = []
    level = [table]
    while (lengths := set(map(length, level))) != {None}:
        n_actions = lengths.pop()
        if lengths:
            raise ValueError(f"the table is ragged: agent_{len(shape)}'s rows differ in length")
        if not n_actions:
            raise ValueError(f"agent_{len(shape)} has no actions")
        if len(level) * n_actions > MOST_PAYOFFS or len(shape) == MOST_AGENTS:
            raise ValueError(f"a table has at most {MOST_PAYOFFS:,} payoffs and {MOST_AGENTS} axes")
        shape.append(n_actions)
        level = [entry for row in level for entry in row]
    if not shape:
        raise ValueError("the table must be nested lists, such as [[1, 0], [0, 1]]")
    return shape, level


_GAMES: dict[str, type[Model]] = {
    "two_stoves": TwoStovesOptions,
    "blind_cook": BlindCookOptions,
    "climbing": ClimbingOptions,
    "penalty": PenaltyOptions,
    "two_step": TwoStepOptions,
    "dec_tiger": DecTigerOptions,
    "matrix": MatrixOptions,
}
EXAMPLES = tuple(name for name in _GAMES if name != "matrix")  # which cannot run without a table


def options(task_id: str, env_args: Mapping[str, Any]) -> Model:
    if task_id not in _GAMES:
        raise unknown("game", task_id, _GAMES)
    return validate(_GAMES[task_id], env_args, "task option")
