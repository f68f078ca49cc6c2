"""Independent random streams from one seed."""

import enum

import numpy as np

from rce_vision.errors import RceVisionError

SEEDS = range(2**32)


class RandomStream(enum.Enum):
    """The values are spawn keys that determine every result, so they must not change."""

    EXAMPLES = 0
    TRAINING_RESETS = 1
    EXPLORATION = 2
    WEIGHTS = 3
    UPDATES = 4
    EVALUATION_RESETS = 5
    VALIDATION_SPLIT = 6
    DEGRADATION = 7
    CORRUPTION = 8
    SUBGOALS = 9
    SCRIPTED_PLAY = 20
    DISTILLATION = 21
    DATASET = 30

    def make_generator(self, seed: int) -> np.random.Generator:
        """Return a new generator at the start of this stream."""
        if seed not in SEEDS:
            raise RceVisionError(f"seed must be from 0 to {SEEDS[-1]}, not {seed}")
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(self.value,)))

    def make_seed(self, seed: int) -> int:
        """Return a 63-bit seed from this stream, for another library's generator."""
        return int(self.make_generator(seed).integers(2**63))
