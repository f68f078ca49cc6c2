# Shared by the seven tasks that are learned from state.
envs: 8
hidden_size: 64

gamma: 0.9
max_odds: 0.6  # Below the odds that nearness gives a real success; see docs/method.md.
most_doubted: 0
nearness: 1
actor_penalty: 0.02

noise_start: 0.8
noise_end: 0.15
noise_correlation: 0.7

updates_per_step: 0.25
batch_size: 256
learning_rate: 0.003
tau: 0.2
policy_average_rate: 0.01

eval_every: 5000
