"""Configs with the keys and values that XuanCe 1.4.4 uses for spread and the warehouse."""

from covey.config.files import dump_yaml

SHARED = {
    **{"env_seed": 1, "seed": 1, "runner": "MARL", "representation": "Basic_MLP", "gamma": 0.99},
    **{"vectorize": "DummyVecMultiAgentEnv", "use_rnn": False, "activation": "relu"},
    **{"representation_hidden_size": [64], "use_parameter_sharing": True, "parallels": 16},
    **{"use_actions_mask": False, "running_steps": 10**7, "eval_interval": 10**5},
    **{"test_episode": 5, "log_dir": "logs/", "model_dir": "models/"},
}
SPREAD = {
    **{"env_name": "mpe", "env_id": "simple_spread_v3", "continuous_action": False, "rnn": "GRU"},
    **{"fc_hidden_sizes": [64], "recurrent_hidden_size": 64, "N_recurrent_layers": 1, "dropout": 0},
}
WAREHOUSE = {
    **{"env_name": "RoboticWarehouse", "env_id": "rware-tiny-2ag-v1", "rnn": None},
    **{"max_episode_steps": 100, "training_frequency": 1},
}
ON_POLICY = {
    **{"normalize": "LayerNorm", "initialize": "orthogonal", "gain": 0.01, "clip_type": 1},
    **{"actor_hidden_size": [64], "critic_hidden_size": [64], "n_minibatch": 1, "vf_coef": 0.1},
    **{"ent_coef": 0.01, "weight_decay": 0, "use_gae": True, "gae_lambda": 0.8, "n_epochs": 1},
    **{"use_linear_lr_decay": False, "end_factor_lr_decay": 0.5, "use_advnorm": False},
    **{"use_grad_clip": True, "grad_clip_norm": 10.0},
}
IAC = ON_POLICY | {
    **{"policy": "Categorical_MAAC_Policy", "buffer_size": 32, "learning_rate": 5e-4},
    **{"use_global_state": True, "use_value_clip": False, "value_clip_range": 0.2},
    **{"use_value_norm": False, "use_huber_loss": False, "huber_delta": 10.0},
    **{"activation_action": "sigmoid", "fc_hidden_sizes": [64, 64, 64]},
}
COMA = ON_POLICY | {
    **{"policy": "Categorical_COMA_Policy", "representation_critic": "Basic_MLP", "n_epochs": 10},
    **{"buffer_size": 3200, "learning_rate_actor": 7e-4, "learning_rate_critic": 7e-4},
    **{"start_greedy": 0.5, "end_greedy": 0.01, "decay_step_greedy": 2_500_000},
    **{"sync_frequency": 200, "use_advnorm": True},
}
PPO = IAC | {
    **{"policy": "Gaussian_MAAC_Policy", "continuous_action": True, "use_global_state": False},
    **{"buffer_size": 400, "target_kl": 0.25, "clip_range": 0.2, "use_value_norm": True},
}
Q = {
    **{"policy": "Mixing_Q_network", "q_hidden_size": [64], "buffer_size": 100_000},
    **{"batch_size": 256, "learning_rate": 1e-3, "double_q": True, "start_training": 1000},
    **{"start_greedy": 1.0, "end_greedy": 0.05, "decay_step_greedy": 2_500_000},
    **{"training_frequency": 25, "sync_frequency": 100},
    **{"use_grad_clip": False, "grad_clip_norm": 0.5},
}
QMIX = Q | {"hidden_dim_mixing_net": 128, "hidden_dim_hyper_net": 128}
BY_ALGO = {"iac": IAC, "coma": COMA, "ippo": PPO, "mappo": PPO, "iql": Q, "vdn": Q, "qmix": QMIX}
REPLAYED = {
    **{"continuous_action": True, "representation": "Basic_Identical", "tau": 0.001},
    **{"actor_hidden_size": [64, 64], "critic_hidden_size": [64, 64], "batch_size": 256},
    **{"activation_action": "sigmoid", "buffer_size": 100_000, "training_frequency": 25},
    **{"learning_rate_actor": 0.01, "learning_rate_critic": 0.001, "start_training": 1000},
}
DDPG = REPLAYED | {"start_noise": 1.0, "end_noise": 0.01, "sigma": 0.1}
SAC = REPLAYED | {"alpha": 0.01, "use_automatic_entropy_tuning": True}
BY_ALGO |= {"maddpg": DDPG, "matd3": DDPG | {"actor_update_delay": 2}, "isac": SAC, "masac": SAC}


def config(algo, warehouse=False, **changes):
    names = {"agent": algo.upper(), "learner": f"{algo.upper()}_Learner"}
    task = BY_ALGO[algo] | WAREHOUSE if warehouse else SPREAD | BY_ALGO[algo]
    return names | SHARED | task | changes


def written(folder, values):
    path = folder / "config.yaml"
    path.write_text(dump_yaml(values))
    return path
