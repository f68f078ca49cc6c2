import errno
import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from rce_vision import RceVisionError
from rce_vision.envs.interface import STATES, CameraSpec, EnvInterface, VectorSpec
from rce_vision.envs.observations import concatenate_observations
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.tasks.corruption import CorruptionConfig
from rce_vision.examples import generation
from rce_vision.examples.generation import generate_examples, save_examples
from rce_vision.examples.io import load_examples, save_observations
from rce_vision.examples.manifest import build_manifest, is_generated_set
from rce_vision.utils.filesystem import populate_directory, validate_unused_directory

SPEC = EnvSpec("clearing")
HAND = VectorSpec(name="hand", shape=(1,))


@pytest.fixture(scope="module")
def examples():
    return generate_examples(SPEC, 5, seed=3)


@pytest.fixture(scope="module")
def saved_directory(examples, tmp_path_factory):
    directory = tmp_path_factory.mktemp("set")
    save_examples(examples, directory, SPEC, seed=3)
    return directory


@pytest.fixture
def directory(saved_directory, tmp_path):
    return shutil.copytree(saved_directory, tmp_path / "set")


def edit_manifest(directory, **changes):
    file = directory / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def write_manifest(directory, arrays, spec=SPEC):
    manifest = build_manifest(arrays, spec, 0, CorruptionConfig())
    (directory / "manifest.json").write_text(manifest.model_dump_json())


def write_synthetic_set(directory, cameras):
    """Write six examples, each with its index as its hand state. Return them and their sensors."""
    sensors = [*(CameraSpec(name=name, shape=(64, 64, 3)) for name in cameras), HAND]
    shape = (len(cameras), 6, 64, 64, 3)
    images = list(np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    observations = concatenate_observations(images, [np.arange(6)[:, None]])
    save_observations(observations, directory, EnvInterface.make_normalized(1, *sensors), 64)
    write_manifest(directory, dict(zip(cameras, images, strict=True)))
    return observations, sensors


def test_seed_determines_the_set_and_it_loads_exactly(examples, directory, caplog):
    assert np.array_equal(load_examples(directory, SPEC), examples)
    assert not caplog.text
    assert np.array_equal(generate_examples(SPEC, 5, seed=3), examples)
    assert not np.array_equal(generate_examples(SPEC, 5, seed=4), examples)
    assert Image.open(directory / "contact_sheet.jpg").size == (5 * 66 - 2, 64)


@pytest.mark.parametrize(
    "spec",
    [SPEC, EnvSpec("push-v3", proprioception=("hand",)), EnvSpec("sawyer_lift")],
    ids=lambda spec: spec.task,
)
def test_workers_generate_the_same_examples(spec, monkeypatch):
    monkeypatch.setattr(generation, "_MIN_SECONDS_PER_WORKER", 1e-9)
    monkeypatch.setattr(generation, "_EXAMPLES_PER_COMMAND", 2)
    with mock.patch.object(generation, "VectorEnv", wraps=generation.VectorEnv) as vector_env:
        serial, parallel = (generate_examples(spec, 10, seed=3, workers=count) for count in (0, 2))
    vector_env.assert_called_once_with(spec, 2, 2)
    assert serial.tobytes() == parallel.tobytes()


def test_set_without_a_manifest_is_a_plain_directory(examples, directory):
    (directory / "manifest.json").unlink()
    Image.fromarray(examples[0]).convert("RGBA").save(directory / "0000.png")
    (directory / "0004.png").rename(directory / "é last.PNG")
    for other in (".DS_Store", "._0001.png", "Thumbs.db"):
        (directory / other).write_bytes(b"\0")
    assert np.array_equal(load_examples(directory, SPEC), examples)
    assert not is_generated_set(directory)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_manifest_saved_on_windows_is_read(examples, directory, encoding):
    file = directory / "manifest.json"
    file.write_text(file.read_text(), encoding=encoding, newline="\r\n")
    assert is_generated_set(directory)
    assert np.array_equal(load_examples(directory, SPEC), examples)


def test_deleted_moved_and_copied_images_leave_a_generated_set(examples, directory, caplog):
    (directory / "0001.png").unlink()
    (directory / "rejected").mkdir()
    (directory / "0003.png").rename(directory / "rejected/0003.png")
    shutil.copy(directory / "0000.png", directory / "copy.png")
    assert np.array_equal(load_examples(directory, SPEC), examples[[0, 2, 4]])
    assert is_generated_set(directory)
    assert "'copy.png', 'rejected/0003.png'" in caplog.text


@settings(max_examples=20)
@given(
    deleted=st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=1, max_size=2),
    renumber=st.booleans(),
)
def test_deletion_keeps_cameras_and_state_rows_aligned(tmp_path_factory, deleted, renumber):
    directory, cameras = tmp_path_factory.mktemp("set"), ("front", "wrist")[: len(deleted)]
    observations, sensors = write_synthetic_set(directory, cameras)
    for camera, indices in zip(cameras, deleted, strict=True):
        camera_directory = directory / camera if len(cameras) > 1 else directory
        for index in indices:
            (camera_directory / f"{index:04d}.png").unlink()
        for index, file in enumerate(sorted(camera_directory.glob("*.png")) if renumber else ()):
            file.rename(camera_directory / f"{index:04d}.png")
    expected = np.delete(observations, list(set().union(*deleted)))
    assert np.array_equal(load_examples(directory, SPEC, sensors), expected)


def test_set_without_example_hashes_is_aligned_by_file_name(tmp_path):
    observations, sensors = write_synthetic_set(tmp_path, ["pixels"])
    edit_manifest(tmp_path, example_hashes={})
    (tmp_path / "0002.png").unlink()
    expected = np.delete(observations, 2)
    assert np.array_equal(load_examples(tmp_path, SPEC, sensors), expected)
    np.save(tmp_path / "hand.npy", expected["state"])
    assert np.array_equal(load_examples(tmp_path, SPEC, sensors), expected)
    Image.new("RGB", (64, 64)).save(tmp_path / "photo.png")
    with pytest.raises(RceVisionError, match=r"photo\.png was added"):
        load_examples(tmp_path, SPEC, sensors)


def test_one_camera_of_a_two_camera_set_can_be_used(tmp_path):
    observations, sensors = write_synthetic_set(tmp_path, ["front", "wrist"])
    loaded = load_examples(tmp_path, SPEC, [sensors[1]])
    assert np.array_equal(loaded, observations["images"][..., 3:])
    with pytest.raises(RceVisionError, match="cameras front, wrist, not side"):
        load_examples(tmp_path, SPEC, [CameraSpec(name="side", shape=(64, 64, 3))])


def test_rows_can_be_deleted_from_generated_states(tmp_path):
    spec, states = EnvSpec("sawyer_push"), np.arange(8, dtype=np.float32).reshape(4, 2)
    write_manifest(tmp_path, {STATES: states}, spec)
    np.save(tmp_path / "states.npy", states[1:])
    loaded = load_examples(tmp_path, spec, [VectorSpec(name=STATES, shape=(2,))])
    assert np.array_equal(loaded, states[1:])


def truncate_manifest(directory):
    file = directory / "manifest.json"
    file.write_bytes(file.read_bytes()[:100])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: Image.new("RGB", (64, 64)).save(path / "0001.png"), "0001.png was added"),
        (lambda path: (path / "0001.png").write_text("text"), "cannot read .*0001.png"),
        (lambda path: (path / "manifest.json").write_text(""), "damaged or unfinished"),
        (truncate_manifest, "damaged or unfinished"),
        (lambda path: edit_manifest(path, task="random_size"), "examples of 'random_size'"),
        (lambda path: edit_manifest(path, task="os:abort"), "examples of 'os:abort'"),
        (lambda path: edit_manifest(path, camera={"fovy": 1}), "another camera"),
        (lambda path: edit_manifest(path, rendering="stock"), "stock rendering, not fast"),
        (lambda path: edit_manifest(path, image_size=32), "image_size 32, not 64"),
        (lambda path: edit_manifest(path, format_version=2), "format version 2"),
        (lambda path: edit_manifest(path, format_version="2"), "format version 2"),
        (lambda path: edit_manifest(path, count="many"), "count: .*integer"),
        (lambda path: edit_manifest(path, count=4), "count=4 hashes"),
        (lambda path: [file.unlink() for file in path.iterdir()], "contains no images"),
    ],
)
def test_invalid_set_is_rejected_with_the_cause(directory, corrupt, message):
    corrupt(directory)
    with pytest.raises(RceVisionError, match=message):
        load_examples(directory, SPEC)


def test_existing_set_is_never_overwritten(examples, directory):
    with pytest.raises(RceVisionError, match="already exists"):
        save_examples(examples[::-1], directory, SPEC, seed=0)
    assert np.array_equal(load_examples(directory, SPEC), examples)


@pytest.mark.parametrize(
    ("method", "error"),
    [("write_text", OSError(errno.ENOSPC, "No space left")), ("replace", KeyboardInterrupt())],
)
def test_failed_save_leaves_the_directory_empty(examples, tmp_path, monkeypatch, method, error):
    def raise_error(*_, **__):
        raise error

    monkeypatch.setattr(Path, method, raise_error)
    with pytest.raises(type(error)):
        save_examples(examples, tmp_path, SPEC, seed=3)
    assert not list(tmp_path.iterdir())


def test_files_staged_by_a_killed_process_are_ignored_and_removed(tmp_path):
    with populate_directory(tmp_path / "first", "marker") as staging_directory:
        (staging_directory / "marker").touch()
        killed = shutil.copytree(tmp_path / "first", tmp_path / "killed")
    validate_unused_directory(killed)
    with populate_directory(killed, "marker") as staging_directory:
        (staging_directory / "marker").write_text("complete")
    assert [file.read_text() for file in killed.iterdir()] == ["complete"]
