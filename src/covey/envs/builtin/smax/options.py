"""SMAX's ids and options."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from covey.config.validation import Count, Model, Number, validate
from covey.core.errors import SettingsError, unknown

EXAMPLES = (
    "3m",
    "8m",
    "2s3z",
    "3s5z",
    "3s_vs_5z",
    "5m_vs_6m",
    "10m_vs_11m",
    "3s5z_vs_3s6z",
    "6h_vs_8z",
    "27m_vs_30m",
)
MOST_UNITS_A_SIDE = 64

# Map names write a zealot as z, so the zergling is zg, as in StarCraft's map 2c_vs_64zg.
UNIT_LETTERS = {
    "m": "marine",
    "M": "marauder",
    "s": "stalker",
    "z": "zealot",
    "zg": "zergling",
    "h": "hydralisk",
}
_SQUAD = rf"([1-9][0-9]{{0,8}})({'|'.join(sorted(UNIT_LETTERS, key=len, reverse=True))})"
_SIDE = rf"(?:{_SQUAD})+"

_ONLY_IN_THE_ORIGINAL = (
    "action_type",
    "map_height",
    "map_width",
    "observation_type",
    "smacv2_position_generation",
    "smacv2_unit_type_generation",
    "time_per_step",
    "unit_type_attack_ranges",
    "unit_type_attacks",
    "unit_type_health",
    "unit_type_names",
    "unit_type_radiuses",
    "unit_type_shorthands",
    "unit_type_sight_ranges",
    "unit_type_velocities",
    "unit_type_weapon_cooldowns",
    "use_self_play_reward",
    "world_steps_per_env_step",
)
_SET_BY_THE_ID = ("map_name", "num_allies", "num_enemies", "scenario")
_SMACV2_MAPS = ("smacv2_5_units", "smacv2_10_units", "smacv2_20_units")
_USE_THE_ORIGINAL = "to run the original, use the task jaxmarl/HeuristicEnemySMAX"


class Rules(Model):
    """The options that a user can set."""

    see_enemy_actions: bool = True
    walls_cause_death: bool = True
    attack_mode: Literal["closest", "random"] = "closest"
    enemy_shoots: bool = True
    won_battle_bonus: Number = 1.0
    max_steps: Annotated[Count, Field(ge=1, le=1_000_000)] = 100
    limit_sight_to_range: bool = False


class Options(Rules):
    """The rules, and each unit's type."""

    allies: tuple[str, ...]
    enemies: tuple[str, ...]


def options(task_id: str, env_args: Mapping[str, Any]) -> Options:
    if task_id in _SMACV2_MAPS:
        raise SettingsError(
            f"smax has no map {task_id}; {_USE_THE_ORIGINAL} with env_args.map_name={task_id}"
        )
    if not re.fullmatch(rf"{_SIDE}(_vs_{_SIDE})?", task_id):
        letters = ", ".join(f"{letter} ({unit})" for letter, unit in UNIT_LETTERS.items())
        raise SettingsError(
            f"{unknown('smax task', task_id, EXAMPLES)} "
            f"Any line-up such as 5m or 2s_vs_3m1z works too, with the units {letters}"
        )
    for key in env_args:
        if key in _SET_BY_THE_ID:
            raise SettingsError(
                f"smax has no option {key}: the id gives the line-up, as in smax/5m_vs_6m; "
                f"{_USE_THE_ORIGINAL} with env_args.map_name"
            )
        if key in _ONLY_IN_THE_ORIGINAL:
            raise SettingsError(
                f"smax has no option {key}; {_USE_THE_ORIGINAL} with env_args.map_name"
            )
    rules = validate(Rules, env_args, "task option")
    sides = task_id.split("_vs_")
    return Options(**dict(rules), allies=_line_up(sides[0]), enemies=_line_up(sides[-1]))


def _line_up(side: str) -> tuple[str, ...]:
    squads = [(int(count), UNIT_LETTERS[letter]) for count, letter in re.findall(_SQUAD, side)]
    size = sum(count for count, _ in squads)
    if size > MOST_UNITS_A_SIDE:
        raise SettingsError(
            f"a side in smax has at most {MOST_UNITS_A_SIDE} units, but {side:.60} has {size}"
        )
    return tuple(unit for count, unit in squads for _ in range(count))
