"""Short runs of a tiny network on a toy task, at a fraction of the cost of runs on `clearing`.

Use them wherever the simulator is irrelevant. As on `clearing`, a round has 48 steps.
"""

import gymnasium
import numpy as np

from tests.helpers import train_briefly, train_until_interrupted
from tests.toy import Toy, sample_observations

TINY_NETWORK = {"image_size": 32, "channels": 4, "feature_size": 8, "hidden_size": 16}

# Unlike a function, an id need not be given again to resume a run.
gymnasium.register(
    "SquareToy-v0",
    Toy,
    kwargs={"observation_space": gymnasium.spaces.Box(0, 255, (32, 32, 3), np.uint8)},
)
TOY_EXAMPLES = sample_observations(gymnasium.make("SquareToy-v0").unwrapped)
TOY_RUN_SETTINGS = TINY_NETWORK | {
    "env": "SquareToy-v0",
    "examples": TOY_EXAMPLES,
    "envs": 6,
    "roughen": False,
}


def train_toy(out, **settings):
    return train_briefly(out, **TOY_RUN_SETTINGS | settings)


def train_toy_until_interrupted(out, at_step=96, **settings):
    return train_until_interrupted(out, at_step, **TOY_RUN_SETTINGS | settings)
