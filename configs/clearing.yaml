steps: 30000
envs: 8
updates_per_step: 0.15  # Fresh episodes teach more than further updates, and cost less.
policy_average_rate: 0.01
gamma: 0.93  # With a shorter horizon, hiding the puck at once pays better than removing it.
actor_penalty: 0.005  # Pushing needs full speed. Reaching needs a gentle stop.
eval_every: 5000
