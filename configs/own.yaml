# For an external environment. rce_vision/training/env_defaults.py adds the time scale.
steps: 30000
keypoint_reward: 1  # Off from state, offline, and with another encoder.
actor_penalty: 0.05
discriminator_weight: 0.1  # In a simple scene, more lets it take over the encoder.
