"""A run's settings: the common groups, with those of its algorithm and of the user's own parts."""

from functools import cache
from typing import Any, ClassVar, Self

import pydantic

from covey.config.fields import Condition, Layers, SettingGroup, setting
from covey.config.groups import (
    CoordinationSettings,
    ImitationSettings,
    JobSettings,
    LoggingSettings,
    MachineSettings,
    NetworkSettings,
    OptimiserSettings,
    RewardSettings,
)
from covey.config.stored import to_stored
from covey.config.task_names import BUILT_IN_FAMILIES
from covey.config.team_names import names_teacher
from covey.core.errors import SettingsError
from covey.core.spec import TeamSpec
from covey.maths.schedules import lengthening, linear

ADAPTER_SETTINGS = ("log_info", "env_workers", "env_timeout")
DENSE_HEAD = Condition("head=dense", lambda settings: settings.head == "dense")


class Draft:
    """Settings whose defaults are being chosen. What is already set stays."""

    def __init__(self, kind: type[Settings], values: dict[str, Any]) -> None:
        self._fields, self.values = kind.model_fields, values

    def __getattr__(self, name: str) -> Any:
        return self.values.get(name, self._fields[name].default)

    def default(self, **values: Any) -> None:
        self.values = values | self.values


class Settings(
    MachineSettings,
    LoggingSettings,
    ImitationSettings,
    CoordinationSettings,
    OptimiserSettings,
    NetworkSettings,
    RewardSettings,
    JobSettings,
):
    """The settings of one run, as attributes. A step is one step of one environment."""

    kinds: ClassVar[tuple[str, ...]] = ()
    """The tables of a preset that apply, besides `all` and the algorithm's name."""
    groups: ClassVar[tuple[type[SettingGroup], ...]] = ()
    """What the class was composed of, if it was."""
    actor_waits: ClassVar[bool] = False
    """Whether there is a critic, which must catch up with a policy that has imitated."""

    # An algorithm's settings override the next seven.

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        """Choose the defaults that depend on the task. `team` is None until it is built."""
        draft.default(use_obsnorm=True, use_rewnorm="reward_scale" not in draft.values)

    def completed(self) -> dict[str, Any]:
        """Values that follow from others. Each is taken unless the user gave that setting."""
        steps, wait = self.running_steps, self.critic_warmup_steps
        return {
            "log_interval": self.log_interval or max(steps // 100, 1),
            "eval_interval": self.eval_interval or max(steps // 10, 1),
            "schedule_steps": self.schedule_steps or steps,
            "teacher_steps": self.teacher_steps or min(max(steps // 10, 1), 20_000),
            "critic_warmup_steps": steps // 40 if wait is None else wait,
            "teacher_decay_steps": self.teacher_decay_steps or max(steps // 4, 1),
            "use_rnn": self.use_rnn or self.memory != "gru",
            "image_layout": "flat" if self.encoder == "dense" else self.image_layout,
        }

    def scheduled(self, steps: Any) -> dict[str, Any]:
        """The settings that change in training, as they stand after `steps` steps."""
        return {"gamma": lengthening(self.start_gamma, self.gamma, steps, self.schedule_steps)}

    def conflicts(self, new_run: bool) -> dict[str, bool]:
        """Each reason for which the settings could not work, and whether it holds."""
        return {
            f"encoder=dense reads no images, so it cannot have image_layout={self.image_layout}": (
                self.encoder == "dense" and self.image_layout != "flat"
            )
        }

    def check_task(self, team: TeamSpec) -> None:
        """Refuse a task that these settings cannot learn."""
        if team.turn_based and self.coordination == "message":
            raise SettingsError(
                f"coordination=message is for agents that act at once, but those of {self.task} "
                "take turns; leave it out"
            )

    @property
    def head_sizes(self) -> tuple[int, ...]:
        """The widths of the policy's last dense layers."""
        raise NotImplementedError

    @property
    def batch(self) -> tuple[int, int]:
        """The slots in one update, and the number of equal parts that devices can share it in."""
        return self.parallels * self.horizon_size, 1

    def learning_rate_factor(self, steps: Any) -> Any:
        end = self.end_factor_lr_decay if self.use_linear_lr_decay else 1.0
        return linear(1.0, end, steps, self.running_steps)

    @property
    def imitates(self) -> bool:
        return names_teacher(self.init_from)

    @property
    def built_in_task(self) -> bool:
        return self.task.partition("/")[0] in BUILT_IN_FAMILIES

    def applies(self, name: str) -> bool:
        if name not in type(self).model_fields:
            return False
        needs = self.scope(name).needs
        return needs is None or needs.holds(self)

    def effective(self) -> dict[str, Any]:
        """The settings that apply to this run, as plain data."""
        values = self.model_dump(mode="json", exclude={"env_args"})
        values["env_args"] = to_stored(self.env_args, built_in=self.built_in_task)
        return {name: values[name] for name in type(self).model_fields if self.applies(name)}

    def given(self) -> dict[str, Any]:
        """The settings that the user chose. A stored run's are all fixed, and count as given."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def adapter(self) -> dict[str, Any]:
        """The settings that say how an outside environment is run."""
        values = {name: getattr(self, name) for name in ADAPTER_SETTINGS}
        return values | {"log_info": self.logged_info}

    @property
    def logged_info(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys((*self.log_info, *sorted(self.limits))))

    @property
    def info_keys(self) -> tuple[str, ...]:
        """The keys of `info` that training follows."""
        return tuple(dict.fromkeys(("won", *self.logged_info)))

    def replacing(self, values: dict[str, Any], given: set[str] | None = None) -> Self:
        """A copy with other `values`, which are not checked and do not count as given."""
        given = self.model_fields_set if given is None else given
        return self.model_construct(set(given), **(dict(self) | values))

    def __reduce__(self) -> tuple:
        return _unpickled, (self.groups or (type(self),), dict(self), self.model_fields_set)


class ActorSettings(Settings):
    """What a user's algorithm has besides its own settings."""

    actor_hidden_size: Layers = setting((64,), "The actor's last dense layers.", needs=DENSE_HEAD)

    @property
    def head_sizes(self) -> tuple[int, ...]:
        return self.actor_hidden_size


@cache
def compose(*groups: type[SettingGroup]) -> type[Settings]:
    """One class with the fields of all the `groups`, of which the last is a whole `Settings`."""
    bases = tuple(
        group
        for group in dict.fromkeys(groups)
        if not any(other is not group and issubclass(other, group) for other in groups)
    )
    kind: Any = bases[0]
    if len(bases) > 1:
        names = [name for group in bases for name in group.model_fields]
        for name in (name for name in names if names.count(name) > 1):
            owner = next(group for group in bases if name in group.model_fields)
            raise SettingsError(
                f"{owner.__qualname__} declares {name}, but this run already has such a setting; "
                "choose another name"
            )
        kind = pydantic.create_model("Settings", __base__=bases)
        kind.groups = bases
    return kind


def _unpickled(groups: tuple, values: dict[str, Any], given: set[str]) -> Settings:
    return compose(*groups).model_construct(given, **values)
