"""Conversion of an external environment's Gymnasium spaces to sensor and action specs."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from rce_vision.envs.interface import (
    OBSERVATION,
    RENDER,
    STATES,
    CameraSpec,
    VectorSpec,
    get_layout,
)
from rce_vision.errors import RceVisionError, make_choice_error

Keys = tuple[str, ...]

MAX_CAMERAS = 4
MAX_PROPRIOCEPTION_DIM = 256
MAX_STATE_DIM = 4096
_MIN_UNAMBIGUOUS_IMAGE_SIDE = 32
"""A smaller two-dimensional array that is not uint8 is treated as a matrix of state."""
_FLOAT_RANGES = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))


def get_action_fields(space: Space[Any]) -> dict[str, Any]:
    """Return the action fields of an `EnvInterface`."""
    if not isinstance(space, spaces.Box) or space.low.dtype.kind != "f" or not space.low.size:
        raise RceVisionError(
            f"the action space {space} is not supported: actions must be a Box of floats"
        )
    if not space.is_bounded():
        raise RceVisionError(
            f"the action space {space} is not supported: every action needs finite bounds"
        )
    return {
        "action_shape": space.shape,
        "action_dtype": space.low.dtype.name,
        "action_low": space.low.ravel().tolist(),
        "action_high": space.high.ravel().tolist(),
    }


def select_cameras(space: Space[Any], names: Sequence[str] | None) -> tuple[CameraSpec, ...]:
    """Return the cameras in `names`, or by default all. An empty result selects `env.render()`."""
    leaves = _flatten_space(space)
    available = {spec.name: spec for spec in list_cameras(space)}
    if names and list(names) == [RENDER] and RENDER not in available:
        return ()
    for keys, leaf in leaves.items():
        name = _format_name(keys)
        # Falling back to `render()` here would silently ignore the user's camera.
        is_selected = name in names if names else not available and _resembles_image(leaf)
        if is_selected and name not in available:
            raise RceVisionError(
                f"the space of {name}, {leaf}, is not supported as a camera: it must be one "
                "grayscale, RGB or channels-last RGBA image, of integers from 0 to 255 or of "
                "floats from 0 to 1, 0 to 255 or -1 to 1. For a history, give one image and set "
                "frame_stack"
            )
    for name in names or ():
        if name not in available:
            raise make_choice_error("camera", name, [*available, f"{RENDER} (on its own)"])
    selected = tuple(available[name] for name in dict.fromkeys(names or available))
    if len(selected) > MAX_CAMERAS:
        raise RceVisionError(
            f"{len(selected)} cameras are more than {MAX_CAMERAS}; "
            f"set cameras to some of: {', '.join(available)}"
        )
    return selected


def select_proprioception(space: Space[Any], names: Sequence[str] | None) -> tuple[VectorSpec, ...]:
    """Return only the vectors in `names`, since the others may be privileged information."""
    if not names:
        return ()
    available = {spec.name: spec for spec in list_vectors(space) if spec.keys}
    return _select_vectors(available, names, MAX_PROPRIOCEPTION_DIM)


def select_state(space: Space[Any], names: Sequence[str] | None) -> tuple[VectorSpec, ...]:
    """Return the vectors to learn from without a camera: those in `names`, or by default all."""
    vectors = list_vectors(space)
    if names:
        available = {spec.name: spec for spec in vectors if spec.keys}
        return _select_vectors(available, names, MAX_STATE_DIM)
    # Depth maps and other images that are not supported as cameras are not state either.
    available = {
        spec.name: spec for spec in vectors if len(spec.shape) < 3 and spec.size <= MAX_STATE_DIM
    }
    if not available:
        raise RceVisionError(
            f"observation_type state needs a Box of at most {MAX_STATE_DIM} values that is not an "
            f"image, or a Dict that holds one; the observation space is {space}"
        )
    return _select_vectors(available, list(available), MAX_STATE_DIM)


def _select_vectors(
    available: dict[str, VectorSpec], names: Sequence[str], max_dim: int
) -> tuple[VectorSpec, ...]:
    if not available:
        raise RceVisionError("proprioception needs a dict observation with a Box of numbers")
    for name in names:
        if name not in available:
            raise make_choice_error("proprioception", name, available)
    selected = tuple(available[name] for name in dict.fromkeys(names))
    if (total_dim := sum(spec.size for spec in selected)) > max_dim:
        raise RceVisionError(f"proprioception is at most {max_dim} numbers, not {total_dim}")
    return selected


def list_cameras(space: Space[Any]) -> list[CameraSpec]:
    """Return every leaf of `space` that is supported as a camera."""
    leaves = _flatten_space(space).items()
    return [spec for keys, leaf in leaves if (spec := _make_camera_spec(keys, leaf))]


def list_vectors(space: Space[Any]) -> list[VectorSpec]:
    """Return every Box in `space` that is not a camera."""
    return [
        VectorSpec(name=_format_name(keys) if keys else STATES, keys=keys, shape=leaf.shape)
        for keys, leaf in _flatten_space(space).items()
        if isinstance(leaf, spaces.Box) and leaf.low.size and not _make_camera_spec(keys, leaf)
    ]


def _flatten_space(space: Space[Any]) -> dict[Keys, Space[Any]]:
    """Return the leaves of nested Dict spaces, without a batch axis of one that they all have."""
    leaves = dict(_iterate_leaves(space, ()))
    unbatched: dict[Keys, Space[Any]] = {}
    for keys, leaf in leaves.items():
        if not isinstance(leaf, spaces.Box) or leaf.shape[:1] != (1,) or get_layout(leaf.shape):
            return leaves
        low, high, dtype = leaf.low[0, ...], leaf.high[0, ...], leaf.low.dtype
        unbatched[keys] = spaces.Box(low, high, dtype=dtype.type)
    return unbatched if any(leaf.shape for leaf in unbatched.values()) else leaves


def _iterate_leaves(space: Space[Any], keys: Keys) -> Iterator[tuple[Keys, Space[Any]]]:
    if isinstance(space, spaces.Dict):
        for key, child in space.items():
            yield from _iterate_leaves(child, (*keys, key))
    else:
        yield keys, space


def _format_name(keys: Keys) -> str:
    """Return a sensor's name, which must be safe as the name of its examples' directory."""
    return ".".join(re.sub(r"[^\w.-]|^\.", "_", str(key)) for key in keys) or OBSERVATION


def _make_camera_spec(keys: Keys, space: Space[Any]) -> CameraSpec | None:
    if not isinstance(space, spaces.Box):
        return None
    shape = space.shape[1:] if len(space.shape) == 4 and space.shape[0] == 1 else space.shape
    if not get_layout(shape):
        return None
    name, kind = _format_name(keys), space.low.dtype.kind
    bounds = (space.low.min(), space.high.max())
    is_matrix = len(shape) == 2 and min(shape) < _MIN_UNAMBIGUOUS_IMAGE_SIDE
    if space.dtype == np.uint8 or (kind in "iu" and bounds == (0, 255) and not is_matrix):
        return CameraSpec(name=name, keys=keys, shape=shape)
    if kind == "f" and bounds in _FLOAT_RANGES and not is_matrix:
        return CameraSpec(name=name, keys=keys, shape=shape, value_range=bounds)
    return None


def _resembles_image(space: Space[Any]) -> bool:
    if isinstance(space, spaces.Tuple):
        return any(map(_resembles_image, space))
    return len(space.shape or ()) >= 3
