# The observations and time scale of published pixel agents on Meta-World, with our learner.
viewpoint: corner
image_size: 84
frame_stack: 3
env_kwargs: {action_repeat: 2, episode_steps: 250}

# The defaults' horizon and noise, for steps that are a quarter as long.
gamma: 0.975
n_step: 10
noise_correlation: 0.95
steps: 50000
envs: 1
updates_per_step: 0.1
keypoint_reward: 1
max_odds: 1
most_doubted: 0
actor_penalty: 0.02
policy_average_rate: 0.01
eval_every: 10000
eval_episodes: 5
