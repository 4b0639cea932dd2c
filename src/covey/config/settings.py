"""Every setting, with its default, its range, its meaning and where it applies."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from covey.algorithms.registry import Algorithm, find_algorithm
from covey.config.stored import to_stored
from covey.config.task_names import BUILT_IN_FAMILIES, ENV_TIMEOUT
from covey.config.validation import Count, Model, Number

MOST_STEPS = 2_000_000_000  # step counters are int32
ADAPTER_SETTINGS = ("log_info", "env_workers", "env_timeout")


@dataclass(frozen=True)
class Scope:
    """Where a setting applies. Outside `algorithms` it is an error; outside `when`, a notice."""

    algorithms: Callable[[Algorithm], bool] = lambda _: True
    when: Callable[[Settings], bool] = lambda _: True
    needs: str = ""
    role: Literal["shape", "number", "host"] = "shape"
    """`shape` changes the compiled program, `number` is an argument to it, `host` is neither."""


def _setting(default: Any, description: str, *scopes: dict[str, Any], **limits: Any) -> Any:
    field: Any = Field(default, description=description, **limits)
    field.metadata.append(Scope(**{key: value for part in scopes for key, value in part.items()}))
    return field


def _only(test: Callable[[Algorithm], bool]) -> dict[str, Any]:
    return {"algorithms": test}


def _needs(needs: str, test: Callable[[Settings], bool]) -> dict[str, Any]:
    return {"when": test, "needs": needs}


def _on(switch: str) -> dict[str, Any]:
    return _needs(f"{switch}=true", lambda settings: getattr(settings, switch))


NUMBER, HOST = {"role": "number"}, {"role": "host"}
ACTOR_CRITIC = _only(lambda a: a.actor_critic)
Q_LEARNING = _only(lambda a: not a.actor_critic)
ACTION_VALUES = _only(lambda a: a.values_actions)
MIXING_NETWORK = _only(lambda a: a.part == "monotonic" or (a.like == "qmix"))
REPLAY = Q_LEARNING | _on("replay")
ON_POLICY = _needs("replay=false, in Q-learning", lambda s: not s.uses_replay)
PYTHON_TASK = HOST | _needs("an outside environment", lambda s: not s.built_in_task)


def _as_list(value: Any) -> Any:
    return (value,) if isinstance(value, int | str) else value


def _as_names(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Lower = BeforeValidator(_lower)
PathText = Annotated[str, BeforeValidator(_as_text)]
Width = Annotated[Count, Field(ge=1, le=4096)]
Layers = Annotated[tuple[Width, ...], BeforeValidator(_as_list), Field(max_length=16)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Positive = Annotated[Number, Field(gt=0)]
Steps = Annotated[Count, Field(ge=1, le=MOST_STEPS)]
Activation = Literal["relu", "tanh", "leaky_relu", "elu", "sigmoid"]


class Settings(Model):
    """The settings of one run. A step is one step of one environment."""

    # The job
    algo: str = _setting(..., "The algorithm.")
    task: str = _setting(..., "The task, as `family/id`.", HOST)
    env_args: dict[str, Any] = _setting({}, "The task's options, such as `env_args.N=6`.", HOST)
    seed: Count = _setting(0, "Fixes every random draw of the run.", HOST, ge=0, lt=2**32)
    running_steps: Steps = _setting(
        1_000_000, "Steps to train for. The last rollout is played out in full.", NUMBER
    )
    parallels: Count = _setting(64, "Environments played side by side.", ge=1, le=2**20)
    horizon_size: Count = _setting(32, "Slots of each environment in a rollout.", ge=1, le=2**16)
    init_from: PathText | None = _setting(None, "A run or policy file to start from.", HOST)

    # Rewards
    gamma: Fraction = _setting(0.99, "The discount.", NUMBER)
    team_reward: Annotated[Literal["mean", "sum"], Lower] | None = _setting(
        None, "How the agents' rewards are joined: `mean` or `sum`. Unset, the task's convention."
    )
    individual_rewards: bool = _setting(False, "Train each agent on its own reward.")
    use_rewnorm: bool = _setting(
        False, "Divide rewards by their running size for learning, so that units do not matter."
    )
    reward_scale: Positive = _setting(
        1.0,
        "Multiplies rewards for learning. Reported returns are not scaled.",
        _needs("use_rewnorm=false", lambda s: not s.use_rewnorm),
        NUMBER,
    )

    # Networks
    representation_hidden_size: Layers = _setting((64,), "Each network's first dense layers.")
    use_rnn: bool = _setting(False, "Put a GRU after the first dense layers.")
    recurrent_hidden_size: Width = _setting(64, "The GRU's width.", _on("use_rnn"))
    actor_hidden_size: Layers = _setting((64,), "The actor's last dense layers.", ACTOR_CRITIC)
    critic_hidden_size: Layers = _setting((64,), "The critic's last dense layers.", ACTOR_CRITIC)
    q_hidden_size: Layers = _setting((64,), "The Q network's last dense layers.", Q_LEARNING)
    activation: Annotated[Activation, Lower] = _setting(
        "relu", "Follows each dense layer: `relu`, `tanh`, `leaky_relu`, `elu` or `sigmoid`."
    )
    use_layer_norm: bool = _setting(False, "Normalise each dense layer's outputs.")
    use_obsnorm: bool = _setting(False, "Standardise observations, images and the state.")
    image_layout: Annotated[Literal["channels_last", "channels_first", "flat"], Lower] | None = (
        _setting(
            None,
            "How to read a Box of two or three axes: `channels_last`, `channels_first`, or `flat` "
            "for no image. Unset, its shape decides.",
            PYTHON_TASK,
        )
    )
    image_size: Count | None = _setting(
        96,
        "Images with a longer side are scaled down; `null` keeps their size.",
        PYTHON_TASK,
        ge=8,
    )
    use_last_action: bool = _setting(False, "Give each agent its own previous action.")
    use_parameter_sharing: bool | Annotated[Literal["group"], Lower] = _setting(
        True, "One parameter set for all (`true`), each agent (`false`) or each `group`."
    )
    use_agent_id: bool = _setting(
        True,
        "Tell agents that share parameters which one they are.",
        _needs("parameter sharing", lambda s: bool(s.use_parameter_sharing)),
    )
    use_actions_mask: bool = _setting(True, "Obey the task's action masks.")

    # The optimiser
    optimizer: Annotated[Literal["adam", "rmsprop", "muon"], Lower] = _setting(
        "adam", "`adam`, `rmsprop` or `muon`."
    )
    learning_rate: Positive = _setting(1e-3, "The learning rate at the start.", NUMBER)
    learning_rate_critic: Positive | None = _setting(
        None,
        "The critic's own learning rate. Unset, it follows `learning_rate`.",
        ACTOR_CRITIC,
        NUMBER,
    )
    use_linear_lr_decay: bool = _setting(True, "Lower the learning rate over `running_steps`.")
    end_factor_lr_decay: Fraction = _setting(
        0.0, "The last learning rate as a share of the first.", _on("use_linear_lr_decay"), NUMBER
    )
    use_grad_clip: bool = _setting(True, "Clip each parameter set's gradient.")
    grad_clip_norm: Positive = _setting(1.0, "The largest norm.", _on("use_grad_clip"), NUMBER)
    weight_decay: Fraction = _setting(0.0, "L2 penalty added to the gradient.", NUMBER)
    n_epochs: Count = _setting(1, "Passes over each rollout.", ON_POLICY, ge=1, le=1000)
    n_minibatch: Count = _setting(
        1, "Updates in a pass, each on its own share of the environments.", ON_POLICY, ge=1
    )
    use_huber_loss: bool = _setting(False, "Learn values by Huber's loss, not the squared error.")
    huber_delta: Positive = _setting(10.0, "Where it turns linear.", _on("use_huber_loss"), NUMBER)

    # Actor-critic
    gae_lambda: Fraction = _setting(
        0.9,
        "Lambda of the advantages and of the critic's targets; 0 gives the TD error.",
        _only(lambda a: not a.values_actions),
        NUMBER,
    )
    ent_coef: Number = _setting(0.01, "Weight of the entropy bonus.", ACTOR_CRITIC, NUMBER, ge=0)
    vf_coef: Positive = _setting(
        0.5,
        "Weight of the critic's loss. The critic has its own optimiser, so this matters only "
        "against clipping and weight decay; `learning_rate_critic` sets its pace.",
        ACTOR_CRITIC,
        NUMBER,
    )
    use_advnorm: bool = _setting(True, "Standardise each rollout's advantages.", ACTOR_CRITIC)
    use_value_norm: bool = _setting(True, "Standardise the critic's targets.", ACTOR_CRITIC)
    use_value_clip: bool = _setting(False, "Clip the critic's change, as PPO can.", ACTOR_CRITIC)
    value_clip_range: Positive = _setting(
        0.2, "The largest change.", ACTOR_CRITIC, _on("use_value_clip"), NUMBER
    )
    clip_range: Positive = _setting(
        0.2, "How far PPO's ratio may move from 1.", _only(lambda a: a.clipped), NUMBER
    )
    use_importance_weights: bool = _setting(
        True,
        "Weight a rollout's later updates by the policy's change since, as PPO always does.",
        _only(lambda a: a.actor_critic and not a.clipped),
        _needs("n_epochs or n_minibatch above 1", lambda s: s.n_epochs * s.n_minibatch > 1),
    )
    critic_input: Annotated[Literal["history_and_state", "state"], Lower] = _setting(
        "history_and_state",
        "What a central critic reads: `history_and_state`, or `state`, which risks bias.",
        _only(lambda a: a.actor_critic and a.central),
    )

    # Action values: Q critics and Q-learning
    td_lambda: Fraction = _setting(
        0.0, "Lambda of the targets; 0 gives one-step targets.", ACTION_VALUES, NUMBER
    )
    sync_frequency: Steps = _setting(
        100, "Updates between copies to the target network; 1 means no lag.", ACTION_VALUES
    )
    start_greedy: Fraction = _setting(1.0, "Epsilon at the start.", ACTION_VALUES, NUMBER)
    end_greedy: Fraction = _setting(0.05, "Epsilon at the end.", ACTION_VALUES, NUMBER)
    decay_step_greedy: Steps | None = _setting(
        None, "Steps over which epsilon falls. Unset, a fifth of the run.", ACTION_VALUES, NUMBER
    )

    # Q-learning
    double_q: bool = _setting(True, "Let the online network choose the next action.", Q_LEARNING)
    replay: bool = _setting(True, "Learn from a buffer, not the latest rollout alone.", Q_LEARNING)
    buffer_size: Steps | None = _setting(
        None, "Slots kept, over all environments. Unset, 100,000, or what fits in 0.5 GB.", REPLAY
    )
    batch_size: Count = _setting(128, "Sequences in an update.", REPLAY, ge=1, le=2**20)
    sequence_length: Count | None = _setting(
        None,
        "Slots in a sequence. Unset, 1, or `horizon_size` with a GRU or `td_lambda`.",
        REPLAY,
        ge=1,
        le=2**16,
    )
    training_frequency: Steps = _setting(64, "Steps collected for each update.", REPLAY, NUMBER)
    start_training: Count = _setting(
        1000, "Steps before the first update.", REPLAY, NUMBER, ge=0, le=MOST_STEPS
    )
    importance_sampling: bool = _setting(
        False,
        "Weight old steps by how likely the teammates' actions are now. Mixers refuse it.",
        Q_LEARNING,
    )
    fingerprint: bool = _setting(False, "Add epsilon and the step count to inputs.", Q_LEARNING)
    fingerprint_steps: Steps | None = _setting(
        None,
        "Divides the step count. Unset, `running_steps` when the run is created.",
        Q_LEARNING,
        _on("fingerprint"),
        NUMBER,
    )
    hidden_dim_mixing_net: Width = _setting(32, "Width of QMIX's mixing layer.", MIXING_NETWORK)
    hidden_dim_hyper_net: Width = _setting(64, "Width of its hypernetworks.", MIXING_NETWORK)

    # Joint policies
    coordination: Annotated[Literal["none", "signal", "message"], Lower] = _setting(
        "none", "Private sampling, a shared random signal, or messages."
    )
    signal_size: Count = _setting(
        2,
        "How many values the signal takes.",
        _needs("coordination=signal", lambda s: s.coordination == "signal"),
        ge=2,
        le=1024,
    )
    message_bits: Count = _setting(
        2,
        "Bits that each agent sends each step.",
        _needs("coordination=message", lambda s: s.coordination == "message"),
        ge=1,
        le=64,
    )

    # Logging, evaluation and saving
    log_dir: PathText = _setting("runs", "Where new run folders go.", HOST)
    log_interval: Steps | None = _setting(
        None, "Steps between rows of metrics. Unset, a hundredth of the run.", HOST
    )
    log_info: Annotated[tuple[str, ...], BeforeValidator(_as_names)] = _setting(
        (), "Keys of the environment's `info` to log, as each episode last reported them."
    )
    eval_interval: Steps | None = _setting(
        None,
        "Steps between evaluations. Unset, a tenth of the run, or more where they would take "
        "over a fifth of a Python environment's steps.",
        HOST,
    )
    test_episode: Count = _setting(128, "Episodes in each evaluation.", HOST, ge=1, le=10**6)
    test_steps: Steps | None = _setting(
        None,
        "The most steps scored in an episode. Unset, all of them, or 1,000 in a task that "
        "never ends.",
        HOST,
    )
    checkpoint_seconds: Number = _setting(
        60.0, "Seconds between checkpoints. 0 saves as often as it can.", HOST, ge=0
    )
    keep_checkpoints: Count = _setting(2, "Checkpoints kept.", HOST, ge=1)
    logger: Annotated[Literal["tensorboard", "wandb"], Lower] = _setting(
        "tensorboard", "`wandb` logs to Weights & Biases as well.", HOST
    )
    project_name: str = _setting(
        "covey", "Its project.", HOST, _needs("logger=wandb", lambda s: s.logger == "wandb")
    )
    verbose: bool = _setting(True, "Show progress.", HOST)

    # The machine
    devices: Count | None = _setting(
        None, "The most GPUs or CPU cores to spread over. Unset, as many as pay.", HOST, ge=1
    )
    env_workers: Count | None = _setting(
        None, "Processes for Python environments; 0 uses none.", PYTHON_TASK, ge=0, le=4096
    )
    env_timeout: Positive = _setting(
        ENV_TIMEOUT, "Seconds before a Python environment counts as hung.", PYTHON_TASK
    )

    @property
    def algorithm(self) -> Algorithm:
        return find_algorithm(self.algo)

    @property
    def uses_replay(self) -> bool:
        return self.replay and not self.algorithm.actor_critic

    @property
    def fewest_rollouts_kept(self) -> int:
        """A replay buffer must hold a whole sequence, besides the rollout being overwritten."""
        return -(-(self.sequence_length or 1) // self.horizon_size) + 1

    @property
    def built_in_task(self) -> bool:
        return self.task.partition("/")[0] in BUILT_IN_FAMILIES

    def applies(self, name: str) -> bool:
        return scope(name).algorithms(self.algorithm) and scope(name).when(self)

    def effective(self) -> dict[str, Any]:
        """The settings that apply to this run, as plain data."""
        values = self.model_dump(mode="json", exclude={"env_args"})
        values["env_args"] = to_stored(self.env_args, built_in=self.built_in_task)
        return {name: values[name] for name in Settings.model_fields if self.applies(name)}

    def adapter(self) -> dict[str, Any]:
        """The settings that say how an outside environment is run."""
        return {name: getattr(self, name) for name in ADAPTER_SETTINGS}

    def with_role(self, role: str) -> dict[str, Any]:
        return {name: value for name, value in self if scope(name).role == role}


def scope(name: str) -> Scope:
    return next(item for item in Settings.model_fields[name].metadata if isinstance(item, Scope))
