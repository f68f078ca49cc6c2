"""Conversion of an environment's observations to network inputs, and of outputs to actions."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
import pydantic
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from rce_vision.envs.conversion import to_numpy, to_pixel_array
from rce_vision.envs.observations import Observations, ObservationSpec, concatenate_observations
from rce_vision.errors import RceVisionError

OBSERVATION = "observation"
"""The name of a camera that is the entire observation."""
RENDER = "render"
"""The name of the camera that is `env.render()`."""
STATES = "states"
"""The name of a vector that is the entire observation."""
RESAMPLING = Image.Resampling.BILINEAR  # Pillow antialiases this filter when it downsamples.

Layout = Literal["HW", "HWC", "CHW"]
_MIN_IMAGE_SIDE = 8
_MAX_MEAN_CLIPPING_ERROR = 0.05
"""As a fraction of the declared range. Sensor noise and highlights stay below this."""
_MIN_UNIT_RANGE_CONTRAST = 0.1


def get_layout(shape: tuple[int, ...]) -> Layout | None:
    """Return the axis order of an image with this shape, or None if it is not an image."""
    if len(shape) == 2 and min(shape) >= _MIN_IMAGE_SIDE:
        return "HW"
    if len(shape) == 3 and shape[2] in (1, 3, 4) and get_layout(shape[:2]):
        return "HWC"
    # Four leading channels would be a frame stack.
    if len(shape) == 3 and shape[0] in (1, 3) and get_layout(shape[1:]):
        return "CHW"
    return None


class _StoredModel(pydantic.BaseModel, frozen=True):
    """Field aliases are the keys that checkpoints store."""

    model_config = pydantic.ConfigDict(validate_by_name=True, serialize_by_alias=True)


class SensorSpec(_StoredModel, frozen=True):
    """One entry of an observation."""

    name: str
    """`keys` joined by dots. Without keys, `OBSERVATION`, `RENDER` or `STATES`."""
    keys: tuple[str, ...] = ()
    """The path to this entry in a nested dict observation."""
    shape: tuple[int, ...]

    def extract_value(self, observation: Any) -> Any:
        """Return this sensor's entry of `observation`, unconverted."""
        for key in self.keys:
            if not isinstance(observation, Mapping) or key not in observation:
                raise RceVisionError(f"expected a dict that holds {self.name}")
            observation = observation[key]
        return observation


class VectorSpec(SensorSpec, frozen=True):
    """A state vector or a proprioceptive sensor."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def to_rows(self, batch: Any, source: object) -> NDArray[np.float32]:
        """Validate a batch of values, and flatten it to (count, size).

        Args:
            batch: Values with shape (count, *shape) or (count, 1, *shape).
            source: The subject of an error message.
        """
        values = to_numpy(batch)
        if values.dtype.kind not in "fiub" or values.shape[1:] not in (
            self.shape,
            (1, *self.shape),
        ):
            raise RceVisionError(
                f"{source} must be numbers with shape {self.shape}, "
                f"not {values.dtype} with shape {values.shape[1:]}"
            )
        with np.errstate(over="ignore"):
            rows = values.astype(np.float32).reshape(len(values), -1)
        if not np.isfinite(rows).all():
            row, column = np.argwhere(~np.isfinite(rows))[0]
            index = f"row {row}, column {column}" if len(rows) > 1 else f"number {column}"
            raise RceVisionError(f"{source} must be finite, but {index} is {rows[row, column]}")
        return rows


class CameraSpec(SensorSpec, frozen=True):
    """One camera. Its observations and its examples both pass through `resize_image`."""

    value_range: Annotated[tuple[float, float] | None, Field(alias="black_and_white")] = None
    """The values of black and white in a float image. None means uint8."""

    @classmethod
    def make_square(cls, image_size: int) -> Self:
        """Return a built-in task's camera, whose images need no conversion."""
        return cls(name=OBSERVATION, shape=(image_size, image_size, 3))

    @property
    def layout(self) -> Layout:
        layout = get_layout(self.shape)
        assert layout
        return layout

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return self.shape[self.layout.index("W")], self.shape[self.layout.index("H")]

    @property
    def is_render(self) -> bool:
        return self.name == RENDER and not self.keys

    @property
    def is_grayscale(self) -> bool:
        return self.layout == "HW" or self.shape[self.layout.index("C")] == 1

    @property
    def description(self) -> str:
        """The subject of an error message about this camera."""
        if self.keys:
            return f"camera {self.name}"
        return "env.render(), which the policy sees," if self.is_render else "an observation"

    def to_image(self, value: Any) -> Image.Image:
        """Convert this camera's output to an 8-bit grayscale or RGB image.

        Raises:
            RceVisionError: If the dtype, shape or values contradict this spec.
        """
        pixels = to_pixel_array(value)
        if pixels.shape == (1, *self.shape):
            pixels = pixels[0]
        # The default dtype of a Box is float32, so many that declare it return uint8.
        is_valid_uint8 = self.value_range in (None, (0, 255)) and pixels.dtype == np.uint8
        is_valid_float = self.value_range and pixels.dtype.kind == "f"
        if not (is_valid_uint8 or is_valid_float) or pixels.shape != self.shape:
            raise RceVisionError(
                f"{self.description} must be {'floats' if self.value_range else 'uint8'} "
                f"with shape {self.shape}, not {pixels.dtype} with shape {pixels.shape}"
            )
        if self.value_range and is_valid_float:
            pixels = self._quantize_pixels(pixels, *self.value_range)
        pixels = np.moveaxis(pixels, 0, 2) if self.layout == "CHW" else np.atleast_3d(pixels)
        return Image.fromarray(pixels[..., 0] if self.is_grayscale else pixels[..., :3])

    def resize_image(self, image: Image.Image, image_size: int) -> NDArray[np.uint8]:
        """Return `image` as RGB with shape (image_size, image_size, 3).

        An image of another size is first center-cropped and resampled to the camera's resolution.
        An observation is never cropped, so the policy has the camera's full field of view.
        """
        image = image.convert("L") if self.is_grayscale else image
        if image.size not in (self.size, (image_size, image_size)):
            scale = min(side / target for side, target in zip(image.size, self.size, strict=True))
            left, top = (np.subtract(image.size, scale * np.array(self.size)) / 2).clip(0)
            box = (left, top, image.width - left, image.height - top)
            # A box filter models a sensor, whose pixels average the incident light.
            image = image.resize(self.size, Image.Resampling.BOX if scale >= 2 else None, box)
        return np.asarray(image.resize((image_size, image_size), RESAMPLING).convert("RGB"))

    def _quantize_pixels(self, pixels: np.ndarray, low: float, high: float) -> NDArray[np.uint8]:
        if not np.isfinite(pixels).all():
            raise RceVisionError(f"camera {self.name} has pixels that are not finite")
        levels = (pixels.astype(np.float32) - low) * (255 / (high - low))
        clipped = levels.clip(0, 255)
        is_saturated = np.abs(levels - clipped).mean() > 255 * _MAX_MEAN_CLIPPING_ERROR
        has_unit_range = (
            high == 255 and pixels.max() <= 1 and np.ptp(pixels) > _MIN_UNIT_RANGE_CONTRAST
        )
        if is_saturated or has_unit_range:
            raise RceVisionError(
                f"an image of camera {self.name} has values from {pixels.min():.3g} to "
                f"{pixels.max():.3g}, but its declared range is {low:g} to {high:g}; rescale the "
                "images or correct the bounds of the observation space"
            )
        quantized: NDArray[np.uint8] = clipped.round().astype(np.uint8)
        return quantized


class EnvInterface(_StoredModel, frozen=True):
    """An environment's sensors and action space. Checkpoints store it for preprocessing."""

    camera_specs: Annotated[tuple[CameraSpec, ...], Field(alias="lenses")]
    vector_specs: Annotated[tuple[VectorSpec, ...], Field(alias="gauges")] = ()
    action_shape: tuple[int, ...]
    action_dtype: Literal["float16", "float32", "float64"]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]

    @classmethod
    def make_normalized(cls, action_size: int, *sensors: SensorSpec) -> Self:
        """Return a built-in task's interface, whose actions are already in [-1, 1]."""
        return cls(
            camera_specs=tuple(sensor for sensor in sensors if isinstance(sensor, CameraSpec)),
            vector_specs=tuple(sensor for sensor in sensors if isinstance(sensor, VectorSpec)),
            action_shape=(action_size,),
            action_dtype="float32",
            action_low=(-1,) * action_size,
            action_high=(1,) * action_size,
        )

    @property
    def action_size(self) -> int:
        return len(self.action_low)

    @property
    def cameras(self) -> tuple[str, ...]:
        return tuple(camera_spec.name for camera_spec in self.camera_specs)

    @property
    def sensors(self) -> tuple[SensorSpec, ...]:
        return *self.camera_specs, *self.vector_specs

    def get_observation_spec(self, image_size: int) -> ObservationSpec:
        return ObservationSpec(
            image_size,
            len(self.camera_specs),
            sum(vector_spec.size for vector_spec in self.vector_specs),
        )

    def extract_images(self, observation: Any, image_size: int) -> list[NDArray[np.uint8]]:
        """Return each camera's image, with shape (image_size, image_size, 3)."""
        return [
            spec.resize_image(spec.to_image(spec.extract_value(observation)), image_size)
            for spec in self.camera_specs
        ]

    def preprocess_observation(self, observation: Any, image_size: int) -> Observations:
        """Convert one of the environment's observations to the layout of `ObservationSpec`."""
        vectors = [
            spec.to_rows(
                to_numpy(spec.extract_value(observation))[None],
                spec.name if spec.keys else "an observation",
            )[0]
            for spec in self.vector_specs
        ]
        return concatenate_observations(self.extract_images(observation, image_size), vectors)

    def scale_action(self, output: np.ndarray) -> np.ndarray:
        """Map a policy's output in [-1, 1] to the action space's range, shape and dtype."""
        if not np.isfinite(output).all():  # The environment may be a real robot.
            raise RceVisionError(f"the policy's action is not finite: {output}")
        low, high = np.array(self.action_low), np.array(self.action_high)
        scaled: np.ndarray = ((low + high) / 2 + (high - low) / 2 * output).clip(low, high)
        return scaled.astype(self.action_dtype).reshape(self.action_shape)
