import numpy as np
import pytest
from PIL import Image, ImageOps

from rce_vision import RceVisionError
from rce_vision.envs.interface import CameraSpec
from rce_vision.examples import video
from rce_vision.examples.io import load_examples
from tests.examples.helpers import (
    EXTERNAL_SPEC,
    LANDSCAPE_CAMERA,
    SCENE,
    assert_quadrant_colors,
    encode_frames,
    load_images,
    run_ffmpeg,
)

SMALL_SCENE = SCENE.resize((160, 120))


def write_video(file, *options, frame_count=12, image=SMALL_SCENE):
    return encode_frames(file, np.stack([image] * frame_count), *options, "-pix_fmt", "yuv420p")


def test_video_is_rotated_subsampled_and_limited_in_duration(tmp_path, monkeypatch, caplog):
    raw = write_video(tmp_path / "raw.mp4", image=SMALL_SCENE.transpose(Image.Transpose.ROTATE_270))
    rotated, streamed = tmp_path / "my clip: 1.MOV", tmp_path / "no duration.mkv"
    run_ffmpeg("-display_rotation", "90", "-i", raw, "-c", "copy", rotated)
    write_video(streamed, "-live", "1")
    for file in (rotated, streamed):
        images = load_images(file)
        assert len(images) == 12
        assert_quadrant_colors(images)
    assert not caplog.text
    monkeypatch.setattr(video, "MAX_FRAMES", 4)
    assert len(load_images(rotated)) == len(load_images(streamed)) == 4
    monkeypatch.setattr(video, "MAX_SECONDS", 1)
    for file in (rotated, streamed):
        with pytest.raises(RceVisionError, match=f"{file.name} is longer than"):
            load_images(file)


def test_hdr_video_keeps_its_colors(tmp_path):
    to_hlg = "zscale=tin=bt709:pin=bt709:min=170m:t=arib-std-b67:p=bt2020:m=bt2020nc:npl=203"
    sdr = write_video(tmp_path / "a.mp4")
    run_ffmpeg("-i", sdr, "-vf", to_hlg, "-pix_fmt", "yuv420p10le", tmp_path / "b.mov")
    assert_quadrant_colors(load_images(tmp_path / "b.mov"))


VARIABLE_RATE = ("-vf", "setpts=N*N", "-fps_mode", "vfr")
LONG_AUDIO = ("-f", "lavfi", "-i", "anullsrc=r=8000:cl=mono:d=9")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mkv", VARIABLE_RATE),
        ("a.webm", VARIABLE_RATE),
        ("a.mp4", VARIABLE_RATE),
        ("a.gif", VARIABLE_RATE),
        ("a.mp4", LONG_AUDIO),
        ("a.mkv", LONG_AUDIO),
        ("a.avi", LONG_AUDIO),
        ("a.mkv", ("-output_ts_offset", "100")),
        ("a.mp4", ("-f", "mpegts")),
        ("a.mp4", ("-f", "h264")),
    ],
)
def test_every_frame_of_a_complete_video_is_read(tmp_path, name, options):
    assert len(load_images(write_video(tmp_path / name, *options))) == 12


@pytest.mark.parametrize(
    ("name", "size", "ratio"),
    [
        ("a.mp4", (120, 120), "2"),
        ("a.mkv", (240, 60), "1/2"),
        ("a.png", (120, 120), "2"),
        ("a.jpg", (120, 120), "2"),
    ],
)
def test_non_square_pixels_are_resampled(tmp_path, name, size, ratio):
    stored = ImageOps.expand(SMALL_SCENE, (40, 0)).resize(size)
    file = tmp_path / name
    encode_frames(file, np.stack([stored]), "-vf", f"setsar={ratio}")
    assert np.abs(load_images(file).astype(int) - load_images([SMALL_SCENE])).mean() < 5


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", ("-movflags", "faststart")), ("a.mkv", LONG_AUDIO)]
)
def test_truncated_video_is_rejected(tmp_path, name, options):
    file = write_video(tmp_path / name, *options, "-g", "1", frame_count=60)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(RceVisionError, match=f"{name} is empty or truncated"):
        load_images(file)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_with_a_video_suffix_is_rejected(tmp_path, playlist):
    write_video(tmp_path / "other.mp4")
    (tmp_path / "a.mp4").write_text(playlist)
    with pytest.raises(RceVisionError, match=r"a\.mp4: .* not a video file"):
        load_images(tmp_path / "a.mp4")


def test_videos_of_two_cameras_can_differ_in_length(tmp_path):
    write_video(tmp_path / "front.mp4", frame_count=12)
    write_video(tmp_path / "wrist.mp4", frame_count=13)
    camera_specs = [
        CameraSpec(name=name, keys=(name,), shape=LANDSCAPE_CAMERA.shape)
        for name in ("front", "wrist")
    ]
    assert load_examples(tmp_path, EXTERNAL_SPEC, camera_specs).shape == (12, 64, 64, 6)
