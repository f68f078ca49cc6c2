steps: 25000
# The cube must once clear the rim by chance, and that episode must then count.
critic_reduction: max
noise_start: 1
noise_end: 0.2
noise_correlation: 0.6
nearness_focus: 0.33
nearest_share: 0.25
updates_per_step: 0.5
