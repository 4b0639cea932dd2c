"""The first pass over a log: which slot each row belongs to, in whatever order they come."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from covey.storage.logs.table import Batch, Table


def _steps(batch: Batch) -> np.ndarray:
    steps = batch.floats("step")
    whole = (steps == np.floor(steps)) & (np.abs(steps) < 2**53)
    batch.refuse(~whole, lambda row: f"step must be a whole number, but is {shown(steps[row])}")
    return steps.astype(np.int64)


def shown(value: float) -> str:
    return "empty" if np.isnan(value) else f"{value:.10g}"


def _sorted_episodes(ids: list[pa.Array]) -> tuple[np.ndarray, pa.Array]:
    """Each row's episode, counted from 0 in the order of the ids, and those ids."""
    texts = pa.concat_arrays([each.dictionary for each in ids])
    with contextlib.suppress(pa.ArrowInvalid):  # numbers sort as such, and 1.0 is 1
        texts = pc.replace_substring_regex(texts, r"[.,]0*$", "").cast(pa.int64())
    ranks = pc.rank(texts, tiebreaker="dense").to_numpy().astype(np.int32) - 1
    own = np.split(ranks, np.cumsum([len(each.dictionary) for each in ids]))
    episodes = [rank[each.indices.to_numpy()] for rank, each in zip(own, ids, strict=False)]
    return np.concatenate(episodes), texts.unique().sort()


@dataclass(frozen=True)
class Timeline:
    slots: np.ndarray
    """For each row."""
    ended: np.ndarray
    """For each slot: whether it holds an episode's last observation."""

    @classmethod
    def of(cls, table: Table, names: list[str], acts: Callable[[Batch], np.ndarray]) -> Self:
        """`acts` tells from the columns `names` which rows have an action."""
        passed = [(b.text("episode"), _steps(b), acts(b)) for b in table.batches(names)]
        if not passed:
            raise table.error("it has no rows")
        episodes, ids = _sorted_episodes([each[0] for each in passed])
        steps, acting = (np.concatenate([each[at] for each in passed]) for at in (1, 2))
        del passed
        first = np.full(len(ids), np.iinfo(np.int64).max)
        np.minimum.at(first, episodes, steps)
        steps -= first[episodes]
        lengths = np.zeros(len(ids), np.int64)
        np.maximum.at(lengths, episodes, (steps + 1) * acting)

        def refuse(rows: np.ndarray, fault: str) -> None:
            if rows.any():
                row = int(rows.argmax())
                raise table.error_at(row, f"episode {ids[episodes[row]]} {fault}")

        def refuse_gap(gapped: np.ndarray) -> None:
            if len(gapped):
                own = episodes == gapped[0]
                known = np.unique(steps[own])
                gap = int((known != np.arange(len(known))).argmax())
                missing = f"has no row for step {first[gapped[0]] + gap}; steps must count up by 1"
                refuse(own & (steps == known[gap]), missing)

        refuse((lengths == 0)[episodes], "has no row with an action")
        refuse_gap(
            np.flatnonzero(lengths > np.bincount(episodes))
        )  # before anything is sized by it
        refuse(steps > lengths[episodes], "goes on after its last action and the observation after")
        ends = np.cumsum(lengths + 1) - 1
        slots = (steps + (ends - lengths)[episodes]).astype(np.min_scalar_type(ends[-1]))
        ended = np.zeros(ends[-1] + 1, bool)
        ended[ends] = True
        accounted = ended.copy()
        accounted[slots] = True
        refuse_gap(np.searchsorted(ends, np.flatnonzero(~accounted)))
        return cls(slots, ended)
