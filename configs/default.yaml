# Shared by every task. `python scripts/train_pixels.py --help` describes each setting.
algo: rce
algo_options: {}
seed: 0
steps: 20000
device: auto
precision: auto
threads: 1
rendering: fast
goal_marker: sphere
viewpoint: task
perturbations: null
envs: 4
workers: auto
cameras: null
proprioception: null
episode_steps: null
env_kwargs: {}
action_repeat: 1

examples: null
failures: null
failure_weight: 1
example_count: 200
stages: null
stage_examples: 0
held_out_share: 0.1
wrong_share: 0
unreachable_share: 0
left_share: null

init_from: null
reuse_replay: null

dataset: null
dataset_keys: {}
offline: false
dataset_share: 0.5
cloning_weight: 0
advantage_temperature: 0.33

image_size: 64
encoder: keypoints
encoder_options: {}
channels: 16
feature_size: 64
hidden_size: 128
actor: deterministic
frame_stack: 1

gamma: 0.85
n_step: 3
n_step_mix: sampled
max_odds: 1.5
most_doubted: 0.4
nearness: 0
nearness_focus: 0
nearest_share: 0
camera_reward: 0
keypoint_reward: 0
critic_reduction: min
actor_maximises: logit
actor_penalty: 0.25
value_weight: 1
discriminator_weight: 1
freeze_after: 2000

random_steps: 1000
warm_up_steps: 0
noise_start: 0.7
noise_end: 0.3
noise_correlation: 0.8

updates_per_step: 0.5
batch_size: 64
example_batch_size: 32
replay_size: 100000
optimiser: soap
learning_rate: 0.0015
final_learning_rate_scale: 0.1
tau: 0.1
policy_average_rate: 0.004

shift: 6
roughen: null
colour_jitter: 0
affine_jitter: 0
distillation_updates: 0

eval_every: 2000
eval_episodes: 20
final_eval_episodes: 100
