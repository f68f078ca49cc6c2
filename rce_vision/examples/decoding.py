"""Decoding of image files to upright 8-bit sRGB with square pixels."""

import contextlib
import functools
import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, ImageFile

from rce_vision.errors import RceVisionError

MAX_MEGAPIXELS = 120

# Pillow detects formats by content, and some others (EPS) run external programs.
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "TIFF", "AVIF", "HEIF")
_SENSOR_BIT_DEPTHS = (8, 10, 12, 14, 16)
_MAX_PIXEL_ASPECT_RATIO = 2  # That of anamorphic video. A larger one is a mistyped tag.
_OPPOSITE_BYTE_ORDER = {"16B": "16L", "16L": "16B", "16N": "16B"}
_TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()


@contextlib.contextmanager
def open_image(file: Path) -> Iterator[ImageFile.ImageFile]:
    """Open `file` lazily. Decoding errors in the block become an `RceVisionError` that names it."""
    if not file.is_file():  # Opening a named pipe would block.
        raise RceVisionError(f"cannot read the image {file}: a broken symlink or a special file")
    size_error = RceVisionError(f"{file} has more than {MAX_MEGAPIXELS} megapixels; downscale it")
    try:
        with Image.open(file, formats=_FORMATS) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 1e6:
                raise size_error
            yield image
    except Image.DecompressionBombError as error:
        raise size_error from error
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise RceVisionError(f"cannot read the image {file}: {str(error).strip()}") from error


def read_16_bit_samples(image: Image.Image) -> np.ndarray | None:
    """Return shape (height, width) or (height, width, 3), or None for an 8-bit image."""
    if image.mode.startswith("I"):
        samples = np.asarray(image)
        if samples.min() < 0 or samples.max() >= 2**16:
            raise ValueError("its pixels are integers outside 0 to 65535, whose range is unknown")
        return samples
    if not isinstance(image, ImageFile.ImageFile) or image.format not in ("PNG", "TIFF"):
        return None
    if not image.filename or not any(";16" in str(tile.args) for tile in image.tile):
        return None
    # Pillow decodes only the high byte of a color sample. The opposite byte order gives the other.
    with Image.open(image.filename) as high, Image.open(image.filename) as low:
        low.tile = [tile._replace(args=_swap_byte_order(tile.args)) for tile in low.tile]
        high_bytes, low_bytes = np.asarray(high)[..., :3], np.asarray(low)[..., :3]
    if image.tile[0].args == "LA;16B":
        low_bytes = low_bytes[..., 1:2]
    return high_bytes.astype(np.uint16) << 8 | low_bytes


def infer_bit_depth(samples_by_image: Iterable[np.ndarray | None]) -> int:
    """Return the smallest sensor bit depth that holds every 16-bit sample of one camera.

    Machine vision cameras store 10- to 14-bit data unscaled, and the files do not record it.
    One depth for the set preserves the relative brightness of its images.
    """
    maxima = (int(samples.max()) for samples in samples_by_image if samples is not None)
    maximum = max(maxima, default=0)
    return next(depth for depth in _SENSOR_BIT_DEPTHS if maximum < 2**depth)


def normalize_image(image: Image.Image, bit_depth: int) -> Image.Image:
    """Apply the orientation tag and the color profile. Alpha is dropped, as from an observation.

    Args:
        image: An image in any mode but float.
        bit_depth: The number of significant bits, if `image` has 16-bit samples.
    """
    pixel_aspect_ratio = _get_pixel_aspect_ratio(image)
    samples = read_16_bit_samples(image)
    image.load()  # This orients a TIFF, and clears its tag.
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    profile = image.info.get("icc_profile")
    if image.mode == "F":
        raise ValueError("its pixels are floats, whose range is unknown")
    if samples is not None:
        image = Image.fromarray((samples >> (bit_depth - 8)).astype(np.uint8))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGBA").convert("RGB")
    transform = profile and _build_srgb_transform(profile, image.mode)
    image = transform.apply(image) if transform else image.convert("RGB")
    image = image.resize((round(image.width * pixel_aspect_ratio), image.height))
    # Pillow's `exif_transpose` also rewrites the other tags, and fails on ones that phones mistype.
    if orientation in _TRANSPOSE_BY_ORIENTATION:
        image = image.transpose(_TRANSPOSE_BY_ORIENTATION[orientation])
    return image


def _swap_byte_order(decoder_args: object) -> str | tuple[object, ...]:
    """`decoder_args` is a raw mode such as `RGB;16B`, or a tuple that starts with one."""
    if isinstance(decoder_args, tuple):
        return _swap_byte_order(decoder_args[0]), *decoder_args[1:]
    if decoder_args == "LA;16B":  # Pillow has no LA;16L, so read the four bytes as channels.
        return "RGBA"
    mode, _, byte_order = str(decoder_args).partition(";")
    return f"{mode};{_OPPOSITE_BYTE_ORDER.get(byte_order, byte_order)}"


def _get_pixel_aspect_ratio(image: Image.Image) -> float:
    """Return a pixel's width over its height."""
    if "aspect" in image.info or image.info.get("jfif_unit") == 0:
        # Unitless densities are ffmpeg's sample aspect ratio, in stills from anamorphic video.
        width, height = image.info.get("aspect") or image.info["jfif_density"]
    else:
        height, width = image.info.get("dpi", (1, 1))
    ratio = float(width / height) if height else 1
    return ratio if 1 / _MAX_PIXEL_ASPECT_RATIO <= ratio <= _MAX_PIXEL_ASPECT_RATIO else 1


@functools.lru_cache(maxsize=8)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Phones store a wider gamut than a robot's camera. Returns None for an unusable profile."""
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None
