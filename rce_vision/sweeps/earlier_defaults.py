"""The values that a release's configs/*.yaml gave to settings whose defaults have since changed.

A sweep that started with such a value keeps it, so that all seeds of a group stay comparable.
"""

from typing import Any

EARLIER_DEFAULTS: tuple[tuple[str, Any], ...] = (
    # clearing.yaml
    ("steps", 36_000),
    ("updates_per_step", 0.5),
    ("warm_up_steps", 12_000),
    ("policy_average_rate", 0.004),
    ("eval_every", 2000),
    ("steps", 18_000),
    ("envs", 4),
    ("updates_per_step", 0.25),
    ("warm_up_steps", 6000),
    ("eval_every", 3000),
    # manipulation.yaml
    ("camera_reward", 1),
)
