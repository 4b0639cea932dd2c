agent: "IPPO"
env_name: "Generators"
env_id: "day"
learner: "IPPO_Learner"
policy: "Categorical_MAAC_Policy"

generators: 3  # read by the environment alone
max_episode_steps: 24

representation_hidden_size: [32, ]
actor_hidden_size: [32, ]
critic_hidden_size: [32, ]
parallels: 16
buffer_size: 256
n_epochs: 4
learning_rate: 0.005
gamma: 0.5
running_steps: 30000
eval_interval: 10000
test_episode: 20
log_dir: "logs/ippo/"
model_dir: "models/ippo/"
