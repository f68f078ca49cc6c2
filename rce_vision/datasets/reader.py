"""The base class of the readers of dataset formats."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pydantic
from gymnasium import Space

from rce_vision.envs.interface import SensorSpec
from rce_vision.errors import RceVisionError, format_validation_error, get_first_line


class DatasetReader(ABC):
    """Reads one field of one episode at a time, and never a reward, termination or info field.

    Attributes:
        path: The dataset's root directory.
        episode_indices: The indices of its episodes, in ascending order.
        observation_space: The declared observations, whose leaves are the fields.
        action_spaces: The declared space of each field that can be selected as the action.
        decoding_errors: The exceptions that invalid files cause, here or in a library.
        records_final_action: Whether an episode's last observation has an action too.
    """

    episode_indices: Sequence[int]
    observation_space: Space[Any]
    action_spaces: Mapping[str, Space[Any]]
    records_final_action: bool
    decoding_errors: tuple[type[Exception], ...] = (
        *(RceVisionError, OSError, LookupError, OverflowError, TypeError, ValueError),
        *(AssertionError, NotImplementedError),
    )

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def list_files(self) -> list[Path]:
        """Return every file whose modification can change what is read."""

    @abstractmethod
    def read_actions(self, episode_index: int, name: str) -> np.ndarray:
        """Return the field `name` of `action_spaces`, with shape (steps, *shape)."""

    @abstractmethod
    def read_vectors(self, episode_index: int, field: SensorSpec) -> np.ndarray:
        """Return a numeric observation field, with shape (frames, *field.shape)."""

    @abstractmethod
    def count_frames(self, episode_index: int, field: SensorSpec) -> int:
        """Return the number of a camera's frames, without decoding them."""

    @abstractmethod
    def iterate_frames(self, episode_index: int, field: SensorSpec) -> Iterator[np.ndarray]:
        """Decode a camera's frames lazily. Each should have the shape `field.shape`."""

    @abstractmethod
    def close(self) -> None:
        """Close all open files."""

    @contextlib.contextmanager
    def locate_errors(self, episode_index: int, field_name: str) -> Iterator[None]:
        """Re-raise the block's validation and decoding errors with the episode and the field."""
        try:
            yield
        except self.decoding_errors as error:
            cause = str(error.args[0]) if isinstance(error, KeyError) else get_first_line(error)
            raise RceVisionError(
                f"{self.path}, episode {episode_index}, field {field_name}: {cause}"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def parse_metadata[Model: pydantic.BaseModel](file: Path, model_class: type[Model]) -> Model:
    """Parse a dataset's JSON metadata file, ignoring the keys that `model_class` lacks."""
    try:
        return model_class.model_validate_json(file.read_bytes())
    except pydantic.ValidationError as error:
        location = error.errors()[0]["loc"]
        suffix = f", at {'/'.join(map(str, location))}" if len(location) > 1 else ""
        raise RceVisionError(f"{file}: {format_validation_error(error)}{suffix}") from error
