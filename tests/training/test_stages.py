"""Runs with examples of the stages on the way to success."""

import shutil

import numpy as np
import pytest
from PIL import Image

from rce_vision import RceVisionError
from rce_vision.examples.discovery import list_stage_paths
from tests.helpers import have_equal_weights, resume_run, train_briefly
from tests.toy_runs import TOY_EXAMPLES, train_toy, train_toy_until_interrupted


def write_stages(directory, names=("1-reach", "2-grasp")):
    for index, name in enumerate(names):
        (directory / name).mkdir(parents=True)
        for number, image in enumerate(TOY_EXAMPLES[: 2 + index]):
            shifted = np.roll(image, 5 * (index + 1), axis=1)
            Image.fromarray(shifted).save(directory / name / f"{number}.png")
    return directory


def test_stages_change_learning_and_a_run_resumes_from_its_own_copy(tmp_path):
    settings = {"stages": write_stages(tmp_path / "stages"), "keypoint_reward": 1}
    uninterrupted = train_toy(tmp_path / "uninterrupted", **settings)
    assert not have_equal_weights(uninterrupted, train_toy(tmp_path / "plain", keypoint_reward=1))
    stopped = train_toy_until_interrupted(tmp_path / "stopped", **settings)
    shutil.rmtree(settings["stages"])
    assert have_equal_weights(resume_run(stopped, stages=settings["stages"]), uninterrupted)


def test_edited_stages_are_rejected_on_resume(tmp_path):
    stages = write_stages(tmp_path / "stages")
    stopped = train_toy_until_interrupted(tmp_path / "run", stages=stages, keypoint_reward=1)
    (stages / "2-grasp/0.png").unlink()
    with pytest.raises(RceVisionError, match="differ from those that the run started with"):
        resume_run(stopped, stages=stages)
    resume_run(stopped)
    assert len(list(stopped.glob("stages/*/*.png"))) == 5


def test_a_stored_config_cannot_select_a_stages_directory(tmp_path):
    stages = write_stages(tmp_path / "stages")
    stopped = train_toy_until_interrupted(tmp_path / "run", stages=stages, keypoint_reward=1)
    shutil.rmtree(stopped / "stages")
    with pytest.raises(RceVisionError, match=r"give --stages .* again"):
        resume_run(stopped)
    resume_run(stopped, stages=stages)
    assert len(list(stopped.glob("stages/*/*.png"))) == 5


def test_a_meta_world_run_generates_two_stages_for_every_sensor(tmp_path):
    settings = {"example_count": 3, "eval_every": 9999, "final_eval_episodes": 1}
    train_briefly(tmp_path, "push-v3", config="manipulation", stage_examples=2, **settings)
    assert len(list(tmp_path.glob("stages/[12]/wrist/*.png"))) == 4
    assert np.load(tmp_path / "stages/2/hand.npy").shape == (2, 4)


def test_stages_are_in_natural_order_of_name(tmp_path):
    names = ["Stage 1", "stage 2", "Stage 10"]
    write_stages(tmp_path, names)
    (tmp_path / "notes.txt").touch()
    assert [path.name for path in list_stage_paths(tmp_path)] == names


@pytest.mark.parametrize(
    ("path", "settings", "message"),
    [
        ("missing", {}, "stages must be a directory"),
        ("stages/1-reach", {}, "0.png belongs to no stage"),
        ("empty", {}, "must hold 1 to 8 stages, not 0"),
        ("stages", {"keypoint_reward": 0}, "stages needs keypoint_reward above 0"),
        ("stages", {"stage_examples": 3}, "stage_examples needs a built-in task"),
    ],
)
def test_invalid_stages_are_rejected_before_the_run_starts(tmp_path, path, settings, message):
    write_stages(tmp_path / "stages")
    (tmp_path / "empty").mkdir()
    with pytest.raises(RceVisionError, match=message):
        train_toy(tmp_path / "run", stages=tmp_path / path, **{"keypoint_reward": 1} | settings)
    assert not (tmp_path / "run").exists()


def test_stages_inside_the_examples_directory_are_rejected(tmp_path):
    stages = write_stages(tmp_path / "photos/stages")
    with pytest.raises(RceVisionError, match="5 of the 5 stages are also success examples"):
        train_toy(tmp_path / "run", examples=stages.parent, stages=stages, keypoint_reward=1)


def test_a_task_without_stages_names_the_alternative(tmp_path):
    with pytest.raises(RceVisionError, match="give your own with --stages"):
        train_briefly(tmp_path / "run", stage_examples=3, keypoint_reward=1)
