"""`versions.json`: the libraries, device and GL renderer with which a run began."""

import json
import logging
import platform
from importlib.metadata import version

import torch

from rce_vision import __version__
from rce_vision.envs.simulation import gl
from rce_vision.runs.directory import RunFiles, read_versions
from rce_vision.utils.filesystem import write_atomically

_LIBRARIES = ("torch", "mujoco", "metaworld", "gymnasium", "numpy", "wandb")

_logger = logging.getLogger(__name__)


def record_versions(files: RunFiles, device: torch.device) -> None:
    """Write the file for a new run. For a resumed run, warn about any difference."""
    versions = {
        "rce-vision": __version__,
        "python": platform.python_version(),
        **{library: version(library) for library in _LIBRARIES},
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "gl_renderer": gl.get_renderer_name(),
    }
    if stored := read_versions(files):
        if changed := [name for name in versions if stored.get(name) not in (None, versions[name])]:
            described = ", ".join(f"{name} {stored[name]}" for name in changed)
            _logger.warning("The run began with %s, so resuming may not be bit-exact.", described)
        return
    with write_atomically(files.versions) as partial:
        partial.write_text(json.dumps(versions, indent=2) + "\n", encoding="utf-8")
