# Three algorithms on two team sizes. Run it with: covey study examples/study_spread.yaml
algorithms: [iac, central_v, ippo]
tasks:
  spread 3: {task: mpe/simple_spread_v3, env_args.N: 3}
  spread 4: {task: mpe/simple_spread_v3, env_args.N: 4}
seeds: 5
settings:
  running_steps: 1_000_000
