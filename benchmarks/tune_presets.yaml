# The search behind the Q learners' foraging preset and the V critics' combat preset.
algorithms: [vdn, iac]
tasks:
  lbf/Foraging-8x8-2p-2f-coop-v3: {running_steps: 1_500_000}
  smax/3m: {running_steps: 1_000_000}
exclude:
  - {algorithm: vdn, task: smax/3m}
  - {algorithm: iac, task: lbf/Foraging-8x8-2p-2f-coop-v3}
seeds: 5
tune:
  trials: 24
  ranges:
    learning_rate: {low: 3e-4, high: 5e-3, log: true}
    gamma: {low: 0.85, high: 0.99}
    gae_lambda: {low: 0.3, high: 0.95}
    ent_coef: {low: 0.01, high: 0.2, log: true}
    end_greedy: {low: 0.02, high: 0.3, log: true}
    sync_frequency: [20, 100]
