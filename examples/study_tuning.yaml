# Tune two algorithms with the same budget, then compare them on five other seeds.
algorithms: [iac, coma]
tasks: [games/climbing]
seeds: 5
settings:
  running_steps: 50_000
tune:
  trials: 16
  score: curve
  ranges:
    learning_rate: {low: 1e-4, high: 3e-2, log: true}
    ent_coef: [0.0, 0.01, 0.1]
    td_lambda: {low: 0, high: 1}  # only coma has it
