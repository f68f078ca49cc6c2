# The usual pixel-RL stack, for comparison: Meta-World's own rendering, and a network and batch
# of DrQ-v2's size. It takes hours on a CPU.
rendering: stock
image_size: 84
encoder: plain
channels: 32
feature_size: 50
hidden_size: 1024
batch_size: 256
example_batch_size: 128
optimiser: adam
learning_rate: 0.0001
warm_up_steps: 0
tau: 0.01
shift: 4
envs: 1
threads: 2
policy_average_rate: 1
