"""Teach a robot from images of success. Importing this registers the Gymnasium tasks."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from rce_vision import envs
from rce_vision.envs.registry import register_task
from rce_vision.errors import RceVisionError

if TYPE_CHECKING:
    from rce_vision.examples.validation import check_examples
    from rce_vision.inference.export import export_policy
    from rce_vision.inference.policy import load_policy
    from rce_vision.networks.encoders import Encoder
    from rce_vision.objectives.base import Objective
    from rce_vision.settings.algorithms import register_objective
    from rce_vision.settings.encoders import register_encoder
    from rce_vision.success.export import export_success_model
    from rce_vision.success.loading import load_success_model
    from rce_vision.success.reward import SuccessReward
    from rce_vision.sweeps.report import compare
    from rce_vision.sweeps.runner import sweep
    from rce_vision.training.launcher import train
    from rce_vision.training.trainer import Callback

__version__ = "0.10.3"
__all__ = [
    "Callback",
    "Encoder",
    "Objective",
    "RceVisionError",
    "SuccessReward",
    "check_examples",
    "compare",
    "envs",
    "export_policy",
    "export_success_model",
    "load_policy",
    "load_success_model",
    "register_encoder",
    "register_objective",
    "register_task",
    "sweep",
    "train",
]

# Imported on first use, so that environments and example sets do not wait for torch.
_LAZY_EXPORTS = {
    "Callback": "training.trainer",
    "Encoder": "networks.encoders",
    "Objective": "objectives.base",
    "SuccessReward": "success.reward",
    "check_examples": "examples.validation",
    "compare": "sweeps.report",
    "export_policy": "inference.export",
    "export_success_model": "success.export",
    "load_policy": "inference.policy",
    "load_success_model": "success.loading",
    "register_encoder": "settings.encoders",
    "register_objective": "settings.algorithms",
    "sweep": "sweeps.runner",
    "train": "training.launcher",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"{__name__}.{_LAZY_EXPORTS[name]}:{name}")
