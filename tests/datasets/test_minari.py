"""The Minari reader, against files that Minari writes and against its loader."""

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces

from rce_vision.datasets.loading import load_dataset
from rce_vision.errors import RceVisionError
from tests.datasets.helpers import create_minari_dataset, make_episodes, make_spec, update_json

SPEC = make_spec(cameras=("front", "arm.wrist"), proprioception=("arm.joints",))


@pytest.mark.parametrize("jpeg_encoding", [False, True])
@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_episodes_equal_those_of_the_minari_loader(tmp_path, data_format, jpeg_encoding):
    path = create_minari_dataset(
        tmp_path, make_episodes((3, 1, 300)), data_format=data_format, jpeg_encoding=jpeg_encoding
    )
    dataset = load_dataset(path, SPEC)
    assert (dataset.episode_count, dataset.transition_count) == (3, 304)
    for index, expected in enumerate(minari.MinariDataset(path / "data")):
        observations, actions = dataset.get_episode(index)
        front, arm = expected.observations["front"], expected.observations["arm"]
        assert np.array_equal(observations["images"], np.concatenate([front, arm["wrist"]], -1))
        assert np.array_equal(observations["state"], arm["joints"])
        scaled_actions = [dataset.interface.scale_action(action) for action in actions]
        np.testing.assert_allclose(scaled_actions, expected.actions, atol=1e-6)
    assert dataset.actions.min(0).tolist() == [-1, -1]
    assert dataset.actions.max(0).tolist() == [1, 1]


def test_rewards_and_terminations_are_not_read(tmp_path):
    path = create_minari_dataset(tmp_path, make_episodes())
    expected = load_dataset(path, SPEC).fingerprint
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        for episode in file.values():
            for name in ("rewards", "terminations", "truncations"):
                del episode[name]
    assert load_dataset(path, SPEC).fingerprint == expected


def test_box_observations_and_dict_actions_are_read(tmp_path):
    episode = make_episodes()[0]
    states, actions = episode["observations"]["arm"]["joints"], episode["actions"]
    path = create_minari_dataset(
        tmp_path,
        [episode | {"observations": states, "actions": {"left": actions, "right": -actions}}],
        observation_space=spaces.Box(-9, 9, (2,)),
        action_space=spaces.Dict(left=spaces.Box(-4, 4, (2,)), right=spaces.Box(-4, 4, (2,))),
    )
    spec = make_spec(observation_type="state")
    dataset = load_dataset(path, spec, keys={"action": "right"})
    assert np.array_equal(dataset.observations, states)
    assert dataset.interface.action_high == tuple((-actions).max(0))
    with pytest.raises(RceVisionError, match=r"no action field 'action'.*left, right"):
        load_dataset(path, spec)
    with pytest.raises(RceVisionError, match="no camera field"):
        load_dataset(path, make_spec(), keys={"action": "right"})


@pytest.mark.parametrize(
    ("key", "replace", "message"),
    [
        ("actions", lambda values: values * np.nan, "action: actions must be finite"),
        ("actions", lambda values: values[:, :1], r"action: actions must be .* shape \(2,\)"),
        ("observations/front", None, "front: .*doesn't exist"),
        ("observations/front", lambda values: values[1:], "front: it has 4 frames, .* implies 5"),
        ("observations/front", lambda values: values[:, :16], r"front: .* shape \(16, 32, 3\)"),
        ("observations/front", lambda values: values[:, 0, 0], "front: cannot identify image"),
        ("observations/arm/joints", lambda values: values + np.inf, "arm.joints: .* finite"),
        ("observations/arm/joints", lambda values: values[1:], "arm.joints: it has 4 frames"),
    ],
)
def test_errors_name_the_episode_and_the_field(tmp_path, key, replace, message):
    path = create_minari_dataset(tmp_path, make_episodes())
    with h5py.File(path / "data/main_data.hdf5", "a") as file:
        values = file["episode_2"].pop(key)[:]
        if replace:
            file["episode_2"][key] = replace(values)
    with pytest.raises(RceVisionError, match=f"episode 2, field {message}"):
        load_dataset(path, SPEC)
    assert not list(tmp_path.glob("cache/**/*.npy"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"minari_version": "9.0.0"}, "minari_version '9.0.0'"),
        ({"data_format": "zarr"}, "data_format"),
        ({"total_episodes": 0}, "no episode with at least 2 frames"),
        ({"total_episodes": 4}, "episode 3, field action"),
        ({"action_space": '{"type": "Discrete", "n": 2, "start": 0}'}, "Box of floats"),
        ({"action_space": '{"type": "Graph"}'}, "invalid space"),
        # Minari's loader would construct the environment of `env_spec` to get its spaces.
        ({"observation_space": None, "env_spec": "{}"}, "observation_space"),
    ],
)
def test_invalid_metadata_is_rejected(tmp_path, fields, message):
    path = create_minari_dataset(tmp_path, make_episodes())
    update_json(path / "data/metadata.json", **fields)
    with pytest.raises(RceVisionError, match=message):
        load_dataset(path, SPEC)
