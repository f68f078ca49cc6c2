import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rce_vision import RceVisionError
from rce_vision.envs.observations import ObservationSpec, to_float_rows
from rce_vision.replay.archive import ReplayArchive
from rce_vision.replay.buffer import Episode, ReplayBuffer, Transitions
from rce_vision.replay.storage import ImageStorage, ObservationStorage
from tests.helpers import make_random_observations

CPU = torch.device("cpu")
EPISODE_LENGTHS = st.lists(st.integers(1, 9), min_size=1, max_size=12)
CAPACITIES = st.integers(10, 40)
SPECS = [ObservationSpec(4), ObservationSpec(4, 0, 5), ObservationSpec(4, 2, 3)]


def make_indexed_episode(index, steps):
    """Each image's color is (index, step, 0), and each action is (index, step)."""
    colors = np.array([(index, step, 0) for step in range(steps + 1)], np.uint8)
    images = np.broadcast_to(colors[:, None, None], (steps + 1, 4, 4, 3))
    return Episode(images, colors[:-1, :2].astype(np.float32))


@given(lengths=EPISODE_LENGTHS, capacity=CAPACITIES, n_step=st.integers(1, 12))
def test_samples_stay_inside_episodes_and_cover_the_buffer(lengths, capacity, n_step):
    replay = ReplayBuffer(capacity, ObservationSpec(4), 2, 1, CPU)
    rng, history = np.random.default_rng(0), []
    horizons = np.array([[1], [n_step]]).repeat(1000, axis=1)
    for index, steps in enumerate(lengths):
        replay.add(make_indexed_episode(index, steps))
        history += [(index, step) for step in range(steps + 1)]
        _, batch = replay.sample(np.stack([horizons] * 2), rng)
        episode, step, _ = batch.observations.images[:, 0, 0].numpy().T.astype(int)
        next_colors = batch.next_observations.images[:, 0, 0].view(2, -1, 3).numpy()
        n_steps = batch.n_steps.numpy()

        assert np.array_equal(batch.actions.T, [episode, step])
        assert np.array_equal(n_steps, np.minimum(horizons, np.take(lengths, episode) - step))
        assert (next_colors[..., 0] == episode).all()
        assert (next_colors[..., 1] == step + n_steps).all()
        # Exactly the last `capacity` observations are stored, each once.
        stored = {(i, t) for i, t in history[-capacity:] if t < lengths[i]}
        assert set(zip(episode, step, strict=True)) == stored
        final = [(i, t) for i, t in reversed(history[-capacity:]) if t == lengths[i]]
        assert np.array_equal(replay.get_latest_final_images(3)[:, 0, 0, :2], final[:3])


@given(lengths=EPISODE_LENGTHS, capacity=CAPACITIES)
def test_fixed_indices_come_from_the_top_episodes(lengths, capacity):
    replay, rng = ReplayBuffer(capacity, ObservationSpec(4), 2, 1, CPU), np.random.default_rng(0)
    ranks, scores, history = rng.permutation(len(lengths)), np.zeros(capacity), []
    for index, steps in enumerate(lengths):
        replay.add(make_indexed_episode(index, steps))
        for step in range(steps + 1):
            scores[len(history) % capacity] = ranks[index] if step else -99 * ranks[index]
            history.append((index, step))
    stored = {(i, t) for i, t in history[-capacity:] if t < lengths[i]}
    top = sorted({i for i, _ in stored}, key=lambda i: -ranks[i])[:2]

    indices = replay.find_top_episodes(scores[: len(history)], 2)
    (batch,) = replay.sample(np.ones((1, 1, len(indices) + 5), int), rng, indices[None])
    first_actions = set(map(tuple, batch.actions[: len(indices)].tolist()))
    assert first_actions == {(i, t) for i, t in stored if i in top}


@pytest.mark.parametrize("spec", SPECS)
@given(
    rounds=st.lists(st.lists(st.integers(1, 9), max_size=3), min_size=1, max_size=6),
    capacity=CAPACITIES,
    label_dim=st.integers(0, 3),
)
def test_the_archive_restores_the_same_buffer(tmp_path_factory, spec, rounds, capacity, label_dim):
    directory, rng = tmp_path_factory.mktemp("archive"), np.random.default_rng(0)
    replays = [ReplayBuffer(capacity, spec, 2, 1, CPU, label_dim=label_dim) for _ in range(2)]
    archive = ReplayArchive(directory, replays[0])
    for lengths in [[1], *rounds]:
        for length in lengths:
            episode = Episode(
                make_random_observations(spec, length + 1, rng),
                rng.random((length, 2), np.float32),
                rng.random((length, label_dim), np.float32) if label_dim else None,
            )
            archive.compress_episodes([episode])
            replays[0].add(episode)
        archive.delete_unused_chunks(chunks := archive.write_chunk())
    ReplayArchive(directory, replays[1]).restore(chunks, lambda episode: episode)
    horizons = np.full((1, 1, 300), 2)
    batches = [next(replay.sample(horizons, np.random.default_rng(0))) for replay in replays]
    torch.testing.assert_close(*batches, atol=0, rtol=0)


@pytest.mark.parametrize("spec", SPECS)
def test_version_1_rows_decode_to_the_same_observations(spec):
    observations = make_random_observations(spec, 3, np.random.default_rng(0))
    rows = to_float_rows(observations).reshape(3, -1).view(np.uint8)
    assert np.array_equal(spec.from_bytes(rows), observations)


@pytest.mark.parametrize("shift", [0, 2])
def test_a_crop_is_the_shifted_image_with_replicate_padding(shift):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    storage = ObservationStorage(2, ObservationSpec(8), shift, CPU)
    storage.write(np.arange(2), images)
    shifted = [(np.arange(8) + offset).clip(0, 7) for offset in range(-shift, shift + 1)]
    expected = {images[1][rows][:, columns].tobytes() for rows in shifted for columns in shifted}
    (batch,) = storage.read_batches(np.ones((1, 600), int), rng)
    assert {image.tobytes() for image in batch.images.numpy()} == expected


def test_a_buffer_too_large_for_memory_is_rejected():
    with pytest.raises(RceVisionError, match="lower replay_size"):
        ImageStorage(10**12, ObservationSpec(64), 2, CPU)


def test_a_batch_has_no_reward_and_by_default_no_labels():
    fields = {field.name for field in dataclasses.fields(Episode)} | set(Transitions._fields)
    assert fields == {"observations", "actions", "next_observations", "n_steps", "labels"}
    replay = ReplayBuffer(10, ObservationSpec(4), 2, 1, CPU)
    replay.add(dataclasses.replace(make_indexed_episode(0, 3), labels=np.ones((3, 1))))
    assert next(replay.sample(np.ones((1, 1, 2), int), np.random.default_rng(0))).labels is None


@given(lengths=EPISODE_LENGTHS, capacity=CAPACITIES)
def test_a_frame_stack_stays_within_the_stored_part_of_its_episode(lengths, capacity):
    replay, history = ReplayBuffer(capacity, ObservationSpec(4), 2, 1, CPU, frame_stack=3), []
    for index, steps in enumerate(lengths):
        replay.add(make_indexed_episode(index, steps))
        history += [(index, step) for step in range(steps + 1)]
    first_stored = dict(reversed(history[-capacity:]))
    (batch,) = replay.sample(np.full((1, 1, 200), 2), np.random.default_rng(0))
    for observations in (batch.observations, batch.next_observations):
        for stack in observations.images[:, 0, 0, :2].view(-1, 3, 2).tolist():
            index, step = stack[0]
            assert stack == [[index, max(step - age, first_stored[index])] for age in range(3)]


def test_a_frame_stack_shares_its_shift():
    rng = np.random.default_rng(0)
    replay = ReplayBuffer(10, ObservationSpec(8, 2), 1, 2, CPU, frame_stack=2)
    constant = rng.integers(256, size=(1, 8, 8, 6), dtype=np.uint8).repeat(3, axis=0)
    replay.add(Episode(constant, np.zeros((2, 1), np.float32)))
    images = next(replay.sample(np.ones((1, 1, 20), int), rng)).observations.images
    assert images[::2].equal(images[1::2])
    assert len(images.unique(dim=0)) > 5
