import numpy as np
import pytest

from rce_vision.evaluation.rollout import evaluate, record_video


class ScriptedEnv:
    """Returns the step index as its observation, and one of `infos` at each step."""

    def __init__(self, infos):
        self.infos = [{"success": None} | info for info in infos]
        self.episode_steps = len(infos) - 1

    def reset(self):
        self.index = 0
        return np.array(0), self.infos[0]

    def step(self, action):
        self.index += 1
        truncated = self.index == self.episode_steps
        return np.array(self.index), 0, False, truncated, self.infos[self.index]

    def render_image(self, size):
        return np.zeros((size, size, 3), np.uint8)


class RecordingPolicy:
    def reset(self):
        self.observations = []

    def act(self, observation):
        self.observations.append(int(observation))


SUCCESS = {"success": True}
FAILURE = {"success": False}


@pytest.mark.parametrize(
    ("infos", "expected_success", "expected_any_step_success"),
    [
        ([FAILURE, FAILURE, SUCCESS], 1, 1),
        ([FAILURE, SUCCESS, FAILURE], 0, 1),
        ([SUCCESS, FAILURE, FAILURE], 0, 0),
        ([FAILURE, FAILURE | {"any_success": True}, FAILURE | {"any_success": False}], 0, 1),
        ([{}, {"any_success": True}, {"any_success": None}], 0, 1),
        ([{}, SUCCESS, {}], 0, 1),
        ([{}, {"any_success": None}, {}], None, None),
    ],
)
def test_success_rates(infos, expected_success, expected_any_step_success):
    result = evaluate(ScriptedEnv(infos), RecordingPolicy(), episodes=2, seed=0)
    assert result.success == expected_success
    assert result.any_step_success == expected_any_step_success


def test_missing_flag_is_failure_if_the_env_is_known_to_report_success():
    result = evaluate(ScriptedEnv([{}, {}]), RecordingPolicy(), 1, 0, has_success_flag=True)
    assert (result.success, result.any_step_success) == (0, 0)


@pytest.mark.parametrize(("first_frame_only", "expected"), [(False, [0, 1, 2]), (True, [0, 0, 0])])
def test_first_frame_only_repeats_the_initial_observation(first_frame_only, expected):
    policy = RecordingPolicy()
    evaluate(ScriptedEnv([{}] * 4), policy, 1, 0, first_frame_only=first_frame_only)
    assert policy.observations == expected


def test_video_without_examples_shows_only_the_episodes():
    examples = np.full((1, 8, 8, 3), 200, np.uint8)
    with_examples, without_examples = (
        record_video(ScriptedEnv([{}] * 2), RecordingPolicy(), images, seed=0)[0]
        for images in (examples, examples[:0])
    )
    width = without_examples.shape[1]
    assert with_examples.shape[1] > 2 * width
    np.testing.assert_array_equal(with_examples[:, -width:], without_examples)
