"""Directories of example sets, and the names of examples."""

import imageio.v3 as iio
import numpy as np
import pytest

from rce_vision.envs.interface import CameraSpec, EnvInterface, VectorSpec
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples.io import load_named_examples, save_observations
from tests.helpers import make_random_observations

SPEC = EnvSpec("toy", 32)
FRONT, WRIST = (
    CameraSpec(name=name, keys=(name,), shape=(32, 32, 3)) for name in ("front", "wrist")
)
JOINTS = VectorSpec(name="arm.joints", keys=("arm", "joints"), shape=(2,))


@pytest.mark.parametrize(
    ("sensors", "second_name"),
    [
        ((FRONT, WRIST), "b/front/0000.png"),
        ((FRONT, JOINTS), "b/0000.png"),
        ((FRONT, WRIST, JOINTS), "b/front/0000.png"),
        ((JOINTS,), "b#0"),
    ],
)
def test_nested_sets_are_concatenated(tmp_path, caplog, sensors, second_name):
    interface = EnvInterface.make_normalized(2, *sensors)
    rng = np.random.default_rng(0)
    expected = make_random_observations(interface.get_observation_spec(32), 3, rng)
    save_observations(expected[:1], tmp_path / "a", interface, 32)
    save_observations(expected[1:], tmp_path / "b", interface, 32)
    (tmp_path / "notes.txt").touch()
    names, observations = load_named_examples(tmp_path, SPEC, sensors, noun="failure")
    assert np.array_equal(observations, expected)
    assert names[:2] == [str(tmp_path / "a"), str(tmp_path / second_name)]
    assert caplog.messages == [
        f"Using 3 failures from {tmp_path}; skipped 1 of its files: 'notes.txt'"
    ]


def test_video_frames_are_named_by_their_index_in_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("rce_vision.examples.video.MAX_FRAMES", 3)
    file = tmp_path / "clip.mp4"
    iio.imwrite(
        file, [np.full((32, 32, 3), 30 * index, np.uint8) for index in range(8)], plugin="FFMPEG"
    )
    names, observations = load_named_examples(file, SPEC)
    assert names == [f"{file}#{index}" for index in (0, 3, 6)]
    np.testing.assert_allclose(observations.mean((1, 2, 3)), [0, 90, 180], atol=4)
