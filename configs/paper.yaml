# The settings of Eysenbach, Levine and Salakhutdinov (2021). The encoder and the tasks are ours,
# because their public code has neither their image encoder nor their clearing task.
steps: 100000  # Ours: the default would leave few steps after random_steps.
image_size: 84
hidden_size: 256
actor: gaussian

gamma: 0.99
n_step: 10
n_step_mix: averaged
max_odds: null
most_doubted: 0
nearness: 0
keypoint_reward: 0
actor_maximises: probability
actor_penalty: 0.0001

random_steps: 10000
warm_up_steps: 0
noise_start: 1
noise_end: 1
noise_correlation: 0

updates_per_step: 1
batch_size: 256
example_batch_size: 256
optimiser: adam
learning_rate: 0.0003
final_learning_rate_scale: 1
tau: 0.005
policy_average_rate: 1

shift: 2  # Ours: their code has no augmentation to follow.

# The two exceptions in the README of their code.
tasks:
  sawyer_bin_picking:
    critic_reduction: max
algos:
  sqil:
    algo_options: {critic_loss: cross_entropy}
    n_step: 1
    n_step_mix: sampled  # With n_step 1, averaging would encode the next observation twice.
