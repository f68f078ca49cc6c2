# Shared by all 50 Meta-World tasks.
gamma: 0.9
n_step: 6
actor_penalty: 0.05
updates_per_step: 0.25
steps: 24000
