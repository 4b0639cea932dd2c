"""The settings that every run has, group by group."""

from typing import Annotated, Any, Literal

from covey.config.fields import (
    MOST_STEPS,
    Condition,
    Fraction,
    Layers,
    Lower,
    Names,
    PathText,
    Positive,
    SettingGroup,
    Steps,
    TeamName,
    Width,
    setting,
    switch,
)
from covey.config.task_names import ENV_TIMEOUT
from covey.config.team_names import is_log
from covey.config.validation import Count, Number

OUTSIDE_TASK = Condition("an outside environment", lambda settings: not settings.built_in_task)
TEACHER = Condition("a script or a log in init_from", lambda settings: settings.imitates)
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
    init_from: TeamName | None = setting(
        None,
        "A run or policy file to start from, or a teacher to imitate: `module:function` or a log.",
        host=True,
    )


class ImitationSettings(SettingGroup):
    teacher_steps: Steps | None = setting(
        None,
        "Steps that a scripted teacher plays to be imitated. Unset, a tenth of the run, and at "
        "most 20,000.",
        needs=Condition("a script in init_from", lambda s: s.imitates and not is_log(s.init_from)),
        host=True,
    )
    imitation_updates: Count = setting(
        2000, "Updates in which the policy imitates.", needs=TEACHER, host=True, ge=1, le=10**8
    )
    critic_warmup_steps: Count | None = setting(
        None,
        "Steps in which the critic learns and the actor waits. Unset, a fortieth of the run, "
        "after any `start_training`.",
        needs=Condition("a teacher and a critic", lambda s: s.imitates and s.actor_waits),
        traced=True,
        ge=0,
        le=MOST_STEPS,
    )
    teacher_coef: Number = setting(
        0.3,
        "The first weight of the penalty for leaving the teacher.",
        needs=TEACHER,
        traced=True,
        ge=0,
    )
    teacher_decay_steps: Steps | None = setting(
        None, "Steps over which it fades. Unset, a quarter of the run.", needs=TEACHER, traced=True
    )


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
    limits: dict[str, Number] = setting(
        {},
        "The most that the mean of an `info` key may be at an episode's end, such as "
        "`limits.over_kwh=0.1`.",
        needs=Condition("a key", lambda s: bool(s.limits)),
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
    baseline: TeamName | None = setting(
        None, "A team to compare with: a run, `random` or `module:function`.", host=True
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
    overlap: bool = setting(
        False,
        "Play the next rollout of a Python environment while learning from the last. Unset, it is "
        "on for learners with replay.",
        needs=OUTSIDE_TASK,
    )
    step_cost: Number | None = setting(
        None,
        "Seconds that a step of the task takes, from which some defaults follow. Unset, it is "
        "measured, and 0 for a compiled task.",
        host=True,
        ge=0,
    )
