# Foerster et al. 2018: five critics under one recurrent actor.
algorithms: [iac, iac_q, central_v, central_qv, coma]
tasks:
  3m: {task: smax/3m}
  5m: {task: smax/5m}
seeds: 5
settings:
  env_args.limit_sight_to_range: true
  running_steps: 250_000
  use_rnn: true
  use_last_action: true
  representation_hidden_size: [32]
  recurrent_hidden_size: 32
  actor_hidden_size: []
  critic_hidden_size: [32]
  learning_rate_critic: 3e-3
  test_episode: 256
  eval_interval: 50_000
tune:
  trials: 3
  metric: win_rate
  ranges:
    learning_rate: {low: 2e-4, high: 3e-3, log: true}  # holds every arm's preset, its first trial
    ent_coef: {low: 0.01, high: 0.1, log: true}
