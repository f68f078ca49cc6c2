"""Selection of a dataset's fields by name, and their assignment to an environment's sensors."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from gymnasium import spaces

from rce_vision.datasets.reader import DatasetReader
from rce_vision.envs.interface import CameraSpec, EnvInterface, SensorSpec, VectorSpec
from rce_vision.envs.spaces import (
    list_cameras,
    list_vectors,
    select_cameras,
    select_proprioception,
    select_state,
)
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.views import FIXED_CAMERA
from rce_vision.errors import RceVisionError, make_choice_error

_ACTION = "action"


class Fields(NamedTuple):
    """The fields to read, in the order of the policy's sensors."""

    cameras: tuple[CameraSpec, ...]
    vectors: tuple[VectorSpec, ...]
    action: str


def select_fields(
    reader: DatasetReader, spec: EnvSpec, interface: EnvInterface | None, keys: Mapping[str, str]
) -> Fields:
    """Select one field for each sensor of `interface`, or without one, those that `spec` names.

    Args:
        reader: The dataset.
        spec: Supplies `observation_type`, `cameras` and `proprioception`.
        interface: The environment's sensors and actions, if there is an environment.
        keys: The field for a sensor or for `action`, where the names differ.

    Raises:
        RceVisionError: If a field is missing, or has another size than the environment's.
    """
    try:
        for name in keys:
            choices = [sensor.name for sensor in interface.sensors] if interface else []
            if name not in (_ACTION, *choices):
                raise make_choice_error("key in dataset_keys", name, [*choices, _ACTION])
        action = _select_action(reader, keys.get(_ACTION, _ACTION))
        if interface is None:
            return Fields(*_select_sensors(reader, spec), action)
        cameras = list_cameras(reader.observation_space)
        vectors = list_vectors(reader.observation_space)
        fields = Fields(
            tuple(_match_sensor(sensor, cameras, keys) for sensor in interface.camera_specs),
            tuple(_match_sensor(sensor, vectors, keys) for sensor in interface.vector_specs),
            action,
        )
        for field, sensor in zip(fields.vectors, interface.vector_specs, strict=True):
            _validate_size(field.name, field.size, sensor.name, sensor.size)
        action_size = spaces.flatdim(reader.action_spaces[action])
        _validate_size(action, action_size, _ACTION, interface.action_size)
        return fields
    except RceVisionError as error:
        raise RceVisionError(f"{reader.path}: {error}") from error


def _expand_name(name: str, field_names: Collection[str]) -> str:
    """Expand an unambiguous suffix, such as `top` for `observation.images.top`."""
    matches = [field_name for field_name in field_names if field_name.endswith(f".{name}")]
    return matches[0] if len(matches) == 1 and name not in field_names else name


def _select_action(reader: DatasetReader, name: str) -> str:
    name = _expand_name(name, reader.action_spaces)
    if name not in reader.action_spaces:
        raise RceVisionError(
            f"there is no action field {name!r}; set dataset_keys to '{{action: FIELD}}' with one "
            f"of: {', '.join(reader.action_spaces) or 'none'}"
        )
    space = reader.action_spaces[name]
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f" or not space.low.size:
        raise RceVisionError(f"field {name} must be a Box of floats, not {space}")
    return name


def _select_sensors(
    reader: DatasetReader, spec: EnvSpec
) -> tuple[tuple[CameraSpec, ...], tuple[VectorSpec, ...]]:
    space = reader.observation_space
    vector_names = [field.name for field in list_vectors(space)]
    proprioception = [_expand_name(name, vector_names) for name in spec.proprioception or ()]
    if spec.observation_type == "state":
        return (), select_state(space, proprioception)
    if not (camera_names := [field.name for field in list_cameras(space)]):
        raise RceVisionError("there is no camera field; to learn from states, use train_state.py")
    cameras = [_expand_name(name, camera_names) for name in spec.cameras or ()]
    for name in cameras:
        if name not in camera_names:
            raise make_choice_error("camera", name, camera_names)
    return select_cameras(space, cameras), select_proprioception(space, proprioception)


def _match_sensor[Field: SensorSpec](
    sensor: Field, fields: Sequence[Field], keys: Mapping[str, str]
) -> Field:
    by_name = {field.name: field for field in fields}
    is_camera = isinstance(sensor, CameraSpec)
    name = keys.get(sensor.name, sensor.name)
    # A sensor or field without keys is an entire observation, so it has no name to compare.
    if sensor.name not in keys and not sensor.keys:
        if len(fields) == 1:
            return fields[0]
        name = FIXED_CAMERA if is_camera and FIXED_CAMERA in by_name else name
    elif name == FIXED_CAMERA and len(fields) == 1 and not fields[0].keys:
        return fields[0]
    if (name := _expand_name(name, by_name)) not in by_name:
        kind = "camera" if is_camera else "vector"
        hint = f"; set dataset_keys to '{{{sensor.name}: FIELD}}' with one of: {', '.join(by_name)}"
        raise RceVisionError(
            f"there is no {kind} field {name!r} for the environment's {sensor.name}"
            + hint * bool(by_name)
        )
    return by_name[name]


def _validate_size(field_name: str, size: int, sensor_name: str, expected_size: int) -> None:
    if size != expected_size:
        raise RceVisionError(
            f"field {field_name} has size {size}, but the environment's {sensor_name} has size "
            f"{expected_size}"
        )
