"""A policy and its preprocessing as one `torch.export` program, which needs only torch to run."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from rce_vision.envs.interface import RESAMPLING, CameraSpec, EnvInterface
from rce_vision.inference.checkpoint import load_checkpoint
from rce_vision.networks.policy import PolicyNetwork
from rce_vision.utils.filesystem import validate_absent, write_atomically
from rce_vision.utils.observation_batch import ObservationBatch


def export_policy(run: str | Path, out: str | Path, *, encoder: str | None = None) -> Path:
    """Write a run's policy to a new `.pt2` file, for `torch.export.load`.

    Args:
        run: A run directory, or its `policy.safetensors`.
        out: The file to create.
        encoder: The `module:Class` of a custom encoder, if the run used one that is not registered.

    Returns:
        The path of the file.
    """
    file = Path(out).expanduser()
    validate_absent(file)
    network, interface, _ = load_checkpoint(Path(run).expanduser(), encoder)
    write_program(file, _ExportedPolicy(network, interface), interface, network.config.frame_stack)
    return file


def write_program(file: Path, module: nn.Module, interface: EnvInterface, frame_stack: int) -> None:
    """Export `module`, whose input is one observation, or a stack of `frame_stack` if above 1."""
    sample = _make_sample_observation(interface, frame_stack)
    serialized = io.BytesIO()
    torch.export.save(torch.export.export(module.requires_grad_(False), (sample,)), serialized)
    file.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(file) as partial:
        partial.write_bytes(serialized.getvalue())


def _make_sample_observation(interface: EnvInterface, frame_stack: int) -> Any:
    root: dict[str, Any] = {}
    for sensor in interface.sensors:
        is_uint8 = isinstance(sensor, CameraSpec) and not sensor.value_range
        *parent_keys, leaf_key = ("observation", *sensor.keys)
        parent = root
        for key in parent_keys:
            parent = parent.setdefault(key, {})
        shape = (frame_stack, *sensor.shape) if frame_stack > 1 else sensor.shape
        parent[leaf_key] = torch.zeros(shape, dtype=torch.uint8 if is_uint8 else torch.float32)
    return root["observation"]


class _ImagePreprocessor(nn.Module):
    """The conversion and resize of `CameraSpec`, in operators that can be exported."""

    horizontal_weights: Tensor
    vertical_weights: Tensor

    def __init__(self, camera_spec: CameraSpec, image_size: int) -> None:
        super().__init__()
        self._spec = camera_spec
        for axis, length in zip(("horizontal", "vertical"), camera_spec.size, strict=True):
            # Resizing is linear, so Pillow's result for an identity matrix is its weights.
            identity = Image.fromarray(np.eye(length, dtype=np.float32))
            weights = np.asarray(identity.resize((image_size, length), RESAMPLING))
            self.register_buffer(f"{axis}_weights", torch.tensor(weights))

    def forward(self, observation: Any) -> Tensor:
        spec = self._spec
        pixels: Tensor = spec.extract_value(observation).float().reshape(-1, *spec.shape)
        if spec.value_range:
            low, high = spec.value_range
            pixels = ((pixels - low) * (255 / (high - low))).clamp(0, 255).round()
        if spec.layout != "CHW":
            pixels = pixels[:, None] if spec.layout == "HW" else pixels.permute(0, 3, 1, 2)
        # Pillow rounds after each pass, and rounds halves up.
        pixels = (pixels[:, :3] @ self.horizontal_weights + 0.5).floor()
        pixels = (self.vertical_weights.T @ pixels + 0.5).floor()
        return pixels.expand(-1, 3, -1, -1).permute(0, 2, 3, 1)


class ObservationPreprocessor(nn.Module):
    """`EnvInterface.preprocess_observation`, in operators that can be exported."""

    def __init__(self, interface: EnvInterface, image_size: int) -> None:
        super().__init__()
        self.cameras = nn.ModuleList(
            _ImagePreprocessor(spec, image_size) for spec in interface.camera_specs
        )
        self._vector_specs = interface.vector_specs

    def forward(self, observation: Any) -> ObservationBatch:
        """With a frame stack, each tensor has a leading time axis, oldest first."""
        images = [preprocess(observation) for preprocess in self.cameras]
        vectors = [s.extract_value(observation).reshape(-1, s.size) for s in self._vector_specs]
        return ObservationBatch(
            *(torch.cat(parts, dim=-1).flip(0) if parts else None for parts in (images, vectors))
        )


class _ExportedPolicy(nn.Module):
    action_low: Tensor
    action_high: Tensor

    def __init__(self, network: PolicyNetwork, interface: EnvInterface) -> None:
        super().__init__()
        self.network = network
        self.preprocessor = ObservationPreprocessor(interface, network.config.image_size)
        self._action_shape = interface.action_shape
        self._dtype = getattr(torch, interface.action_dtype)
        self.register_buffer("action_low", torch.tensor(interface.action_low, dtype=self._dtype))
        self.register_buffer("action_high", torch.tensor(interface.action_high, dtype=self._dtype))

    def forward(self, observation: Any) -> Tensor:
        batch = self.preprocessor(observation)
        fraction = (self.network(batch)[0].to(self._dtype) + 1) / 2
        return self.action_low.lerp(self.action_high, fraction).reshape(self._action_shape)
