"""Environments. Importing this registers the built-in tasks with Gymnasium, and loads no MuJoCo."""

from rce_vision.envs.registry import TASKS

for _spec in TASKS.values():
    _spec.register_with_gymnasium()
