# The search behind the combat preset of iac and central_v.
algorithms: [iac]
tasks: [smax/2s3z]
seeds: 5
settings:
  running_steps: 1_000_000
tune:
  trials: 20
  metric: win_rate
  score: curve
  ranges:
    learning_rate: {low: 4e-4, high: 3e-3, log: true}
    gamma: {low: 0.95, high: 0.995}
    gae_lambda: {low: 0.6, high: 0.97}
    ent_coef: {low: 0.005, high: 0.05, log: true}
