"""The settings that every run has. Each algorithm, and each part of a user's own, adds its own."""

from functools import cache
from typing import Annotated, Any, ClassVar, Literal, Self

import pydantic

from covey.config.fields import (
    Condition,
    Fraction,
    Layers,
    Lower,
    Names,
    PathText,
    Positive,
    SettingGroup,
    Steps,
    Width,
    setting,
    switch,
)
from covey.config.stored import to_stored
from covey.config.task_names import BUILT_IN_FAMILIES, ENV_TIMEOUT
from covey.config.validation import Count, Number
from covey.core.errors import SettingsError
from covey.core.spec import TeamSpec
from covey.maths.schedules import lengthening, linear

ADAPTER_SETTINGS = ("log_info", "env_workers", "env_timeout")
OUTSIDE_TASK = Condition("an outside environment", lambda settings: not settings.built_in_task)
DENSE_HEAD = Condition("head=dense", lambda settings: settings.head == "dense")
Activation = Literal["relu", "tanh", "leaky_relu", "elu", "sigmoid"]


class JobSettings(SettingGroup):
    algo: str = setting(..., "The algorithm.")
    task: str = setting(..., "The task, as `family/id`.", host=True)
    env_args: dict[str, Any] = setting({}, "The task's options, such as `env_args.N=6`.", host=True)
    seed: Count = setting(0, "Fixes every random draw of the run.", host=True, ge=0, lt=2**32)
    running_steps: Steps = setting(
        1_000_000, "Steps to train for. The last rollout is played out in full.", traced=True
    )
    parallels: Count = setting(64, "Environments played side by side.", ge=1, le=2**20)
    horizon_size: Count = setting(32, "Slots of each environment in a rollout.", ge=1, le=2**16)
    init_from: PathText | None = setting(None, "A run or policy file to start from.", host=True)


class RewardSettings(SettingGroup):
    gamma: Fraction = setting(0.99, "The discount.", traced=True)
    start_gamma: Fraction | None = setting(
        None, "The discount at the start, from which it grows to `gamma`.", traced=True
    )
    schedule_steps: Steps | None = setting(
        None,
        "Steps over which each `start_` value of the discount, lambda and the entropy bonus "
        "moves to its last. Unset, `running_steps` when the run is created.",
        traced=True,
    )
    team_reward: Annotated[Literal["mean", "sum"], Lower] | None = setting(
        None, "How the agents' rewards are joined: `mean` or `sum`. Unset, the task's convention."
    )
    individual_rewards: bool = setting(False, "Train each agent on its own reward.")
    use_rewnorm: bool = setting(
        False, "Divide rewards by their running size for learning, so that units do not matter."
    )
    reward_scale: Positive = setting(
        1.0,
        "Multiplies rewards for learning. Reported returns are not scaled.",
        needs=Condition("use_rewnorm=false", lambda s: not s.use_rewnorm),
        traced=True,
    )
    intrinsic_reward: str | None = setting(
        None, "Your own `covey.IntrinsicReward`, as `module:name`. Only learning sees it."
    )


class NetworkSettings(SettingGroup):
    encoder: str | None = setting(
        None,
        "What reads the observation: `dense`, `conv`, or your own `covey.Encoder` as "
        "`module:name`. Unset, the observation space decides.",
    )
    representation_hidden_size: Layers = setting((64,), "Each network's first dense layers.")
    use_rnn: bool = setting(False, "Put a memory after the first dense layers.")
    memory: str = setting(
        "gru", "`gru`, or your own `covey.Memory` as `module:name`.", needs=switch("use_rnn")
    )
    recurrent_hidden_size: Width = setting(64, "The memory's width.", needs=switch("use_rnn"))
    head: str = setting(
        "dense", "The policy's last layers: `dense`, or your own `covey.Head` as `module:name`."
    )
    activation: Annotated[Activation, Lower] = setting(
        "relu", "Follows each dense layer: `relu`, `tanh`, `leaky_relu`, `elu` or `sigmoid`."
    )
    use_layer_norm: bool = setting(False, "Normalise each dense layer's outputs.")
    use_obsnorm: bool = setting(False, "Standardise observations, images and the state.")
    image_layout: Annotated[Literal["channels_last", "channels_first", "flat"], Lower] | None = (
        setting(
            None,
            "How to read a Box of two or three axes: `channels_last`, `channels_first`, or `flat` "
            "for no image. Unset, its shape decides.",
            host=True,
            needs=OUTSIDE_TASK,
        )
    )
    image_size: Count | None = setting(
        96,
        "Images with a longer side are scaled down; `null` keeps their size.",
        host=True,
        needs=OUTSIDE_TASK,
        ge=8,
    )
    use_last_action: bool = setting(False, "Give each agent its own previous action.")
    use_parameter_sharing: bool | Annotated[Literal["group"], Lower] = setting(
        True, "One parameter set for all (`true`), each agent (`false`) or each `group`."
    )
    use_agent_id: bool = setting(
        True,
        "Tell agents that share parameters which one they are.",
        needs=Condition("parameter sharing", lambda s: bool(s.use_parameter_sharing)),
    )
    use_actions_mask: bool = setting(True, "Obey the task's action masks.")


class OptimiserSettings(SettingGroup):
    optimizer: Annotated[Literal["adam", "rmsprop", "muon"], Lower] = setting(
        "adam", "`adam`, `rmsprop` or `muon`."
    )
    learning_rate: Positive = setting(1e-3, "The learning rate at the start.", traced=True)
    use_linear_lr_decay: bool = setting(True, "Lower the learning rate over `running_steps`.")
    end_factor_lr_decay: Fraction = setting(
        0.0,
        "The last learning rate as a share of the first.",
        needs=switch("use_linear_lr_decay"),
        traced=True,
    )
    use_grad_clip: bool = setting(True, "Clip each parameter set's gradient.")
    grad_clip_norm: Positive = setting(
        1.0, "The largest norm.", needs=switch("use_grad_clip"), traced=True
    )
    weight_decay: Fraction = setting(0.0, "L2 penalty added to the gradient.", traced=True)
    extra_loss: str | None = setting(
        None, "Your own `covey.Loss`, as `module:name`, to add to the policy's loss."
    )


class CoordinationSettings(SettingGroup):
    coordination: Annotated[Literal["none", "signal", "message"], Lower] = setting(
        "none", "Private sampling, a shared random signal, or messages."
    )
    signal_size: Count = setting(
        2,
        "How many values the signal takes.",
        needs=Condition("coordination=signal", lambda s: s.coordination == "signal"),
        ge=2,
        le=1024,
    )
    message_bits: Count = setting(
        2,
        "Bits that each agent sends each step.",
        needs=Condition("coordination=message", lambda s: s.coordination == "message"),
        ge=1,
        le=64,
    )


class LoggingSettings(SettingGroup):
    log_dir: PathText = setting("runs", "Where new run folders go.", host=True)
    log_interval: Steps | None = setting(
        None, "Steps between rows of metrics. Unset, a hundredth of the run.", host=True
    )
    log_info: Names = setting(
        (), "Keys of the environment's `info` to log, as each episode last reported them."
    )
    eval_interval: Steps | None = setting(
        None,
        "Steps between evaluations. Unset, a tenth of the run, or more where they would take "
        "over a fifth of a Python environment's steps.",
        host=True,
    )
    test_episode: Count = setting(128, "Episodes in each evaluation.", host=True, ge=1, le=10**6)
    test_steps: Steps | None = setting(
        None,
        "The most steps scored in an episode. Unset, all of them, or 1,000 in a task that "
        "never ends.",
        host=True,
    )
    checkpoint_seconds: Number = setting(
        60.0, "Seconds between checkpoints. 0 saves as often as it can.", host=True, ge=0
    )
    keep_checkpoints: Count = setting(2, "Checkpoints kept.", host=True, ge=1)
    logger: Annotated[Literal["tensorboard", "wandb"], Lower] = setting(
        "tensorboard", "`wandb` logs to Weights & Biases as well.", host=True
    )
    project_name: str = setting(
        "covey",
        "Its project.",
        host=True,
        needs=Condition("logger=wandb", lambda s: s.logger == "wandb"),
    )
    verbose: bool = setting(True, "Show progress.", host=True)


class MachineSettings(SettingGroup):
    devices: Count | None = setting(
        None, "The most GPUs or CPU cores to spread over. Unset, as many as pay.", host=True, ge=1
    )
    env_workers: Count | None = setting(
        None,
        "Processes for Python environments; 0 uses none.",
        host=True,
        needs=OUTSIDE_TASK,
        ge=0,
        le=4096,
    )
    env_timeout: Positive = setting(
        ENV_TIMEOUT,
        "Seconds before a Python environment counts as hung.",
        host=True,
        needs=OUTSIDE_TASK,
    )
    step_cost: Number | None = setting(
        None,
        "Seconds that a step of the task takes, from which some defaults follow. Unset, it is "
        "measured, and 0 for a compiled task.",
        host=True,
        ge=0,
    )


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

    # An algorithm's settings override the next seven.

    @classmethod
    def choose_defaults(cls, draft: Draft, team: TeamSpec | None) -> None:
        """Choose the defaults that depend on the task. `team` is None until it is built."""

    def completed(self) -> dict[str, Any]:
        """Values that follow from others. Each is taken unless the user gave that setting."""
        steps = self.running_steps
        return {
            "log_interval": self.log_interval or max(steps // 100, 1),
            "eval_interval": self.eval_interval or max(steps // 10, 1),
            "schedule_steps": self.schedule_steps or steps,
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
        return {name: getattr(self, name) for name in ADAPTER_SETTINGS}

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
