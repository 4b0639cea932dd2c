"""Write a log's arrays as a table."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from covey.core.batches import decode_actions, decode_masks, decode_parts
from covey.core.spaces import Box
from covey.core.spec import TeamSpec
from covey.core.text import spreadsheet_text
from covey.storage.files import replacing, writing
from covey.storage.logs.log import INFO, Columns, Log, action_parts, observation_parts

MOST_COLUMNS = 1024
"""In Parquet, a part with more numbers than this becomes one column of lists."""


def _types(spec: TeamSpec) -> dict[str, np.dtype]:
    """For each kind of column, a type that holds every agent's numbers exactly."""
    types: dict[str, np.dtype] = {"action_mask": np.dtype("i1"), "state": np.dtype("f4")}
    for agent in spec.agents:
        spaces = observation_parts(agent.observation_space) | action_parts(agent.action_space)
        for kind, space in spaces.items():
            own = np.result_type(space.dtype, "u1")
            if isinstance(space, Box) and "float" in space.dtype:
                own = np.dtype("f8" if space.origin else "f4")
            types[kind] = np.result_type(own, types.get(kind, own))
    return types


def _as_columns(kind: str, block: np.ndarray, dtype: np.dtype, as_lists: bool) -> dict[str, Any]:
    empty, width = np.isnan(block), block.shape[1]
    block = np.where(empty, 0, block).astype(dtype)
    if as_lists and width > MOST_COLUMNS:
        offsets = np.append(0, np.cumsum((~empty).sum(1))).astype(np.int32)
        return {kind: pa.ListArray.from_arrays(offsets, block[~empty])}
    names = [f"{kind}_{at}" for at in range(width)] if width != 1 else [kind]
    return {name: pa.array(block[:, at], mask=empty[:, at]) for at, name in enumerate(names)}


def _blocks(
    log: Log, spec: TeamSpec, columns: Columns, slots: np.ndarray, agents: np.ndarray, **rows: Any
) -> dict[str, np.ndarray]:
    """[row, number] for each kind of column, with NaN for empty cells."""
    seen: Any = log.observation  # which has each part that the columns do
    absent = {"action_mask": seen.action_mask is None, "state": seen.state is None}
    blocks = {
        kind: np.full((len(slots), width), np.nan)
        for kind, width in columns.widths.items()
        if width and not absent.get(kind)
    }

    def fill(kind: str, where: np.ndarray, values: np.ndarray) -> None:
        if values.size:
            blocks[kind][where, : values.shape[1]] = values

    for index, alike in columns.kinds.items():
        own = np.isin(agents, alike)
        observes, acts = own & rows["observes"], own & rows["acts"]
        at = slots[observes], agents[observes]
        image = None if seen.image is None else seen.image[at]
        kinds = observation_parts(spec.agents[index].observation_space)
        for kind, part in zip(
            kinds, decode_parts(spec, index, seen.vector[at], image), strict=True
        ):
            fill(kind, observes, part)
        played = decode_actions(spec, index, log.actions[slots[acts], agents[acts]])
        for kind, part in zip(action_parts(spec.agents[index].action_space), played, strict=True):
            fill(kind, acts, part)
        if "action_mask" in blocks:
            fill("action_mask", observes, decode_masks(spec, index, seen.action_mask[at]))
    if "state" in blocks:
        first_of_step = np.diff(slots, prepend=-1) > 0
        fill("state", first_of_step, seen.state[slots[first_of_step]])
    return blocks


def _tables(log: Log, spec: TeamSpec, is_csv: bool) -> Iterator[pa.Table]:
    seen, columns, types = log.observation, Columns.of(spec), _types(spec)
    names = pa.array(map(spreadsheet_text, spec.names) if is_csv else spec.names, pa.string())
    episodes = np.cumsum(log.ended) - log.ended
    starts = np.append(0, np.flatnonzero(log.ended) + 1)
    size = max(columns.rows_per_batch // spec.n_agents, 1)
    for first in range(0, len(log.ended), size):
        part = slice(first, first + size)
        played = ~log.ended[part, None]
        alive = np.ones(log.rewards[part].shape, bool) if seen.alive is None else seen.alive[part]
        observes = alive.copy()
        for array in (seen.vector, seen.image):
            if array is not None:
                observes |= played & array[part].any(tuple(range(2, array.ndim)))
        has_row = observes | (log.rewards[part] != 0)
        has_row[:, 0] |= played[:, 0] & ~has_row.any(1)  # no step may go missing
        slots, agents = np.nonzero(has_row)
        slots += first
        rows = {"observes": observes[has_row], "acts": (alive & played)[has_row]}
        is_last, after = log.ended[slots], np.minimum(slots + 1, len(log.ended) - 1)
        table = {
            "episode": episodes[slots],
            "step": slots - starts[episodes[slots]],
            "agent": names.take(agents),
        }
        numbers: dict[str, Any] = {}
        for kind, block in _blocks(log, spec, columns, slots, agents, **rows).items():
            own = _as_columns(kind, block, types[kind], not is_csv)
            (numbers if kind in ("action_mask", "state") else table).update(own)
        table["reward"] = pa.array(log.rewards[slots, agents], mask=is_last)
        table["terminated"] = pa.array(log.terminal[after], mask=is_last)
        table["truncated"] = pa.array(log.ended[after] & ~log.terminal[after], mask=is_last)
        info = {INFO + k: pa.array(x[slots], from_pandas=True) for k, x in log.info.items()}
        yield pa.table(table | numbers | info)


def write_table(path: Path, log: Log, team: TeamSpec) -> None:
    is_csv = path.suffix.lower() == ".csv"
    tables = _tables(log, team, is_csv)
    first = next(tables)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    writer = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    with replacing(path) as partial, writer(str(partial), first.schema) as file:
        file.write_table(first)
        for table in tables:
            file.write_table(table)
