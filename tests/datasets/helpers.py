import json
import warnings
from pathlib import Path

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from rce_vision.envs.spec import EnvSpec

LEROBOT_SAMPLE = Path(__file__).parent / "samples" / "lerobot"
IMAGE_SPACE = spaces.Box(0, 255, (32, 32, 3), np.uint8)
OBSERVATION_SPACE = spaces.Dict(
    front=IMAGE_SPACE, arm=spaces.Dict(wrist=IMAGE_SPACE, joints=spaces.Box(-9, 9, (2,)))
)
ACTION_SPACE = spaces.Box(-4, 4, (2,))


def make_spec(**fields):
    return EnvSpec("offline", **{"image_size": 32} | fields)


def make_episodes(step_counts=(3, 1, 4), seed=0):
    """Return the keyword arguments of an `EpisodeBuffer` for each episode."""
    rng = np.random.default_rng(seed)
    return [
        {
            "observations": {
                "front": rng.integers(256, size=(count + 1, 32, 32, 3), dtype=np.uint8),
                "arm": {
                    "wrist": rng.integers(256, size=(count + 1, 32, 32, 3), dtype=np.uint8),
                    "joints": rng.normal(size=(count + 1, 2)).astype(np.float32),
                },
            },
            "actions": rng.uniform(-2, 2, (count, 2)).astype(np.float32),
            "rewards": [0.0] * count,
            "terminations": [False] * count,
            "truncations": [False] * count,
        }
        for count in step_counts
    ]


def create_minari_dataset(directory, episodes, **options):
    """Write a dataset through Minari's public API, and return its root directory."""
    defaults = {
        "observation_space": OBSERVATION_SPACE,
        "action_space": ACTION_SPACE,
        "jpeg_encoding": False,
    }
    buffers = [EpisodeBuffer(**episode) for episode in episodes]
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setenv("MINARI_DATASETS_PATH", str(directory))
        minari.create_dataset_from_buffers("logs-v0", buffers, **defaults | options)
    return directory / "logs-v0"


def update_json(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))
