"""Validated reading of a dataset's episodes, and their conversion to the learner's format."""

import itertools
from collections.abc import Iterator

import numpy as np
from gymnasium import spaces

from rce_vision.datasets.fields import Fields
from rce_vision.datasets.reader import DatasetReader
from rce_vision.envs.interface import CameraSpec, EnvInterface, VectorSpec
from rce_vision.envs.observations import Actions, Observations, concatenate_observations
from rce_vision.errors import RceVisionError

_BATCH_SIZE = 256
_MAX_NORMALIZED_ACTION = 1.05
"""An action up to this is clipped to 1. A larger one suggests other units."""


class EpisodeConverter:
    """Reads `fields` from `reader`. Every error names the episode and the field."""

    def __init__(self, reader: DatasetReader, fields: Fields) -> None:
        self.reader = reader
        self.fields = fields
        action_space = reader.action_spaces[fields.action]
        assert isinstance(action_space, spaces.Box)
        self.action_space = action_space

    def read_actions(self, episode_index: int) -> np.ndarray:
        """Return float64 with shape (transitions, action_size), in the dataset's units."""
        name = self.fields.action
        with self.reader.locate_errors(episode_index, name):
            actions = self.reader.read_actions(episode_index, name)
            if self.reader.records_final_action:
                actions = actions[:-1]
            if len(actions):
                VectorSpec(name=name, shape=self.action_space.shape).to_rows(actions, "actions")
            return actions.astype(np.float64).reshape(len(actions), self.action_space.low.size)

    def read_normalized_actions(self, episode_index: int, interface: EnvInterface) -> Actions:
        """Return `read_actions`, mapped from the action range of `interface` to [-1, 1]."""
        actions = self.read_actions(episode_index)
        low, high = np.array(interface.action_low), np.array(interface.action_high)
        offsets, half_range = actions - (low + high) / 2, (high - low) / 2
        # An environment whose bounds the dataset declares has clipped larger actions itself.
        is_declared = (self.action_space.low.ravel() == low) & (
            self.action_space.high.ravel() == high
        )
        is_outside = (np.abs(offsets) > _MAX_NORMALIZED_ACTION * half_range) & ~is_declared
        if is_outside.any():
            row, column = np.argwhere(is_outside)[0]
            with self.reader.locate_errors(episode_index, self.fields.action):
                raise RceVisionError(
                    f"row {row}, column {column} is {actions[row, column]:g}, outside the action "
                    f"range of {low[column]:g} to {high[column]:g}"
                )
        normalized = offsets / np.where(half_range > 0, half_range, np.inf)
        return np.asarray(normalized.clip(-1, 1), np.float32)

    def read_vectors(self, episode_index: int, frame_count: int) -> list[np.ndarray]:
        """Return float32 with shape (frame_count, size) for each vector field."""
        vectors = []
        for field in self.fields.vectors:
            with self.reader.locate_errors(episode_index, field.name):
                values = self.reader.read_vectors(episode_index, field)
                _validate_frame_count(len(values), frame_count)
                vectors.append(field.to_rows(values, "values"))
        return vectors

    def validate_observations(self, episode_index: int, frame_count: int) -> None:
        """Check the vectors' values and every field's length, without decoding an image."""
        self.read_vectors(episode_index, frame_count)
        for field in self.fields.cameras:
            with self.reader.locate_errors(episode_index, field.name):
                _validate_frame_count(self.reader.count_frames(episode_index, field), frame_count)

    def iterate_observations(
        self, episode_index: int, frame_count: int, interface: EnvInterface, image_size: int
    ) -> Iterator[Observations]:
        """Yield an episode's observations in batches, so that only resized frames accumulate."""
        vectors = self.read_vectors(episode_index, frame_count)
        image_streams = [
            self._iterate_images(episode_index, field, camera_spec, image_size)
            for field, camera_spec in zip(self.fields.cameras, interface.camera_specs, strict=True)
        ]
        for start in range(0, frame_count, _BATCH_SIZE):
            yield concatenate_observations(
                [np.stack(list(itertools.islice(stream, _BATCH_SIZE))) for stream in image_streams],
                [rows[start : start + _BATCH_SIZE] for rows in vectors],
            )

    def _iterate_images(
        self, episode_index: int, field: CameraSpec, camera_spec: CameraSpec, image_size: int
    ) -> Iterator[np.ndarray]:
        shape = (image_size, image_size, 3)
        is_converted = field.shape == shape and not (field.value_range or camera_spec.is_grayscale)
        with self.reader.locate_errors(episode_index, field.name):
            for frame in self.reader.iterate_frames(episode_index, field):
                if is_converted and frame.shape == shape and frame.dtype == np.uint8:
                    yield frame
                else:
                    yield camera_spec.resize_image(field.to_image(frame), image_size)


def _validate_frame_count(frame_count: int, expected_count: int) -> None:
    if frame_count != expected_count:
        raise RceVisionError(
            f"it has {frame_count} frames, but the number of actions implies {expected_count}"
        )
