# For policies that must tolerate other lighting and other surfaces.
distillation_updates: 2000
