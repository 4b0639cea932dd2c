# Does an independent critic fall behind a central one as the team grows?
algorithms: [iac, central_v, coma]
tasks:
  3 agents: {task: mpe/simple_spread_v3, env_args.N: 3}
  6 agents: {task: mpe/simple_spread_v3, env_args.N: 6}
  12 agents: {task: mpe/simple_spread_v3, env_args.N: 12}
seeds: 5
settings:
  running_steps: 250_000
  use_obsnorm: true
  parallels: 32
  representation_hidden_size: [32]
  actor_hidden_size: [32]
  critic_hidden_size: [32]
  test_episode: 256
  eval_interval: 50_000
tune:
  trials: 3
  ranges:
    learning_rate: {low: 5e-4, high: 6e-3, log: true}
