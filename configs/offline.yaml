# For offline runs, whose steps are updates. It overrides dataset.yaml.
steps: 5000
eval_every: 1000
policy_average_rate: 0.01

# No new data corrects a state that only looks solved, such as one with an occluded object.
# So targets also look many logged steps ahead, and the actor mostly clones the best actions.
n_step: 12
gamma: 0.97
cloning_weight: 2
