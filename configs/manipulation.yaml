# For built-in pixel tasks in which an object must be grasped or moved.
cameras: [pixels, wrist]
proprioception: [hand]
goal_marker: ring
keypoint_reward: 1
steps: 24000

gamma: 0.9
n_step: 3
max_odds: 1
most_doubted: 0
actor_penalty: 0.02

noise_start: 0.8
noise_end: 0.15
noise_correlation: 0.7

updates_per_step: 0.25
policy_average_rate: 0.01
shift: 4
eval_every: 8000

# The own camera of these tasks cannot see an airborne goal's depth, or the peg behind the arm.
tasks:
  reach-v3: &front {viewpoint: front}
  reach-wall-v3: *front
  pick-place-v3: *front
  pick-place-wall-v3: *front
  pick-out-of-hole-v3: *front
  assembly-v3: *front
