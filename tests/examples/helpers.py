import subprocess

import imageio_ffmpeg
import numpy as np
from PIL import Image

from rce_vision.envs.interface import CameraSpec
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples.io import load_examples

EXTERNAL_SPEC = EnvSpec("my_module:make_env")
LANDSCAPE_CAMERA = CameraSpec(name="observation", shape=(60, 80, 3))
# Four colors, so that any rotation or reflection is detected.
QUADRANT_COLORS = np.uint8([[[220, 30, 30], [30, 200, 30]], [[30, 30, 220], [230, 230, 230]]])
SCENE = Image.fromarray(QUADRANT_COLORS).resize((320, 240), Image.Resampling.NEAREST)


def load_images(source, camera_spec=LANDSCAPE_CAMERA, **options):
    return load_examples(source, EXTERNAL_SPEC, [camera_spec], **options)


def assert_quadrant_colors(images, expected=QUADRANT_COLORS):
    assert np.abs(images[:, 16::32, 16::32].astype(int) - expected).max() <= 8


def run_ffmpeg(*arguments, stdin=b""):
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *arguments]
    subprocess.run(command, input=stdin, check=True, capture_output=True)


def encode_frames(file, frames, *options, pixel_format="rgb24"):
    """Encode an array with shape (count, height, width, channels) at 6 frames per second."""
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    input_options = ["-f", "rawvideo", "-pix_fmt", pixel_format, "-s", size, "-r", "6", "-i", "-"]
    run_ffmpeg(*input_options, *options, file, stdin=frames.tobytes())
    return file
