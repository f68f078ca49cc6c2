import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image

import rce_vision
from rce_vision import RceVisionError
from rce_vision.cli.commands import run_command
from rce_vision.settings.loading import resolve_config
from tests.helpers import (
    format_flags,
    have_equal_weights,
    resume_run,
    train_briefly,
    train_until_interrupted,
)
from tests.toy import RGB, Toy, sample_observations
from tests.toy_runs import TINY_NETWORK

pytestmark = pytest.mark.usefixtures("_skip_media")


class ProprioceptiveToy(Toy):
    def __init__(self):
        vector_space = spaces.Box(-9, 9, (2,))
        super().__init__(spaces.Dict(front=RGB, joints=vector_space, unused=vector_space))

    def observe(self, space):
        return self.position.astype(np.float32) if space.shape == (2,) else super().observe(space)


@pytest.fixture
def example_directory(tmp_path):
    observations = sample_observations(ProprioceptiveToy(), 11)
    (directory := tmp_path / "examples").mkdir()
    for index, observation in enumerate(observations):
        Image.fromarray(observation["front"]).save(directory / f"{index:02d}.png")
    np.save(directory / "joints.npy", [observation["joints"] for observation in observations])
    return directory


def test_pixel_tasks_have_no_state_vector_by_default():
    with resolve_config(task="clearing").env_spec.make() as env:
        assert env.observation_spec.state_dim == 0


def test_a_built_in_task_trains_on_generated_examples_and_uses_the_hand_state(tmp_path):
    settings = {"proprioception": "hand"}
    example_path = tmp_path / "set"
    assert (
        run_command(
            "make-examples", format_flags(task="clearing", count=4, out=example_path, **settings)
        )
        == 0
    )
    result = train_briefly(
        tmp_path / "run", examples=example_path, envs=1, steps=48, final_eval_episodes=1, **settings
    )
    assert run_command("evaluate", [str(result.folder), "--episodes=1"]) == 0
    with gymnasium.make("rce_vision/clearing-v0", proprioception=True) as env:
        observation, _ = env.reset(seed=0)
    act = rce_vision.load_policy(result.folder).act
    assert not np.allclose(act(observation), act(observation | {"hand": observation["hand"] + 0.1}))


def test_external_proprioception_trains_resumes_and_exports(example_directory, tmp_path):
    settings = {
        "env": ProprioceptiveToy,
        "proprioception": "joints",
        "frame_stack": 2,
        "nearness": 1,
    }
    settings |= TINY_NETWORK | {"envs": 2, "colour_jitter": 0.1, "eval_every": 9999}
    complete = train_briefly(
        tmp_path / "a", examples=sample_observations(ProprioceptiveToy(), 11), **settings
    )
    interrupted = train_until_interrupted(tmp_path / "b", examples=example_directory, **settings)
    assert have_equal_weights(resume_run(interrupted, env=ProprioceptiveToy), complete)

    observations = sample_observations(ProprioceptiveToy(), 2)
    policy = rce_vision.load_policy(complete.folder)
    _, action = (policy.act(observation | {"unused": None}) for observation in observations)
    exported = torch.export.load(rce_vision.export_policy(complete.folder, tmp_path / "a.pt2"))
    history = {
        key: torch.tensor(np.stack([s[key] for s in observations])) for key in ("front", "joints")
    }
    np.testing.assert_allclose(exported.module()(history), action, atol=0.01)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: (path / "joints.npy").unlink(), "no examples of joints"),
        (lambda path: (path / "03.png").unlink(), "unequal numbers"),
        (
            lambda path: [f.rename(path / f"{int(f.stem)}.png") for f in path.glob("0*")],
            "pad",
        ),
    ],
)
def test_state_vectors_that_do_not_align_with_the_images_are_rejected(
    example_directory, corrupt, message
):
    corrupt(example_directory)
    with pytest.raises(RceVisionError, match=message):
        rce_vision.check_examples(ProprioceptiveToy, example_directory, proprioception="joints")


def test_an_unknown_key_is_rejected_with_the_choices(example_directory):
    with pytest.raises(RceVisionError, match="joints, unused"):
        rce_vision.check_examples(ProprioceptiveToy, example_directory, proprioception="arm")
