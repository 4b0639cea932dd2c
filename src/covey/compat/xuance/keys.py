"""What the keys of XuanCe 1.4.4 mean, in Covey's settings."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from covey.algorithms.registry import Entry
from covey.algorithms.resolve import settings_class
from covey.config.fields import Steps
from covey.config.validation import Model, Number, validate
from covey.core.errors import SettingsError

BASICS = {
    "representation_hidden_size": [256],
    "actor_hidden_size": [256],
    "critic_hidden_size": [256],
    "activation": "leaky_relu",
    "seed": 1,
    "parallels": 8,
    "learning_rate": 4e-4,
    "eval_interval": 5000,
    "test_episode": 5,
    "use_actions_mask": False,
    "training_frequency": 1,
    "start_training": 1,
    "team_reward": "mean",
}
"""What XuanCe does where a config is silent."""

LAST_RATE_FACTOR = 0.5
LONGEST_REPLAY_ROLLOUT = 32
UNUSED_BY_COMA = {
    "ent_coef": 0.0,
    "vf_coef": 1.0,
    "weight_decay": 0.0,
    "use_advnorm": False,
    "use_value_norm": False,
    "use_value_clip": False,
    "use_huber_loss": False,
}
OWN_REWARDS = ("ippo", "mappo", "iql", "maddpg", "matd3", "isac", "masac")
"""XuanCe trains these on each agent's own reward, and the rest on the mean."""


class Inputs(Model):
    """The values that other settings are worked out from."""

    parallels: Steps
    buffer_size: Steps | None = None
    training_frequency: Steps | None = None
    decay_step_greedy: Steps | None = None
    n_epochs: Steps = 1
    use_rnn: bool = False
    use_gae: bool = True
    use_global_state: bool = False
    use_linear_lr_decay: bool | None = None
    N_recurrent_layers: Steps = 1
    rnn: str | None = None
    normalize: str | None = None
    representation: str | None = None
    sigma: Number | None = None
    start_noise: Number | None = None
    end_noise: Number | None = None


class Translation:
    """Covey's `settings` for a config, with the keys that were `used` and what to tell the user.

    `whole` is for a config that XuanCe itself could run, whose silences have a meaning too.
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        algorithm: Entry,
        whole: bool,
        parallels: int,
        episode_limit: Callable[[], int | None],
    ) -> None:
        self.config = config = {**BASICS, **config} if whole else config
        self.algorithm, self.episode_limit = algorithm, episode_limit
        read = {key: config[key] for key in Inputs.model_fields if key in config}
        self.inputs = validate(Inputs, {"parallels": parallels} | read, "setting")
        self.fields = fields = settings_class(algorithm, config).model_fields
        self.settings = {key: value for key, value in config.items() if key in fields}
        self.used = set(self.settings)
        self.remarks: list[str] = []
        self._networks()
        if "learning_rate_actor" in config and "actor_hidden_size" in fields:
            self._derive("learning_rate_actor", learning_rate=config["learning_rate_actor"])
            self.used.discard("learning_rate")
        if "batch_size" not in fields:
            self._rollouts()
            self._actor_critic(whole)
        else:
            self._replay()
            self._noise()
        if whole:
            self._silences()
        self.settings = {key: value for key, value in self.settings.items() if key in fields}

    def _derive(self, source: str, **settings: Any) -> None:
        self.used.add(source)
        self.settings |= settings

    def _networks(self) -> None:
        inputs, config = self.inputs, self.config
        if inputs.normalize not in (None, "LayerNorm"):
            raise SettingsError(f"normalize={inputs.normalize}: Covey has only LayerNorm")
        if "normalize" in config and "use_layer_norm" not in config:
            self._derive("normalize", use_layer_norm=inputs.normalize is not None)
        if inputs.use_rnn:
            if (inputs.rnn or "GRU").upper() != "GRU" or inputs.N_recurrent_layers != 1:
                raise SettingsError(
                    f"rnn={inputs.rnn} with N_recurrent_layers={inputs.N_recurrent_layers}: "
                    "Covey's recurrent networks have one GRU layer"
                )
            self.used |= {"rnn", "N_recurrent_layers"}
            if "fc_hidden_sizes" in config:
                self._derive(
                    "fc_hidden_sizes", representation_hidden_size=config["fc_hidden_sizes"]
                )
                self.used.discard("representation_hidden_size")
        elif inputs.representation == "Basic_Identical":
            self._derive("representation", representation_hidden_size=())
            self.used.discard("representation_hidden_size")

    def _episode_steps(self) -> int:
        if (limit := self.episode_limit()) is None:
            raise SettingsError(
                "with use_rnn, XuanCe's buffer_size counts episodes, but this task states no "
                "longest episode; set max_episode_steps in the environment"
            )
        return limit

    def _rollouts(self) -> None:
        size, parallels = self.inputs.buffer_size, self.inputs.parallels
        if size is None or "horizon_size" in self.config:
            return
        unit = "episodes" if self.inputs.use_rnn else "steps"
        if size % parallels:
            raise SettingsError(
                f"buffer_size={size} is the {unit} in one rollout of all the environments, so it "
                f"must be a multiple of parallels={parallels}"
            )
        slots = self._episode_steps() + 1 if self.inputs.use_rnn else 1
        self._derive("buffer_size", horizon_size=size // parallels * slots)
        self.remarks.append(
            f"buffer_size={size} is the {unit} in a rollout, so "
            f"horizon_size={self.settings['horizon_size']}"
        )

    def _actor_critic(self, whole: bool) -> None:
        config, algorithm = self.config, self.algorithm
        trace = "td_lambda" if "td_lambda" in self.fields else "gae_lambda"
        if not self.inputs.use_gae:
            self._derive("use_gae", **{trace: 1.0})
            self.used -= {"gae_lambda", "td_lambda"}
        elif "gae_lambda" in config and trace not in config:
            self._derive("gae_lambda", td_lambda=config["gae_lambda"])
        self.used.add("use_gae")
        if not whole:
            return
        if algorithm.name == "coma":
            self.settings |= UNUSED_BY_COMA
            self.used -= UNUSED_BY_COMA.keys()
        if algorithm.name == "mappo" and "critic_input" not in config:
            # XuanCe's critic reads the state, or the joined observations, and nothing else.
            if not self.inputs.use_rnn:  # a critic of the state alone has no memory here
                self.settings["critic_input"] = "state"
            if self.inputs.use_global_state:
                self.used.add("use_global_state")

    def _replay(self) -> None:
        inputs, algorithm = self.inputs, self.algorithm
        if inputs.decay_step_greedy and algorithm.name in ("vdn", "qmix"):
            steps = max(inputs.decay_step_greedy // inputs.parallels, 1)
            self.settings["decay_step_greedy"] = steps
            self.remarks.append(
                f"XuanCe's {algorithm.name.upper()} divides decay_step_greedy by parallels, so "
                f"epsilon falls over {steps:,} steps"
            )
        if inputs.use_rnn and inputs.buffer_size:
            # It plays one episode in each environment, then learns from whole episodes.
            horizon = self._episode_steps() + 1
            between = inputs.parallels * (horizon - 1)
            self.settings["buffer_size"] = inputs.buffer_size * horizon
            self.used.discard("training_frequency")
            self.remarks.append("with use_rnn, buffer_size and batch_size count episodes")
        elif inputs.training_frequency:
            # It updates when its step count, which grows by `parallels`, is a multiple.
            between = math.lcm(inputs.parallels, inputs.training_frequency)
            room = (inputs.buffer_size or between * 2) // (2 * inputs.parallels)
            horizon = max(min(between // inputs.parallels, room, LONGEST_REPLAY_ROLLOUT), 1)
        else:
            return
        every = max(round(between / inputs.n_epochs), 1)
        self.settings.pop("n_epochs", None)
        self._derive("n_epochs", training_frequency=every)
        self.settings.setdefault("horizon_size", horizon)
        rate = f"one update for every {every:,} steps"
        if inputs.n_epochs > between and "gradient_steps" in self.fields:
            steps = self.settings.setdefault("gradient_steps", round(inputs.n_epochs / between))
            rate = f"a rate of {steps} updates a step"
        self.remarks.append(f"there is {rate}, as in XuanCe")

    def _noise(self) -> None:
        sigma = self.inputs.sigma
        if sigma is None or "start_noise" not in self.fields:
            return
        if self.config.get("activation_action") == "sigmoid":  # from 0 to 1, and not from -1
            sigma *= 2
            self.used.add("activation_action")
        given = self.inputs.model_dump(include={"start_noise", "end_noise"}, exclude_none=True)
        self._derive("sigma", **{key: min(sigma * value, 1.0) for key, value in given.items()})

    def _silences(self) -> None:
        settings, algorithm, clipped = self.settings, self.algorithm, "clip_range" in self.fields
        settings.setdefault("individual_rewards", algorithm.name in OWN_REWARDS)
        settings.setdefault("actor_update_delay", 2 if algorithm.name == "matd3" else 1)
        settings.setdefault("end_factor_lr_decay", LAST_RATE_FACTOR)
        settings.setdefault("use_linear_lr_decay", not clipped)
        if self.inputs.use_linear_lr_decay is False and not clipped:
            self.remarks.append(
                "use_linear_lr_decay=false keeps the learning rate fixed, although XuanCe 1.4.4 "
                f"lowers {algorithm.name.upper()}'s anyway"
            )
