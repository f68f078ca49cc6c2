"""Matching a dataset to an environment's interface, and the disk cache."""

import concurrent.futures
import os
import shutil

import h5py
import numpy as np
import pytest

from rce_vision.datasets.cache import get_cache_directory
from rce_vision.datasets.episodes import EpisodeConverter
from rce_vision.datasets.loading import load_dataset
from rce_vision.envs.interface import CameraSpec, EnvInterface, VectorSpec
from rce_vision.errors import RceVisionError
from tests.datasets.helpers import create_minari_dataset, make_episodes, make_spec

SPEC = make_spec()


@pytest.fixture
def path(tmp_path):
    return create_minari_dataset(tmp_path, make_episodes())


def make_interface(camera="front", vector="joints", vector_size=2, bound=2, action_size=2):
    return EnvInterface(
        camera_specs=(CameraSpec(name=camera, keys=(camera,), shape=(32, 32, 3)),),
        vector_specs=(VectorSpec(name=vector, keys=(vector,), shape=(vector_size,)),),
        action_shape=(action_size,),
        action_dtype="float32",
        action_low=(-bound,) * action_size,
        action_high=(bound,) * action_size,
    )


@pytest.mark.parametrize(("camera", "keys"), [("wrist", {}), ("hand", {"hand": "arm.wrist"})])
def test_fields_and_actions_follow_the_interface(path, camera, keys):
    dataset = load_dataset(path, SPEC, make_interface(camera), keys=keys)
    observations, actions = dataset.get_episode(-1)
    expected = make_episodes()[-1]
    assert np.array_equal(observations["images"], expected["observations"]["arm"]["wrist"])
    assert np.array_equal(actions, expected["actions"] / 2)
    assert not dataset.actions[dataset.episode_offsets[1:] - 1].any()


def test_actions_beyond_the_declared_bounds_are_clipped(tmp_path):
    episode = make_episodes()[0] | {"actions": np.full((3, 2), 9, np.float32)}
    dataset = load_dataset(
        create_minari_dataset(tmp_path, [episode]), SPEC, make_interface(bound=4)
    )
    assert (dataset.get_episode(0)[1] == 1).all()


@pytest.mark.parametrize(
    ("interface", "keys", "message"),
    [
        (make_interface("top"), {}, r"no camera field 'top'.*\{top: FIELD\}.*front, arm.wrist"),
        (make_interface(vector="pose"), {}, "no vector field 'pose'"),
        (make_interface(vector_size=3), {}, "arm.joints has size 2, .* joints has size 3"),
        (make_interface(action_size=4), {}, "action has size 2, .* has size 4"),
        (make_interface(bound=0.1), {}, "episode 0, field action: .* range of -0.1 to 0.1"),
        (make_interface(), {"frnt": "front"}, "unknown key in dataset_keys 'frnt'"),
        (EnvInterface.make_normalized(2, CameraSpec.make_square(32)), {}, "no camera field"),
    ],
)
def test_mismatched_interface_is_rejected(path, interface, keys, message):
    with pytest.raises(RceVisionError, match=message):
        load_dataset(path, SPEC, interface, keys=keys)


def test_missing_dataset_camera_and_extra_are_reported(path, monkeypatch):
    with pytest.raises(RceVisionError, match="there is no dataset at"):
        load_dataset(path / "data", SPEC)
    with pytest.raises(RceVisionError, match=r"unknown camera 'top'; .*front, arm\.wrist"):
        load_dataset(path, make_spec(cameras=("top",)))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(RceVisionError, match=r"pip install '\.\[minari\]'"):
        load_dataset(path, SPEC)


def test_validation_precedes_decoding(tmp_path, monkeypatch):
    episodes = make_episodes()
    episodes[-1]["observations"]["arm"]["joints"][0] = np.nan
    monkeypatch.delattr(EpisodeConverter, "iterate_observations")
    with pytest.raises(RceVisionError, match=r"episode 2, field arm\.joints"):
        load_dataset(create_minari_dataset(tmp_path, episodes), SPEC, make_interface())


def test_cached_dataset_is_memory_mapped_and_not_converted_again(path, monkeypatch):
    first = load_dataset(path, SPEC)
    assert load_dataset(path, make_spec(image_size=48)).observations.shape == (11, 48, 48, 6)
    monkeypatch.delattr(EpisodeConverter, "iterate_observations")
    second = load_dataset(path, SPEC, first.interface)
    assert second.fingerprint == first.fingerprint
    assert isinstance(second.observations, np.memmap)
    assert not second.observations.flags.writeable


def test_modified_file_replaces_the_cache_entry(path):
    first, file = load_dataset(path, SPEC), path / "data/main_data.hdf5"
    first_observations, status = np.array(first.observations), file.stat()
    with h5py.File(file, "a") as content:
        content["episode_0/observations/front"][0] = 0
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    second = load_dataset(path, SPEC)
    assert second.fingerprint != first.fingerprint
    assert not second.observations[0, ..., :3].any()
    assert np.array_equal(first.observations, first_observations)
    assert len(list(get_cache_directory().glob("*/observations.npy"))) == 1


@pytest.mark.parametrize("name", ["observations.npy", "actions.npy", "manifest.json"])
@pytest.mark.parametrize("size", [0, 140])
def test_truncated_cache_entry_is_rebuilt(path, name, size):
    expected = np.array(load_dataset(path, SPEC).observations)
    os.truncate(next(get_cache_directory().glob(f"*/{name}")), size)
    assert np.array_equal(load_dataset(path, SPEC).observations, expected)


def test_concurrent_loads_and_copies_have_one_fingerprint(path, tmp_path):
    paths = [path] * 3 + [shutil.copytree(path, tmp_path / "copy")]
    with concurrent.futures.ThreadPoolExecutor(len(paths)) as executor:
        datasets = list(executor.map(load_dataset, paths, [SPEC] * len(paths)))
    assert len({dataset.fingerprint for dataset in datasets}) == 1


def test_insufficient_disk_space_is_reported(path, monkeypatch):
    usage = shutil.disk_usage(path)._replace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(RceVisionError, match="XDG_CACHE_HOME"):
        load_dataset(path, SPEC)
