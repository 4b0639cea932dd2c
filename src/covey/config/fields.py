"""How a setting is declared: its type, default, meaning, and where it has an effect."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field

from covey.config.plugins import name_of_team
from covey.config.validation import Count, Model, Number

MOST_STEPS = 2_000_000_000  # step counters are int32


class Condition(NamedTuple):
    text: str
    holds: Callable[[Any], bool]


def switch(name: str) -> Condition:
    return Condition(f"{name}=true", lambda settings: getattr(settings, name))


@dataclass(frozen=True)
class Scope:
    needs: Condition | None = None
    traced: bool = False
    host: bool = False


def setting(
    default: Any,
    description: str,
    *,
    traced: bool = False,
    needs: Condition | None = None,
    host: bool = False,
    **limits: Any,
) -> Any:
    """Declare a field of a `SettingGroup`.

    Args:
        default: The value where none is given.
        description: What `covey list settings` says about it.
        traced: Pass the number to the compiled program as a JAX scalar, so that another value
            needs no new compilation. Python code cannot branch on such a setting.
        needs: A condition without which the setting has no effect, and gets a notice.
        host: The compiled program never reads it.
        limits: Bounds, as pydantic names them: `ge`, `gt`, `le` and `lt`.
    """
    field: Any = Field(default, description=description, **limits)
    field.metadata.append(Scope(needs, traced, host))
    return field


class SettingGroup(Model):
    """Typed settings that belong together. They join the run's one flat vocabulary."""

    @classmethod
    def scope(cls, name: str) -> Scope:
        marks = cls.model_fields[name].metadata
        return next((mark for mark in marks if isinstance(mark, Scope)), Scope())


def _as_list(value: Any) -> Any:
    return (value,) if isinstance(value, int | str) else value


def _as_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Lower = BeforeValidator(_lower)
PathText = Annotated[str, BeforeValidator(_as_text)]
TeamName = Annotated[str, BeforeValidator(name_of_team)]
Width = Annotated[Count, Field(ge=1, le=4096)]
Layers = Annotated[tuple[Width, ...], BeforeValidator(_as_list), Field(max_length=16)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Steps = Annotated[Count, Field(ge=1, le=MOST_STEPS)]
