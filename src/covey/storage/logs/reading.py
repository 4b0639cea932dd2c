"""Read a log into arrays. It goes through the file twice, so that little else is held in memory."""

import re
from os import PathLike
from typing import Any
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from covey.core.batches import encode_actions, encode_parts, limits, outside
from covey.core.encoding import action_shape
from covey.core.spaces import Box, PlainSpace, flat_size, one_hot_size
from covey.core.spec import TeamSpec
from covey.core.text import spreadsheet_text
from covey.core.trajectories import Observation
from covey.storage.logs.log import INFO, KEYS, Columns, Log, action_parts, observation_parts
from covey.storage.logs.table import Batch, Table
from covey.storage.logs.timeline import Timeline, shown

OPTIONAL = ("action_mask", "state", "truncated")
_LARGEST = float(np.finfo(np.float32).max)


def _find_columns(table: Table, widths: dict[str, int]) -> dict[str, list[str]]:
    """The table's columns of each kind. Others are ignored, unless they look like these."""
    found, names = {}, set(table.names)
    for kind, width in widths.items():
        numbered = [f"{kind}_{at}" for at in range(width)]
        missing = [name for name in numbered if name not in names]
        if not width or (kind in OPTIONAL and kind not in names and missing == numbered):
            continue
        if kind not in names and missing:
            needed = f"{numbered[0]} to {numbered[-1]}" if width > 1 else kind
            shape = f"; the task needs {needed}" if width > 1 else ""
            raise table.error(
                f"there is no column {missing[0] if width > 1 else kind}{shape}. "
                f"Its columns are {', '.join(table.names):.300}"
            )
        found[kind] = [kind] if kind in names else numbered
    claimed = {name for columns in found.values() for name in columns}
    ours = "observation|action|action_mask" + "|state" * bool(widths["state"])
    for name in table.names:
        if name not in claimed and re.fullmatch(rf"({ours})(_\d+|\..+)?", name):
            sizes = (f"{n} for {kind}" for kind, n in widths.items() if re.match(ours, kind) and n)
            raise table.error(
                f"the column {name} has no place in the task, whose numbers are {', '.join(sizes)}"
            )
    return found


class _Reader:
    def __init__(self, path: Any, spec: TeamSpec) -> None:
        self.spec, self.columns = spec, Columns.of(spec)
        self.table = table = Table(path, self.columns.rows_per_batch)
        singles = dict.fromkeys((*KEYS, "reward", "terminated", "truncated"), 1)
        self.widths = singles | self.columns.widths
        self.found = _find_columns(table, self.widths)
        self.seats = {
            normalize(form, spreadsheet_text(name)): at
            for at, name in enumerate(spec.names)
            for form in ("NFC", "NFD")  # macOS stores an accent as a character of its own
        }
        self.seats |= {name: at for at, name in enumerate(spec.names)}
        self.actions = [kind for kind in self.found if kind.partition(".")[0] == "action"]
        self.timeline = Timeline.of(
            table,
            [name for kind in self.actions for name in self.found[kind]],
            lambda batch: _given(*(self._block(batch, kind) for kind in self.actions)),
        )
        pa.default_memory_pool().release_unused()
        self._allocate(self.timeline.ended)

    def _allocate(self, ended: np.ndarray) -> None:
        spec, slots = self.spec, len(ended)
        rows, masked = (slots, spec.n_agents), "action_mask" in self.found
        stated = "state" in self.found
        observation = Observation(
            np.zeros((*rows, spec.vector_size), np.float32),
            np.repeat(spec.action_slots[None], slots, 0) if masked else None,
            np.zeros(rows, bool),
            np.full((slots, spec.state_size), np.nan, np.float32) if stated else None,
            spec.image_shape and np.zeros((*rows, *spec.image_shape), spec.image_dtype),
        )
        actions = np.zeros((slots, *action_shape(spec)), spec.action_dtype)
        keys = [name.removeprefix(INFO) for name in self.table.names if name.startswith(INFO)]
        info = {key: np.zeros(slots, np.float32) for key in keys}
        self.log: Any = Log(  # its observation has each part that the table does
            observation, ended, np.zeros(slots, bool), actions, np.zeros(rows, "f4"), info
        )
        self.reports = {key: np.zeros(slots, np.min_scalar_type(spec.n_agents)) for key in keys}
        self.has_row, self.terminated, self.stopped = np.zeros((3, *rows), bool)

    def _block(self, batch: Batch, kind: str) -> np.ndarray:
        return batch.block(self.found[kind], self.widths[kind])

    def _cell(self, kind: str, at: int) -> str:
        names = self.found[kind]
        return names[at] if len(names) == self.widths[kind] else f"{kind}[{at}]"

    def read(self) -> Log:
        wanted = [name for kind, names in self.found.items() if kind not in KEYS for name in names]
        start = 0
        for batch in self.table.batches([*wanted, *(INFO + key for key in self.log.info)]):
            self._take(batch, self.timeline.slots[start : start + len(batch)].astype(np.intp))
            start += len(batch)
        self._finish()
        return self.log.simplified(self.spec)

    def _agents(self, batch: Batch, slots: np.ndarray) -> np.ndarray:
        names = batch.text("agent")
        known = np.array([self.seats.get(name, -1) for name in names.dictionary.to_pylist()])
        agents, team = known[names.indices.to_numpy()], ", ".join(self.spec.names)
        batch.refuse(agents < 0, lambda at: f"the agent {names[at]} is not one of {team:.300}")
        cells, again = slots * self.spec.n_agents + agents, self.has_row[slots, agents]
        order = np.argsort(cells, kind="stable")
        again[order[1:]] |= np.diff(cells[order]) == 0
        batch.refuse(again, lambda at: f"{names[at]} already has a row for this episode and step")
        self.has_row[slots, agents] = True
        return agents

    def _take(self, batch: Batch, slots: np.ndarray) -> None:
        log, agents = self.log, self._agents(batch, slots)
        blocks = {kind: self._block(batch, kind) for kind in self.found if kind not in KEYS}
        acts, is_last = _given(*(blocks[kind] for kind in self.actions)), log.ended[slots]
        log.observation.alive[slots, agents] = acts | is_last
        rewards = blocks["reward"][:, 0]
        bad = ~(np.abs(rewards) <= _LARGEST) & (acts | ~np.isnan(rewards))
        batch.refuse(bad, lambda at: f"reward is {shown(rewards[at])}")
        log.rewards[slots, agents] = rewards = np.nan_to_num(rewards)
        batch.refuse(
            is_last & (rewards != 0),
            lambda _: (
                "the episode's last observation has a reward; put each reward in the row of "
                "the action that earned it"
            ),
        )
        for kind in {"terminated", "truncated"} & blocks.keys():
            flags = self._flags(batch, kind, np.nan_to_num(blocks[kind]))[:, 0]
            self.stopped[slots, agents] |= flags
            self.terminated[slots, agents] |= flags & (kind == "terminated")
        if "state" in blocks:
            rows = np.flatnonzero(_given(blocks["state"]))
            space = Box((self.spec.state_size,))
            log.observation.state[slots[rows]] = self._own(batch, blocks, "state", rows, space)
        for key, total in log.info.items():
            rows = np.flatnonzero(np.isfinite(values := batch.floats(INFO + key)))
            np.add.at(total, slots[rows], values[rows].astype(np.float32))
            np.add.at(self.reports[key], slots[rows], self.reports[key].dtype.type(1))
        for index, alike in self.columns.kinds.items():
            own = np.isin(agents, alike)
            self._take_observations(
                batch, blocks, index, own, own & (acts | is_last), slots, agents
            )
            self._take_actions(batch, blocks, index, own, own & acts, slots, agents)

    def _flags(self, batch: Batch, kind: str, values: np.ndarray, rows: Any = None) -> np.ndarray:
        def fault(row: int, at: int) -> str:
            return f"{self._cell(kind, at)} is {shown(values[row, at])}, not true or false"

        batch.refuse((values != 0) & (values != 1), fault, rows)
        return values == 1

    def _own(self, batch: Batch, blocks: dict, kind: str, rows: np.ndarray, space: Any) -> Any:
        """The numbers in `rows`, which must all be there and no more than the space has."""
        size = 0 if space is None else flat_size(space)
        values = blocks[kind] if len(rows) == len(batch) else blocks[kind][rows]
        batch.refuse(
            ~np.isnan(values[:, size:]),
            lambda _, at: (
                f"{self._cell(kind, size + at)} must be empty, since this agent's {kind} "
                f"has {size} numbers"
            ),
            rows,
        )
        values = values[:, :size]
        bad = ~(np.abs(values) <= _LARGEST)
        batch.refuse(
            bad, lambda row, at: f"{self._cell(kind, at)} is {shown(values[row, at])}", rows
        )
        if space is not None and (kind in self.actions or not isinstance(space, Box)):
            self._refuse_outside(batch, kind, values, rows, space)
        elif isinstance(space, Box) and space.image_shape and space.dtype == "uint8":
            self._refuse_outside(batch, kind, values, rows, Box(space.shape, 0, 255, "uint8"))
        return values

    def _refuse_outside(
        self, batch: Batch, kind: str, values: np.ndarray, rows: np.ndarray, space: PlainSpace
    ) -> None:
        def fault(row: int, at: int) -> str:
            low, high = (shown(side[at]) for side in limits(space))
            number = "number" if "float" in space.dtype else "whole number"
            given = f"{self._cell(kind, at)} is {shown(values[row, at])}"
            return f"{given}, but must be a {number} from {low} to {high}"

        batch.refuse(outside(space, values), fault, rows)

    def _take_observations(
        self, batch: Batch, blocks: dict, index: int, own: Any, needed: Any, *place: np.ndarray
    ) -> None:
        parts = observation_parts(self.spec.agents[index].observation_space)
        kinds = [kind for kind in blocks if kind.startswith("observation")]
        if (needed != own).any():  # an agent that does not act may have an observation or none
            needed = own & (needed | _given(*(blocks[kind] for kind in kinds)))
        rows, seen = np.flatnonzero(needed), self.log.observation
        values = {kind: self._own(batch, blocks, kind, rows, parts.get(kind)) for kind in kinds}
        nothing = np.zeros((len(rows), 0))
        vector, image = encode_parts(self.spec, index, [values.get(k, nothing) for k in parts])
        at = place[0][rows], place[1][rows]
        seen.vector[at] = vector
        if image is not None:
            seen.image[at] = image

    def _take_actions(
        self, batch: Batch, blocks: dict, index: int, own: Any, acts: Any, *place: np.ndarray
    ) -> None:
        spec, masks, (slots, agents) = self.spec, self.log.observation.action_mask, place
        space, rows = spec.agents[index].action_space, np.flatnonzero(acts)
        parts, nothing = action_parts(space), np.zeros((len(rows), 0))
        values = {k: self._own(batch, blocks, k, rows, parts.get(k)) for k in self.actions}
        actions = encode_actions(spec, index, [values.get(kind, nothing) for kind in parts])
        self.log.actions[slots[rows], agents[rows]] = actions
        if masks is None:
            return
        size, masked = one_hot_size(space), np.flatnonzero(own & _given(blocks["action_mask"]))
        given = self._own(batch, blocks, "action_mask", masked, Box((size,)))
        real = np.flatnonzero(spec.action_slots[index])[:size]
        flat = masks.reshape(*masks.shape[:2], -1)
        at = slots[masked, None], agents[masked, None], real
        flat[at] = self._flags(batch, "action_mask", given, masked)
        chosen = actions[:, : spec.n_choices].astype(int) if spec.has_boxes else actions
        legal = np.take_along_axis(masks[slots[rows], agents[rows]], chosen[..., None], -1)
        batch.refuse(~legal, lambda *_: "the action is one that the row's action_mask bars", rows)

    def _refuse_slots(self, bad: np.ndarray, fault: str) -> None:
        if bad.any():
            raise self.table.error_at(int(bad[self.timeline.slots].argmax()), fault)

    def _finish(self) -> None:
        log, seen = self.log, self.log.observation
        last = np.flatnonzero(log.ended)
        goes_on = ~(log.ended | np.roll(log.ended, -1))
        self._refuse_slots(
            goes_on & self.stopped.all(1),
            "every agent is terminated or truncated, but the episode has later actions; give each "
            "episode an id of its own",
        )
        stops = (self.terminated >= seen.alive).all(1) & self.terminated.any(1)
        log.terminal[last] = stops[last] | stops[last - 1]
        absent = last[~self.has_row[last].any(1)]
        for array in filter(lambda array: array is not None, seen):
            array[absent] = array[absent - 1]  # the best there is to bootstrap from
        seen.alive[absent] &= ~self.terminated[absent - 1]
        if seen.state is not None:
            unknown = np.isnan(seen.state[:, 0])
            self._refuse_slots(unknown & ~log.ended, "no row of this step gives the state")
            seen.state[unknown] = seen.state[np.flatnonzero(unknown) - 1]
        for key, total in log.info.items():
            total /= np.maximum(self.reports[key], 1)
            total[(self.reports[key] == 0) | log.ended] = np.nan


def _given(*blocks: np.ndarray) -> np.ndarray:
    """The rows that are not wholly empty."""
    return ~np.all([np.isnan(block).all(1) for block in blocks], axis=0)


def read_table(path: str | PathLike[str], team: TeamSpec) -> Log:
    return _Reader(path, team).read()
