import numpy as np
import pytest

from rce_vision.agents.distillation import distill_policy
from rce_vision.augmentation.scene import SceneAugmentation
from rce_vision.runs.directory import RunFiles
from tests.helpers import have_equal_weights, make_agent_with_replay, resume_run
from tests.toy_runs import TINY_NETWORK, train_toy


def test_student_is_closer_to_the_teacher_on_augmented_images():
    agent = make_agent_with_replay(distillation_updates=80, **TINY_NETWORK)
    observations = next(agent.sample_batches(1)).observations
    augmented = SceneAugmentation(1)(observations)
    targets = agent.ema_policy(observations)
    student_error, teacher_error = (
        (policy(augmented) - targets).square().mean()
        for policy in (distill_policy(agent), agent.ema_policy)
    )
    assert student_error < 0.7 * teacher_error


@pytest.mark.usefixtures("_skip_media")
def test_run_saves_the_student_and_leaves_learning_unchanged(tmp_path):
    default = train_toy(tmp_path / "default")
    robust = train_toy(tmp_path / "robust", config="robust", distillation_updates=3)
    assert not have_equal_weights(default, robust)
    snapshots = [np.load(RunFiles(run.folder).list_snapshots()[-1]) for run in (default, robust)]
    assert all(
        np.array_equal(*(each[key] for each in snapshots))
        for key in set(snapshots[0]) - {"description"}
    )
    policy_file = RunFiles(robust.folder).policy
    expected = policy_file.read_bytes()
    policy_file.unlink()
    resume_run(robust.folder)
    assert policy_file.read_bytes() == expected
