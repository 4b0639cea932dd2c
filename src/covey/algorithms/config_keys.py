"""Task options that are a whole XuanCe config, of which only a few keys describe the task."""

from collections.abc import Mapping
from typing import Any

from covey.algorithms.registry import setting_names

TASK_KEYS = ("env_name", "env_id", "env_seed", "continuous_action", "max_episode_steps")
OWN_KEYS = (
    *TASK_KEYS,
    *("agent", "learner", "policy", "representation", "representation_critic", "runner"),
    *("vectorize", "dl_toolbox", "device", "distributed_training", "master_port", "on_policy"),
    *("wandb_user_name", "render", "render_mode", "fps", "test_mode", "episode_length"),
    *("model_dir", "result_dir", "videos_dir", "rnn", "N_recurrent_layers", "fc_hidden_sizes"),
    *("dropout", "normalize", "initialize", "gain", "activation_action", "use_cnn", "filters"),
    *("kernels", "strides", "learning_rate_actor", "use_gae", "use_global_state", "global_state"),
    *("target_kl", "clip_type", "train_per_step", "obsnorm_range", "rewnorm_range", "sigma"),
)
"""The keys that XuanCe has and Covey does not."""
SCRIPT_FLAGS = ("method", "env", "config", "config_path", "test", "benchmark", "result_path")
"""What XuanCe's example scripts parse for their own use."""
OLD_ARGUMENTS = {
    "is_test": "leave it out, and call run(mode='test') to test",
    "method": "name the algorithm with algo",
}
"""The keywords of `get_runner` in XuanCe's earlier releases, and what to do instead."""


def is_whole_config(env_args: Mapping[str, Any]) -> bool:
    """Whether these options are the config that a user's class is built from."""
    return {"env_name", "env_id"} <= env_args.keys()


def task_keys(env_args: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options that define a task. Where they are a whole config, most belong to the learner."""
    if not is_whole_config(env_args):
        return env_args
    others = {*setting_names(), *OWN_KEYS, *SCRIPT_FLAGS}
    others -= {"env_id", "continuous_action", "max_episode_steps"}
    return {key: value for key, value in env_args.items() if key not in others}
