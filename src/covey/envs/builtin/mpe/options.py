"""The particle tasks' ids and options, named as in the `mpe2` package."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from covey.config.validation import Count, Model, Number, validate
from covey.core.errors import SettingsError, unknown

MOST_AGENTS = 100
MOST_CYCLES = 1_000_000


class ParticleOptions(Model):
    original: ClassVar[str]
    """The task's module in `mpe2`."""
    only_in_original: ClassVar[tuple[str, ...]] = (
        "benchmark_data",
        "dynamic_rescaling",
        "render_mode",
    )

    max_cycles: Count = Field(25, ge=1, le=MOST_CYCLES, description="Steps in an episode.")
    continuous_actions: bool = Field(False, description="Box actions instead of Discrete ones.")


class SpeakerListenerOptions(ParticleOptions):
    original = "simple_speaker_listener_v4"


class MixedRewardOptions(ParticleOptions):
    local_ratio: Number = Field(
        0.5, ge=0, le=1, description="The weight of an agent's own reward against the team's."
    )


class ReferenceOptions(MixedRewardOptions):
    original = "simple_reference_v3"


class SpreadOptions(MixedRewardOptions):
    original = "simple_spread_v4"
    only_in_original = (
        *ParticleOptions.only_in_original,
        "curriculum",
        "knn_mode",
        "num_agent_neighbors",
        "num_landmark_neighbors",
        "radius",
    )
    success_beats_time_limit: ClassVar[bool] = True

    N: Count = Field(3, ge=1, le=MOST_AGENTS, description="Agents, and as many landmarks.")
    terminate_on_success: bool = Field(False, description="End once every landmark is covered.")


class SpreadV3Options(SpreadOptions):
    success_beats_time_limit = False


_TASKS: dict[str, type[ParticleOptions]] = {
    "simple_spread_v3": SpreadV3Options,
    "simple_spread_v4": SpreadOptions,
    "simple_speaker_listener_v4": SpeakerListenerOptions,
    "simple_reference_v3": ReferenceOptions,
}
EXAMPLES = tuple(_TASKS)


def options(task_id: str, env_args: Mapping[str, Any]) -> ParticleOptions:
    if task_id not in _TASKS:
        raise SettingsError(
            f"{unknown('mpe task', task_id, _TASKS)} "
            "The other tasks of mpe2 run as pettingzoo/mpe2.<id>"
        )
    model = _TASKS[task_id]
    for name in env_args:
        if name in model.only_in_original:
            raise SettingsError(
                f"the compiled mpe/{task_id} has no option {name!r}; "
                f"the original has, and runs as the task pettingzoo/mpe2.{model.original}"
            )
    return validate(model, env_args, "task option")
