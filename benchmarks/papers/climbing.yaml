# Does a central critic find the best joint action, which earns 275, past the penalties beside it?
algorithms: [iac, central_v, coma]
tasks: [games/climbing]
seeds: 10
settings:
  running_steps: 100_000
tune:
  trials: 6
  ranges:
    learning_rate: {low: 5e-4, high: 1e-2, log: true}
    ent_coef: {low: 0.01, high: 0.5, log: true}
