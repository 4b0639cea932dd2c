"""Level-based foraging: its ids and options, which are those of the `lbforaging` package."""

import itertools
import re
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from covey.config.validation import Count, Model, Number, validate
from covey.core.errors import SettingsError, unknown

EXAMPLES = (
    "Foraging-8x8-2p-2f-v3",
    "Foraging-8x8-2p-2f-coop-v3",
    "Foraging-2s-8x8-2p-2f-coop-v3",
    "Foraging-10x10-3p-3f-v3",
    "Foraging-2s-10x10-3p-3f-v3",
    "Foraging-15x15-3p-4f-v3",
    "Foraging-15x15-4p-3f-v3",
    "Foraging-15x15-4p-5f-v3",
)

_ID = re.compile(
    r"Foraging(?P<grid>-grid)?(?:-(?P<sight>\d{1,9})s)?-(?P<rows>\d{1,9})x(?P<columns>\d{1,9})"
    r"-(?P<players>\d{1,9})p-(?P<food>\d{1,9})f(?P<coop>-coop)?(?P<ind>-ind)?(?P<pen>-pen)?-v3"
)


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


Side = Annotated[Count, Field(ge=3, le=64)]
Levels = Annotated[tuple[Annotated[Count, Field(ge=1, le=1000)], ...], BeforeValidator(_as_list)]
"""One level for all, or one for each player or food."""


class ForagingOptions(Model):
    players: Count = Field(ge=1, le=32)
    field_size: tuple[Side, Side]
    max_num_food: Count = Field(ge=1, le=32)
    sight: Count = Field(ge=0, le=64)
    min_player_level: Levels = (1,)
    max_player_level: Levels = (2,)
    min_food_level: Levels = (1,)
    max_food_level: Levels | None = None
    max_episode_steps: Count = Field(50, ge=1, le=1_000_000)
    force_coop: bool = False
    normalize_reward: bool = True
    observe_agent_levels: bool = True
    penalty: Number = Field(0.0, ge=-1e6, le=1e6)
    grid_observation: bool = False

    def levels(self, name: str) -> tuple[int, ...]:
        """The option `name`, with one entry for each player or food."""
        count = self.players if "player" in name else self.max_num_food
        given: tuple[int, ...] = getattr(self, name)
        if len(given) not in (1, count):
            raise ValueError(f"{name} must be one number or a list of {count}, not of {len(given)}")
        return given * (count // len(given))

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows, columns = self.field_size
        if self.players > rows * columns:
            raise ValueError(f"{self.players} players do not fit on a {rows}x{columns} field")
        for kind in ("player", "food") if self.max_food_level is not None else ("player",):
            low, high = f"min_{kind}_level", f"max_{kind}_level"
            if any(a > b for a, b in zip(self.levels(low), self.levels(high), strict=True)):
                raise ValueError(f"{low} must not be above {high}")
        weakest_team = sum(sorted(self.levels("min_player_level"))[:3])
        too_heavy = max(self.levels("min_food_level")) > weakest_team
        if too_heavy and not self.max_food_level and not self.force_coop:
            raise ValueError(
                f"min_food_level must be at most {weakest_team}, the least that the three weakest "
                "players' levels can add up to, unless max_food_level is set"
            )
        return self


def options(task_id: str, env_args: Mapping[str, Any]) -> ForagingOptions:
    parts = _ID.fullmatch(task_id)
    if parts is None:
        raise unknown("foraging task", task_id, _ids_like(task_id))
    size = int(parts["rows"]), int(parts["columns"])
    from_id = {
        "players": int(parts["players"]),
        "field_size": size,
        "max_num_food": int(parts["food"]),
        "sight": int(parts["sight"] or max(size)),
        "force_coop": bool(parts["coop"]),
        "max_food_level": 1 if parts["ind"] else None,
        "penalty": 0.1 if parts["pen"] else 0.0,
        "grid_observation": bool(parts["grid"]),
    }
    original = f"gymnasium/lbforaging:{task_id}"
    if "render_mode" in env_args:
        raise SettingsError(
            f"the compiled task has no render_mode: `covey watch` draws it, and {original} "
            "runs the original"
        )
    checked = validate(ForagingOptions, {**from_id, **env_args}, "task option")
    if checked.grid_observation:
        raise SettingsError(
            f"the compiled task has no grid_observation; {original} runs the original, "
            "though lbforaging 2.0.0 itself fails to build grid observations"
        )
    return checked


def _ids_like(task_id: str) -> list[str]:
    """Valid ids that keep the numbers of a misspelt one."""

    def number(pattern: str, default: str) -> str:
        found = re.search(pattern, task_id, re.IGNORECASE)
        return found[1] if found else default

    rows = number(r"(\d{1,9})x", "8")
    columns = number(r"x(\d{1,9})", rows)
    players, food, sight = (number(rf"(\d{{1,9}}){unit}", "2") for unit in "pfs")
    variants = itertools.product(("", f"-{sight}s"), ("", "-coop"), ("", "-ind"), ("", "-pen"))
    return [
        f"Foraging{view}-{rows}x{columns}-{players}p-{food}f{''.join(rules)}-v3"
        for view, *rules in variants
    ]
