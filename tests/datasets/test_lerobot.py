"""The LeRobot reader, against a dataset that lerobot wrote."""

import numpy as np
import pyarrow.parquet
import pytest
from PIL import Image

from rce_vision.cli.commands import run_command
from rce_vision.datasets.loading import load_dataset
from rce_vision.errors import RceVisionError
from rce_vision.examples.io import load_examples
from tests.datasets.helpers import LEROBOT_SAMPLE, make_spec, update_json
from tests.datasets.lerobot_sample import EPISODE_LENGTHS, HEIGHT, WIDTH, make_frame

SPEC = make_spec(proprioception=("state", "gripper", "tactile"))
VIDEO_DIRECTORY = "videos/observation.images.front/chunk-000"
DATA_FILE = "data/chunk-000/file-000.parquet"
EPISODES_FILE = "meta/episodes/chunk-000/file-000.parquet"
FRONT_PREFIX = "videos/observation.images.front"


def update_table(file, update):
    pyarrow.parquet.write_table(update(pyarrow.parquet.read_table(file)), file)


def update_row(file, row_index, fields):
    def update(table):
        rows = table.to_pylist()
        rows[row_index] |= fields
        return pyarrow.Table.from_pylist(rows)

    update_table(file, update)


def test_every_frame_equals_the_recorded_one():
    dataset = load_dataset(LEROBOT_SAMPLE, SPEC)
    interface = dataset.interface
    assert interface.cameras == ("observation.images.front", "observation.images.wrist")
    assert (interface.action_low, interface.action_high) == ((0, -4, 7), (20, 0, 7))
    assert np.diff(dataset.episode_offsets).tolist() == list(EPISODE_LENGTHS)
    for episode_index in range(dataset.episode_count):
        observations, actions = dataset.get_episode(episode_index)
        for frame_index, observation in enumerate(observations):
            frame = make_frame(episode_index, frame_index)
            expected = interface.preprocess_observation(frame, SPEC.image_size)
            errors = np.abs(observation["images"].astype(int) - expected["images"])
            assert errors[..., :3].mean() < 4  # AV1. The adjacent frames differ by 13.
            assert not errors[..., 3:].any()
            assert np.array_equal(observation["state"], expected["state"])
            if frame_index < len(actions):
                assert np.array_equal(interface.scale_action(actions[frame_index]), frame["action"])


def test_row_order_and_reward_columns_have_no_effect(lerobot_copy):
    update_table(
        lerobot_copy / DATA_FILE,
        lambda table: table[::-1].drop_columns(["next.reward", "next.success"]),
    )
    expected = load_dataset(LEROBOT_SAMPLE, SPEC).fingerprint
    assert load_dataset(lerobot_copy, SPEC).fingerprint == expected
    with pytest.raises(RceVisionError, match=r"unknown proprioception 'next\.reward'"):
        load_dataset(LEROBOT_SAMPLE, make_spec(proprioception=("next.reward",)))


def test_cache_depends_on_the_videos_and_not_on_unrelated_files(lerobot_copy):
    def get_cache_time():
        return load_dataset(lerobot_copy, SPEC).observations.filename.stat().st_mtime_ns

    first = get_cache_time()
    (lerobot_copy / "notes.txt").touch()
    assert get_cache_time() == first
    (lerobot_copy / VIDEO_DIRECTORY / "file-001.mp4").touch()
    assert get_cache_time() != first


def test_single_frame_episodes_are_skipped(lerobot_copy, caplog):
    update_table(lerobot_copy / DATA_FILE, lambda table: table[:6])
    update_row(lerobot_copy / EPISODES_FILE, 1, {"length": 1})
    assert load_dataset(lerobot_copy, SPEC).episode_offsets.tolist() == [0, 5, 11]
    assert "Skipped 1 single-frame" in caplog.text


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: update_json(path / "meta/info.json", codebase_version="v2.1"), "'v2.1'"),
        (lambda path: update_json(path / "meta/info.json", storage_format="lance"), "lance"),
        (lambda path: update_json(path / "meta/info.json", data_path="../a"), "leaves the dataset"),
        (lambda path: (path / "meta/info.json").write_text("{"), "info.json: .*JSON"),
        (lambda path: (path / EPISODES_FILE).unlink(), "lists 1 episodes, but total_episodes"),
        (lambda path: (path / EPISODES_FILE).write_bytes(b"PAR1"), "cannot read .*file-000"),
        (lambda path: (path / DATA_FILE).write_bytes(b"PAR1"), "episode 0, field action"),
        (
            lambda path: (path / VIDEO_DIRECTORY / "file-001.mp4").unlink(),
            "episode 2, field observation.images.front: .*file-001.mp4 is missing",
        ),
        (
            lambda path: (path / VIDEO_DIRECTORY / "file-001.mp4").write_bytes(b"not a video"),
            "episode 2, field observation.images.front",
        ),
        (
            lambda path: update_table(path / DATA_FILE, lambda table: table[:-1]),
            "episode 1, field action: .* has 2 rows, but the episode's length is 3",
        ),
        (
            lambda path: update_row(path / DATA_FILE, 6, {"action": [0, np.nan, 0]}),
            "episode 1, field action: .* row 1, column 1 is nan",
        ),
        (
            lambda path: update_row(path / DATA_FILE, 6, {"observation.state": [0.0]}),
            r"episode 1, field observation.state: .* shape \(2,\)",
        ),
        (
            lambda path: update_row(path / EPISODES_FILE, 0, {f"{FRONT_PREFIX}/to_timestamp": 0.1}),
            "episode 0, field observation.images.front: it has 3 frames",
        ),
        (
            lambda path: update_row(
                path / EPISODES_FILE,
                1,
                {f"{FRONT_PREFIX}/from_timestamp": 0.2, f"{FRONT_PREFIX}/to_timestamp": 0.3},
            ),
            "episode 1, field observation.images.front: .* no frame at 0.267 s",
        ),
    ],
)
def test_invalid_datasets_are_rejected(lerobot_copy, corrupt, message):
    corrupt(lerobot_copy)
    with pytest.raises(RceVisionError, match=message):
        load_dataset(lerobot_copy, SPEC)


def test_extracted_examples_are_the_last_frames_of_the_named_episodes(tmp_path, capsys):
    output_directory = tmp_path / "examples"
    arguments = ["--dataset", str(LEROBOT_SAMPLE), "--proprioception", "state,gripper,tactile"]
    arguments += ["--last-frames", "2", "--out", str(output_directory), "--episodes"]
    for episodes, message in (("3", "has no episode 3"), ("2-1", "expected an index")):
        assert run_command("extract-examples", [*arguments, episodes]) == 2
        assert message in capsys.readouterr().err
    assert run_command("extract-examples", [*arguments, "2", "1-2"]) == 0
    dataset = load_dataset(LEROBOT_SAMPLE, SPEC)
    examples = load_examples(output_directory, SPEC, dataset.interface.sensors)
    assert np.array_equal(examples, dataset.observations[[6, 7, 12, 13]])
    with Image.open(output_directory / "observation.images.front/0000002-0000005.png") as image:
        assert image.size == (WIDTH, HEIGHT)
