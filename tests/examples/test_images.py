import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, ImageOps

from rce_vision import RceVisionError
from rce_vision.envs.interface import CameraSpec, EnvInterface
from tests.examples.helpers import (
    LANDSCAPE_CAMERA,
    QUADRANT_COLORS,
    SCENE,
    assert_quadrant_colors,
    encode_frames,
    load_images,
)

SQUARE_CAMERA = CameraSpec.make_square(64)


@given(
    height=st.integers(8, 150),
    width=st.integers(8, 150),
    channels=st.sampled_from([1, 3, 4]),
    channels_first=st.booleans(),
)
def test_saved_observation_matches_the_preprocessed_observation(
    tmp_path_factory, height, width, channels, channels_first
):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, channels), dtype=np.uint8)
    observation = np.moveaxis(pixels, 2, 0) if channels_first and channels < 4 else pixels
    camera_spec = CameraSpec(name="observation", shape=observation.shape)
    expected = EnvInterface.make_normalized(1, camera_spec).preprocess_observation(observation, 64)
    directory = tmp_path_factory.mktemp("set")
    Image.fromarray(pixels.squeeze()).save(directory / "one.png")
    np.save(directory / "all.npy", [observation])
    for source in (directory, directory / "all.npy", [observation], pixels[None]):
        assert np.array_equal(load_images(source, camera_spec)[0], expected)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("IMG 1.JPG", "RGB"),
        ("IMG 1.HEIC", "RGB"),
        ("a.jpeg", "CMYK"),
        ("é.png", "RGBA"),
        ("a.PNG", "P"),
        ("a.webp", "RGB"),
        ("a.tif", "RGB"),
    ],
)
def test_every_format_decodes_to_the_same_colors(tmp_path, name, mode):
    SCENE.convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name)
    for other in ("._a.jpg", "Thumbs.db", "desktop.ini", "IMG 1.MOV", "notes.txt"):
        (tmp_path / other).write_bytes(b"\0")
    (tmp_path / "__MACOSX.png").mkdir()
    images = load_images(tmp_path)
    assert len(images) == 1
    assert_quadrant_colors(images)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.heic"])
def test_orientation_tag_is_applied(tmp_path, orientation, name):
    image = SCENE.resize((96, 96))
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / name, exif=image.getexif().tobytes())
    expected = load_images([np.asarray(ImageOps.exif_transpose(image))])
    assert_quadrant_colors(load_images(tmp_path), expected[:, 16::32, 16::32])


def test_color_profile_is_applied(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    SCENE.save(tmp_path / "a.png", icc_profile=swapped)
    assert_quadrant_colors(load_images(tmp_path), QUADRANT_COLORS[..., ::-1])
    SCENE.save(tmp_path / "a.png", icc_profile=b"damaged")
    assert_quadrant_colors(load_images(tmp_path))


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 14, 16])
def test_bit_depth_is_inferred_for_the_set_rather_than_each_image(tmp_path, bit_depth):
    for level in (0x10, 0x80):
        samples = np.full((64, 64), level * 0x101 >> (16 - bit_depth), np.uint16)
        Image.fromarray(samples).save(tmp_path / f"{level:x}.png")
    assert [np.unique(image).tolist() for image in load_images(tmp_path)] == [[0x10], [0x80]]


@pytest.mark.parametrize("bit_depth", [12, 16])
@pytest.mark.parametrize(
    ("name", "pixel_format", "channels", "options"),
    [
        ("a.png", "rgb48le", 3, ()),
        ("a.png", "rgba64le", 4, ()),
        ("a.png", "ya16le", 2, ()),
        ("a.tif", "rgb48le", 3, ("-compression_algo", "raw")),
        ("a.tif", "rgb48le", 3, ("-compression_algo", "deflate")),
    ],
)
def test_16_bit_color_keeps_its_top_8_significant_bits(
    tmp_path, name, pixel_format, channels, options, bit_depth
):
    samples = np.random.default_rng(0).integers(2**bit_depth, size=(1, 64, 64, channels))
    file = encode_frames(
        tmp_path / name, samples.astype("<u2"), *options, pixel_format=pixel_format
    )
    expected = samples[..., : 1 if channels == 2 else 3] >> (bit_depth - 8)
    assert (load_images(file) == expected).all()
    with Image.open(file) as image:
        assert (load_images([image]) == expected).all()


@pytest.mark.parametrize("margins", [((0, 0), (100, 100)), ((45, 45), (0, 0))])
def test_similar_aspect_ratio_is_center_cropped(margins):
    assert np.array_equal(load_images([np.pad(SCENE, (*margins, (0, 0)))]), load_images([SCENE]))


@pytest.mark.parametrize("size", [(400, 300), (300, 400), (300, 200), (200, 300), (320, 180)])
def test_common_aspect_ratios_suit_a_square_camera(size):
    assert_quadrant_colors(load_images([SCENE.resize(size)], SQUARE_CAMERA))


@pytest.mark.parametrize(
    ("size", "camera_spec", "percent"),
    [
        ((300, 400), LANDSCAPE_CAMERA, 44),
        ((180, 320), SQUARE_CAMERA, 44),
        ((400, 300), CameraSpec(name="observation", shape=(80, 60, 3)), 44),
        ((800, 300), LANDSCAPE_CAMERA, 50),
    ],
)
def test_crop_that_could_remove_the_goal_is_rejected(tmp_path, size, camera_spec, percent):
    image = SCENE.resize(size)
    image.save(tmp_path / "a.jpg")
    video = encode_frames(tmp_path / "a.mp4", np.stack([image]))
    for source, name in ((tmp_path, "a.jpg"), (video, "a.mp4"), ([image], "examples")):
        with pytest.raises(RceVisionError, match=f"{name} has .* discard {percent}% .* Retake"):
            load_images(source, camera_spec)


def test_wide_integer_images_with_a_batch_axis_are_converted():
    assert np.array_equal(load_images([np.int64(SCENE)[None]]), load_images([SCENE]))


def test_grayscale_camera_gets_grayscale_examples():
    images = load_images([SCENE], CameraSpec(name="observation", shape=(60, 80)))
    assert not np.ptp(images, axis=-1).any()


def write_truncated_image(file):
    SCENE.save(file)
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 3 // 4])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("z.jpg", write_truncated_image, "cannot read the image .*z.jpg"),
        ("z.heic", write_truncated_image, "cannot read the image .*z.heic"),
        ("z.png", lambda file: file.touch(), "cannot read the image .*z.png"),
        ("z.png", lambda file: file.symlink_to("absent"), "cannot read the image .*z.png"),
        ("z.png", os.mkfifo, "cannot read the image .*z.png"),
        ("z.png", lambda file: Image.new("1", (12_000, 11_000)).save(file), "z.png has more than"),
        ("z.png", lambda file: Image.new("1", (14_000, 14_000)).save(file), "z.png has more than"),
        ("z.DNG", lambda file: file.touch(), "z.DNG: export it as JPEG"),
    ],
)
def test_invalid_file_in_a_directory_is_named(tmp_path, name, write, message):
    SCENE.save(tmp_path / "valid.png")
    write(tmp_path / name)
    with pytest.raises(RceVisionError, match=message):
        load_images(tmp_path)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.mp4", lambda file: file.write_text("text"), "cannot read the video .*a.mp4"),
        ("a.npy", lambda file: np.save(file, np.array([{}])), "cannot read the array .*a.npy"),
        ("a.npy", lambda file: file.touch(), "cannot read the array .*a.npy"),
        ("a.npy", lambda file: np.save(file, np.zeros((0, 9, 9, 3))), "not 0 .*a.npy"),
        ("a.npy", lambda file: np.save(file, np.zeros((60, 80, 3), np.uint8)), "first axis"),
        ("a.zip", lambda file: file.touch(), "a.zip is not a directory"),
    ],
)
def test_invalid_single_file_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(RceVisionError, match=message):
        load_images(tmp_path / name)
