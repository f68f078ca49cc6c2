"""The shuffle buffer over a dataset."""

import functools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rce_vision.datasets.dataset import Dataset
from rce_vision.envs.observations import ObservationSpec
from rce_vision.errors import RceVisionError
from rce_vision.replay.buffer import ReplayBuffer
from rce_vision.replay.dataset_stream import DatasetStream


def make_stream(lengths, max_capacity):
    """Each observation is its row index."""
    rows = np.arange(sum(lengths), dtype=np.float32)[:, None]
    dataset = Dataset(None, rows, rows, np.cumsum([0, *lengths]), "")
    build_buffer = functools.partial(
        ReplayBuffer,
        observation_spec=ObservationSpec(0, 0, 1),
        action_size=1,
        max_shift=0,
        device=torch.device("cpu"),
    )
    order = np.arange(len(lengths))[::-1]
    return DatasetStream(dataset, order, max_capacity, build_buffer, lambda episode: episode)


def get_rows(stream):
    return stream.buffer.subsample_states(stream.buffer.capacity)[:, 0].tolist()


@given(
    lengths=st.lists(st.integers(2, 9), min_size=1, max_size=12),
    max_capacity=st.integers(9, 40),
    increments=st.lists(st.integers(0, 60), min_size=1, max_size=6),
)
def test_the_contents_depend_only_on_the_latest_position(lengths, max_capacity, increments):
    continued, resumed = make_stream(lengths, max_capacity), make_stream(lengths, max_capacity)
    for position in np.cumsum(increments):
        continued.seek(position)
    resumed.seek(sum(increments))
    assert get_rows(continued) == get_rows(resumed)
    assert len(set(get_rows(resumed))) == min(max_capacity, sum(lengths))


def test_every_row_of_a_large_dataset_passes_through_a_small_buffer():
    stream, seen_rows = make_stream([5] * 40, max_capacity=20), set()
    for position in range(0, 200, 10):
        stream.seek(position)
        seen_rows.update(get_rows(stream))
    assert stream.buffer.capacity == 20
    assert seen_rows == set(range(200))


def test_an_episode_that_exceeds_the_buffer_is_named():
    with pytest.raises(RceVisionError, match="at least 30, to hold episode 1 "):
        make_stream([5, 30, 5], max_capacity=20)
