"""Check values against a typed model, and say in one line what is wrong."""

from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from covey.core.errors import SettingsError, unknown


def _refuse_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("input should be a number")
    return value


def _read_count(value: Any) -> Any:
    """People write counts as 1e7, which only reads as a float."""
    try:
        return float(value) if isinstance(value, str) else _refuse_flag(value)
    except ValueError:
        raise ValueError("input should be a whole number") from None


Count = Annotated[int, pydantic.BeforeValidator(_read_count)]
Number = Annotated[float, pydantic.BeforeValidator(_refuse_flag)]


class Model(pydantic.BaseModel):
    """Immutable, hashable values with no unknown keys."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )


def validate[M: Model](model: type[M], values: Mapping[str, Any], kind: str) -> M:
    """Build `model`, or raise a SettingsError. `kind` names its fields, such as "task option"."""
    for key in values:
        if key not in model.model_fields:
            raise unknown(kind, key, model.model_fields)
    try:
        return model.model_validate(dict(values))
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise SettingsError(reason) from None
        key = str(problem["loc"][0])
        if problem["type"] == "missing":
            raise SettingsError(f"the {kind} {key} is required") from None
        given = f"{values.get(key)!r:.80}"
        raise SettingsError(f"{kind} {key}={given}: {reason[0].lower()}{reason[1:]}") from None
