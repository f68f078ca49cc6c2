"""The success model, and its safetensors file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import safetensors
import safetensors.torch

from rce_vision.envs.interface import EnvInterface
from rce_vision.envs.observations import Observations
from rce_vision.envs.spec import IMAGE_SIZES
from rce_vision.errors import RceVisionError, get_first_line, validate_version
from rce_vision.inference.policy import preprocess_batch
from rce_vision.success.estimate import Abstention
from rce_vision.success.network import SuccessNetwork
from rce_vision.utils.filesystem import write_atomically

FORMAT_VERSION = 2
_VERSION_2_TENSORS = ("scene_weight", "scene_bias", "example_radius")
_METADATA_KEY = "rce_vision"

ObservationSequence = Sequence[Any] | np.ndarray | Mapping[str, Any]


class _ModelMetadata(pydantic.BaseModel):
    """The field names are the stored keys."""

    format_version: int
    interface: EnvInterface
    image_size: int = pydantic.Field(ge=IMAGE_SIZES[0], le=IMAGE_SIZES[-1])
    recall: float = pydantic.Field(gt=0, le=1)
    abstention: Abstention | None


class SuccessModel:
    """Scores an environment's own observations, each independently of the others.

    Attributes:
        recall: The fraction of held-out examples that the model classifies as successes.
        abstention: Why the scores are unreliable, or None if validation found no such reason.
    """

    def __init__(
        self,
        network: SuccessNetwork,
        interface: EnvInterface,
        image_size: int,
        recall: float,
        abstention: Abstention | None,
    ) -> None:
        self.network = network
        self.interface = interface
        self.image_size = image_size
        self.recall = recall
        self.abstention = abstention

    def predict(self, observations: ObservationSequence) -> np.ndarray:
        """Return the probability that each observation shows the task solved, (count,).

        Args:
            observations: A sequence of observations, or a Gymnasium vector environment's batch.
                For a run that was trained on `env.render()`, a sequence of those images.
        """
        return self.predict_preprocessed(self._preprocess_observations(observations))

    def predict_progress(self, observations: ObservationSequence) -> np.ndarray:
        """Return a dense score, (count,): near 0 for a typical initial state, and 1 for an example.

        Args:
            observations: As in `predict`.
        """
        features = self.network.extract_features(self._preprocess_observations(observations))
        return self.network.compute_progress(features).clamp(max=1).numpy()

    def predict_preprocessed(self, observations: Observations) -> np.ndarray:
        """Like `predict`, for observations in the layout of `ObservationSpec`."""
        features = self.network.extract_features(observations)
        return self.network.compute_probabilities(features).numpy()

    def _preprocess_observations(self, observations: ObservationSequence) -> Observations:
        return preprocess_batch(observations, self.interface, self.image_size)


def write_model_file(file: Path, model: SuccessModel) -> None:
    metadata = _ModelMetadata(
        format_version=FORMAT_VERSION,
        interface=model.interface,
        image_size=model.image_size,
        recall=model.recall,
        abstention=model.abstention,
    )
    header = {_METADATA_KEY: metadata.model_dump_json()}
    with write_atomically(file) as partial_path:
        partial_path.write_bytes(safetensors.torch.save(model.network.state_dict(), header))


def read_model_file(file: Path) -> SuccessModel:
    """Raise `RceVisionError` if `file` is damaged, or is from a later release."""
    try:
        with safetensors.safe_open(file, "pt") as stored:
            fields = json.loads(stored.metadata()[_METADATA_KEY])
        if "abstention" in fields:  # A policy's format version has another range.
            validate_version(file, fields["format_version"], FORMAT_VERSION)
        metadata = _ModelMetadata.model_validate(fields)
        network = SuccessNetwork(metadata.interface.get_observation_spec(metadata.image_size))
        tensors = safetensors.torch.load_file(file)
        if metadata.format_version == 1:
            tensors |= {name: network.get_buffer(name) for name in _VERSION_2_TENSORS}
        network.load_state_dict(tensors)
    except (safetensors.SafetensorError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise RceVisionError(
            f"{file} is damaged or not an rce-vision success model: {get_first_line(error)}"
        ) from error
    return SuccessModel(
        network, metadata.interface, metadata.image_size, metadata.recall, metadata.abstention
    )
