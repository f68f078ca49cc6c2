"""The success model and its preprocessing as one `torch.export` program."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from rce_vision.inference.export import ObservationPreprocessor, write_program
from rce_vision.success.loading import load_success_model
from rce_vision.success.model import SuccessModel
from rce_vision.utils.filesystem import validate_absent


def export_success_model(run: str | Path, out: str | Path) -> Path:
    """Write a run's success model to a new `.pt2` file, for `torch.export.load`.

    The program maps one observation, as tensors, to a scalar probability.

    Args:
        run: A run directory, or its `success_model.safetensors`.
        out: The file to create.

    Returns:
        The path of the file.
    """
    file = Path(out).expanduser()
    validate_absent(file)
    model = load_success_model(run)
    write_program(file, _ExportedSuccessModel(model), model.interface, frame_stack=1)
    return file


class _ExportedSuccessModel(nn.Module):
    def __init__(self, model: SuccessModel) -> None:
        super().__init__()
        self.preprocessor = ObservationPreprocessor(model.interface, model.image_size)
        self.network = model.network

    def forward(self, observation: Any) -> Tensor:
        probabilities: Tensor = self.network(self.preprocessor(observation))
        return probabilities[0]
