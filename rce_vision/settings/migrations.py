"""Every difference between the names and values in stored files and those in the code."""

import re
from typing import Any

ADDED_SETTINGS: dict[str, Any] = {
    "warm_up_steps": 0,
    "roughen": False,
    "most_doubted": 0,
    "goal_marker": "sphere",
    "viewpoint": "task",
    "perturbations": None,
    "distillation_updates": 0,
    "camera_reward": 0,
    "keypoint_reward": 0,
    "critic_reduction": "min",
}
"""For a stored config that predates a setting: the value that reproduces its behavior."""

ADDED_TENSORS = {"networks/keypoint_reward.scene_model.moments"}
"""State that an older snapshot lacks. It keeps its initial value, and training refits it."""

_STORED_TENSOR_NAMES = {
    "center": "centre",
    "color_mean": "colour_mean",
    "covariance0": "spread0",
    "covariance1": "spread1",
    "critic": "classifier",
    "density_reward": "nearness",
    "ema_policy": "averaged_policy",
    "is_reward_training": "is_early",
    "normalizers": "gaps",
    "optimizer": "optimiser",
    "state_normalizer": "number_encoder",
    "target_critic": "target",
}


def get_stored_key(key: str) -> str:
    """Return the name that checkpoints and snapshots use for a state dict key."""
    return re.sub(r"[^./]+", lambda name: _STORED_TENSOR_NAMES.get(name[0], name[0]), key)
