algorithms: [iac, iql]
tasks: [python/toy_envs:Walk]
seeds: 1
settings: {running_steps: 50000, env_workers: 0, log_interval: 25000, eval_interval: 25000}
