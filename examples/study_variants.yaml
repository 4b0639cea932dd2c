# Five kinds of replay for independent Q-learners, with and without memory.
algorithms:
  feed-forward: {algo: iql, use_rnn: false}
  recurrent: {algo: iql, use_rnn: true}
tasks:
  3m: {task: smax/3m}
  5m: {task: smax/5m}
variants:
  no replay: {replay: false}
  replay: {replay: true}
  importance sampling: {replay: true, importance_sampling: true}
  fingerprint: {replay: true, fingerprint: true}
  both: {replay: true, importance_sampling: true, fingerprint: true}
exclude:
  - {algorithm: recurrent, task: 5m}
seeds: 5
settings:
  running_steps: 300_000
  td_lambda: 0  # importance sampling needs it, so every arm gets it
  env_args.limit_sight_to_range: true
