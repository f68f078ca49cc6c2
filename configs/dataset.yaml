# For every run with a dataset. It overrides the task's settings.
random_steps: 0  # The dataset supplies the first updates.
warm_up_steps: 0
