import dataclasses
import io
import itertools

import numpy as np
import pytest
from PIL import Image

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples import validation
from rce_vision.examples.generation import generate_examples
from rce_vision.examples.validation import count_duplicates, find_mismatches, validate_examples
from tests.helpers import train_until_interrupted


class RecordedEnv:
    """Replays the observations of one validation, since rendering dominates its cost."""

    def __init__(self, env):
        self.interface, self.observation_spec = env.interface, env.observation_spec
        self._observations = itertools.cycle(validation._collect_random_observations(env))

    def reset(self, seed):
        return next(self._observations), {}

    def step(self, action):
        return next(self._observations), 0, False, False, {}


@pytest.fixture(scope="module", params=["clearing", "drawer-close-v3"])
def task(request):
    with PixelEnv(request.param) as env:
        return (
            request.param,
            RecordedEnv(env),
            generate_examples(EnvSpec(request.param), 12, seed=0),
        )


def get_reported_kinds(env, examples):
    return {
        kind
        for kind, fraction in validate_examples(env, examples).mismatches.items()
        if fraction >= 0.3
    }


def compress_as_jpeg(image):
    stream = io.BytesIO()
    Image.fromarray(image).save(stream, "JPEG", quality=75)
    return np.asarray(Image.open(stream))


def test_matching_examples_have_no_findings_even_as_jpeg(task):
    _, env, examples = task
    assert not validate_examples(env, examples).findings
    assert not validate_examples(env, np.stack(list(map(compress_as_jpeg, examples)))).findings


@pytest.mark.parametrize("gain", [0.75, 1.3, (1.2, 1, 0.8)])
def test_lighting_mismatch_is_detected(task, gain):
    _, env, examples = task
    assert get_reported_kinds(env, (examples * np.array(gain)).clip(0, 255).astype(np.uint8)) == {
        "lighting"
    }


@pytest.mark.parametrize("change", [{"elevation": -45}, {"distance": 1.1}])
def test_camera_mismatch_is_detected(task, change):
    name, env, _ = task
    with PixelEnv(name) as other:
        other.task.camera = dataclasses.replace(other.task.camera, **change)
        examples = np.stack([other.sample_example(np.random.default_rng(n)) for n in range(6)])
    assert get_reported_kinds(env, examples) == {"camera"}


def test_background_mismatch_is_detected(task):
    _, env, examples = task
    is_background = examples.max(-1, keepdims=True) < 10
    assert get_reported_kinds(env, np.where(is_background, np.uint8([20, 60, 110]), examples)) == {
        "background"
    }


@pytest.mark.parametrize(("axis", "cause"), [(3, "red and blue"), (1, "flipped vertically")])
def test_another_image_convention_is_named(task, axis, cause):
    _, env, examples = task
    (finding,) = validate_examples(env, np.flip(examples, axis)).findings
    assert cause in finding


def test_moved_object_is_no_mismatch_and_moving_camera_is_not_compared():
    env_images, examples = np.full((2, 9, 64, 64, 3), 90, np.uint8)
    env_images[:, 10:22, 10:22] = examples[:, 40:52, 40:52] = (200, 0, 0)
    assert find_mismatches(examples, env_images) == {"camera": 0, "lighting": 0, "background": 0}
    assert (
        find_mismatches(examples, np.random.default_rng(0).integers(256, size=env_images.shape))
        == {}
    )


def test_exact_and_consecutive_near_duplicates_are_counted():
    first, second = np.random.default_rng(0).integers(250, size=(2, 8, 8, 3), dtype=np.uint8)
    assert count_duplicates(np.stack([first, second])) == 0
    assert count_duplicates(np.stack([first, first + 2, second, first])) == 2


def test_command_and_training_both_report_findings(tmp_path, capsys, caplog):
    dim = generate_examples(EnvSpec("clearing"), 4, seed=0) // 3 * 2
    np.save(tmp_path / "dim.npy", dim)
    flags = ["--env", "clearing", "--examples", tmp_path / "dim.npy", "--out", tmp_path / "a.png"]
    with pytest.raises(SystemExit, match="1"):
        run_command("check-examples", list(map(str, flags)))
    assert "100% of the examples seem to have other lighting" in capsys.readouterr().out
    grid = rce_vision.check_examples("clearing", dim).picture
    assert np.array_equal(Image.open(tmp_path / "a.png"), grid)
    train_until_interrupted(tmp_path / "run", 1, examples=dim, steps=1, envs=1)
    assert "other lighting" in caplog.text
