"""The content of `samples/lerobot`, which lerobot 0.7.1 wrote when it ran this module.

To write it again, in an environment with lerobot: `python -m tests.datasets.lerobot_sample DIR`.
"""

import sys

import numpy as np

EPISODE_LENGTHS = (5, 3, 6)
HEIGHT, WIDTH = 64, 96
FEATURES = {
    "observation.images.front": {"dtype": "video", "shape": (HEIGHT, WIDTH, 3)},
    "observation.images.wrist": {"dtype": "image", "shape": (3, HEIGHT, WIDTH)},
    "observation.state": {"dtype": "float32", "shape": (2,)},
    "observation.gripper": {"dtype": "float32", "shape": (1,)},
    "observation.tactile": {"dtype": "float32", "shape": (2, 3)},
    "action": {"dtype": "float32", "shape": (3,)},
    "next.reward": {"dtype": "float32", "shape": (1,)},
    "next.success": {"dtype": "bool", "shape": (1,)},
}


def make_frame(episode_index, frame_index):
    """Every value identifies its frame, even after lossy compression."""
    image = np.full(
        (HEIGHT, WIDTH, 3), (40 + 80 * episode_index, 20 + 40 * frame_index, 0), np.uint8
    )
    image[:, WIDTH // 2 :, 2] = 200
    return {
        "observation.images.front": image,
        "observation.images.wrist": 255 - image,
        "observation.state": np.array([episode_index, frame_index], np.float32),
        "observation.gripper": np.array([frame_index / 10], np.float32),
        "observation.tactile": np.arange(6, dtype=np.float32).reshape(2, 3) + frame_index,
        "action": np.array([10 * episode_index, -frame_index, 7], np.float32),
        "next.reward": np.array([1], np.float32),
        "next.success": np.array([True]),
    }


def write_sample(directory):
    from lerobot.datasets.lerobot_dataset import LeRobotDataset

    features = {name: feature | {"names": None} for name, feature in FEATURES.items()}
    features["observation.images.front"]["names"] = ["height", "width", "channels"]
    features["observation.images.wrist"]["names"] = ["channels", "height", "width"]
    dataset = LeRobotDataset.create("local/sample", 30, features, root=directory)
    for episode_index, length in enumerate(EPISODE_LENGTHS):
        if episode_index == 2:  # A resumed recording starts new files.
            dataset.finalize()
            dataset = LeRobotDataset.resume("local/sample", root=directory)
        for frame_index in range(length):
            dataset.add_frame(make_frame(episode_index, frame_index) | {"task": "sample"})
        dataset.save_episode()
    dataset.finalize()


if __name__ == "__main__":
    write_sample(sys.argv[1])
