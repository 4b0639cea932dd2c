# Foerster et al. 2017: five kinds of replay for independent Q-learners.
algorithms:
  feed-forward: {algo: iql, use_rnn: false}
  recurrent: {algo: iql, use_rnn: true, recurrent_hidden_size: 32, q_hidden_size: []}
tasks:
  3m: {task: smax/3m}
  5m: {task: smax/5m}
variants:
  # As many updates as the others make: four for each rollout of 512 slots.
  no replay: {replay: false, n_minibatch: 4}
  replay:
  importance sampling: {importance_sampling: true}
  fingerprint: {fingerprint: true}
  both: {importance_sampling: true, fingerprint: true}
overrides:
  - where: {algorithm: feed-forward, variant: [replay, importance sampling, fingerprint, both]}
    settings: {batch_size: 128}
exclude:
  - {algorithm: recurrent, task: 5m}
seeds: 5
settings:
  env_args.limit_sight_to_range: true
  running_steps: 100_000
  decay_step_greedy: 60_000
  end_greedy: 0.02
  td_lambda: 0  # importance sampling needs it, so every arm gets it
  gamma: 0.9
  use_last_action: true
  test_episode: 256
tune:
  trials: 3
  metric: win_rate
  ranges:
    learning_rate: {low: 5e-4, high: 8e-3, log: true}
