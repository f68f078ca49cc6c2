# Each algorithm's overrides of default.yaml. A frozen variant uses its base algorithm's.
rce-robust:
  most_doubted: 0  # Outlier rejection would exclude the examples with the largest weights.
sqil:
  n_step: 1
vice:
  n_step: 1
dac:
  discriminator_weight: 10
oril:
  discriminator_weight: 0.01  # The PU risk is unbounded below, and would dominate the encoder.
  value_weight: 3
purl:
  discriminator_weight: 0.1
privileged-reward:
  nearness: 0
privileged-bc:
  random_steps: 0
