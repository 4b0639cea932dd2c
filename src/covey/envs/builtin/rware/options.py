"""The robot warehouse: its ids and options, which are those of the `rware` package."""

import itertools
import re
from collections.abc import Mapping
from enum import Enum
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from covey.config.validation import Count, Model, validate
from covey.core.errors import SettingsError, unknown

EXAMPLES = (
    "rware-tiny-2ag-v2",
    "rware-tiny-4ag-v2",
    "rware-tiny-4ag-easy-v2",
    "rware-tiny-4ag-hard-v2",
    "rware-small-4ag-v2",
    "rware-medium-6ag-v2",
    "rware-large-8ag-v2",
)
LONGEST_SIDE = 128
SHELF, CORRIDOR, GOAL = "x.g"

_ROWS_AND_COLUMNS = {"tiny": (1, 3), "small": (2, 3), "medium": (2, 5), "large": (3, 5)}
_REQUESTS_PER_AGENT = {"": 1, "-easy": 2, "-hard": 0.5}
_REWARD_TYPES = {"indiv": "individual", "global": "global", "twostage": "two_stage"}
_ONLY_IN_THE_ORIGINAL = ("image_observation_layers", "image_observation_directional", "render_mode")
_ID = re.compile(
    r"rware(?P<image>-img(?:dict)?(?:-Nd)?)?(?:-(?P<range>\d{1,9})s)?"
    r"-(?:(?P<size>tiny|small|medium|large)|(?P<rows>\d{1,9})x(?P<columns>\d{1,9}))"
    r"(?:-(?P<height>\d{1,9})h)?-(?P<agents>\d{1,9})ag"
    r"(?:(?P<difficulty>-easy|-hard)|-(?P<requests>\d{1,9})req-(?P<reward>indiv|global|twostage))?"
    r"-v2"
)


def _as_name(value: Any) -> Any:
    """Take rware's enumerations, or their names in any case."""
    name = value.name if isinstance(value, Enum) else value
    return name.lower() if isinstance(name, str) else name


StepLimit = Annotated[Count, Field(ge=1, le=1_000_000)]


class WarehouseOptions(Model):
    n_agents: Count = Field(ge=1, le=64)
    request_queue_size: Count = Field(ge=0, le=256)
    shelf_rows: Count = Field(ge=1, le=LONGEST_SIDE)
    shelf_columns: Count = Field(ge=1, le=LONGEST_SIDE)
    column_height: Count = Field(ge=1, le=LONGEST_SIDE)
    sensor_range: Count = Field(ge=0, le=10)
    reward_type: Annotated[Literal["individual", "global", "two_stage"], BeforeValidator(_as_name)]
    msg_bits: Count = Field(0, ge=0, le=16)
    max_steps: StepLimit | None = 500
    max_inactivity_steps: StepLimit | None = None
    layout: str | None = Field(None, min_length=1, max_length=100_000)
    normalised_coordinates: bool = False
    observation_type: Annotated[
        Literal["flattened", "dict", "image", "image_dict"], BeforeValidator(_as_name)
    ] = "flattened"

    def floor_plan(self) -> list[str]:
        """The warehouse from top to bottom, as lines of SHELF, CORRIDOR and GOAL."""
        if self.layout:
            return self.layout.strip().replace(" ", "").lower().split("\n")
        block = CORRIDOR + 2 * SHELF
        shelves = block * self.shelf_columns + CORRIDOR
        corridor = CORRIDOR * len(shelves)
        middle = len(shelves) // 2

        def with_middle(line: str, kind: str) -> str:
            return line[: middle - 1] + 2 * kind + line[middle + 1 :]

        # The lowest middle block is left out, so that robots can queue for the goals.
        rows = [shelves] * (self.shelf_rows - 1) + [with_middle(shelves, CORRIDOR)]
        lines = [line for row in rows for line in [corridor] + [row] * self.column_height]
        return [*lines, corridor, with_middle(corridor, GOAL)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.shelf_columns % 2 == 0:
            raise ValueError(f"shelf_columns must be odd, not {self.shelf_columns}")
        if not self.max_steps and not self.max_inactivity_steps:
            raise ValueError("set max_steps or max_inactivity_steps, or no episode would end")
        plan = self.floor_plan()
        height, width, cells = len(plan), len(plan[0]), "".join(plan)
        if not (min(height, width) >= 2 and max(height, width) <= LONGEST_SIDE):
            raise ValueError(
                f"the warehouse is {height}x{width} cells; a side must be 2 to {LONGEST_SIDE}"
            )
        if any(len(line) != width for line in plan):
            raise ValueError("the layout's lines must all have the same length")
        if GOAL not in cells or set(cells) - {SHELF, CORRIDOR, GOAL}:
            raise ValueError(
                "a layout holds only x (shelf), . (corridor) and at least one g (goal)"
            )
        if self.n_agents > len(cells):
            raise ValueError(f"{self.n_agents} robots do not fit in {len(cells)} cells")
        if self.request_queue_size >= cells.count(SHELF):
            raise ValueError(
                f"request_queue_size is {self.request_queue_size}, but must be below the number of "
                f"shelves, {cells.count(SHELF)}, so that one is always left to request"
            )
        return self


def options(task_id: str, env_args: Mapping[str, Any]) -> WarehouseOptions:
    parts = _ID.fullmatch(task_id)
    if parts is None:
        raise unknown("warehouse task", task_id, _ids_like(task_id))
    agents = int(parts["agents"])
    rows, columns = _ROWS_AND_COLUMNS.get(parts["size"]) or (parts["rows"], parts["columns"])
    requests = parts["requests"] or agents * _REQUESTS_PER_AGENT[parts["difficulty"] or ""]
    from_id = {
        "n_agents": agents,
        "request_queue_size": int(requests),
        "shelf_rows": int(rows),
        "shelf_columns": int(columns),
        "column_height": int(parts["height"] or 8),
        "sensor_range": int(parts["range"] or 1),
        "reward_type": _REWARD_TYPES[parts["reward"] or "indiv"],
    }
    if parts["image"]:
        raise _lacking("image observations", task_id)
    for name in env_args:
        if name in _ONLY_IN_THE_ORIGINAL:
            raise _lacking(name, task_id)
        if name in ("shelf_rows", "shelf_columns", "column_height") and env_args.get("layout"):
            raise SettingsError(f"{name} has no effect when a layout is given; leave one out")
    checked = validate(WarehouseOptions, {**from_id, **env_args}, "task option")
    if checked.observation_type != "flattened":
        raise _lacking(f"observation_type={checked.observation_type}", task_id)
    return checked


def _lacking(feature: str, task_id: str) -> SettingsError:
    advice = ", once rware's image_registration() or full_registration() has been called"
    return SettingsError(
        f"the compiled task has no {feature}; gymnasium/rware:{task_id} runs the original"
        + (advice if "-img" in task_id else "")
    )


def _ids_like(task_id: str) -> list[str]:
    """Valid ids that keep the agent count of a misspelt one."""
    found = re.search(r"(\d{1,9})-?a", task_id) or re.search(r"-(\d{1,9})", task_id)
    variants = itertools.product(_ROWS_AND_COLUMNS, _REQUESTS_PER_AGENT)
    return [f"rware-{size}-{found[1] if found else 4}ag{level}-v2" for size, level in variants]
