import numpy as np
import pytest
import torch

from rce_vision.envs.interface import CameraSpec, EnvInterface, VectorSpec
from rce_vision.settings.loading import resolve_config
from rce_vision.success.estimate import Abstention, get_verdict
from rce_vision.success.fitting import EpisodeSample, fit_success_model, select_episodes
from rce_vision.success.network import SuccessNetwork
from rce_vision.success.regression import LabeledFeatures, fit_linear_progress

CONFIG = resolve_config(task="clearing", image_size=32, random_steps=40)
IMAGE_INTERFACE = EnvInterface.make_normalized(1, CameraSpec.make_square(32))
STATE_INTERFACE = EnvInterface.make_normalized(1, VectorSpec(name="states", shape=(3,)))


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


def sample_features(shape, arm, door):
    """Examples have both at 1, but only the door determines success."""
    return 0.03 * torch.randn(*shape, 5) + torch.tensor([arm, door, 0, 0, 0])


def fit_progress(*final_phases, failures=None):
    """Fit 20 random episodes, and 40 that end in each of `final_phases`."""
    episodes = [sample_features((20, 3), 0, 0)] + [
        torch.cat([sample_features((40, 1), 0, 0), sample_features((40, 2), *phase)], dim=1)
        for phase in final_phases
    ]
    examples = sample_features((100,), 1, 1)
    failures = examples[:0] if failures is None else failures
    fit = fit_linear_progress(LabeledFeatures(examples, failures, torch.cat(episodes), 20), 0)
    return lambda arm, door: float(
        (torch.tensor([arm, door, 0, 0, 0]) - fit.center) @ fit.weight + fit.bias
    )


def test_near_misses_in_replay_become_negatives():
    assert fit_progress()(arm=1, door=0) > 0.4
    assert fit_progress((0.5, 0), (0.8, 0))(arm=1, door=0) < 0.1


def test_successes_in_replay_do_not_become_negatives():
    assert fit_progress((0.5, 0), (0.8, 1), (0.8, 1))(arm=0.8, door=1) > 0.9


def test_failures_correct_an_exploit_that_replay_does_not_reveal():
    assert fit_progress((1, 0))(arm=1, door=0) > 0.4
    compute_progress = fit_progress((1, 0), failures=sample_features((5,), 1, 0))
    assert compute_progress(arm=1, door=0) < 0.1
    assert compute_progress(arm=1, door=1) > 0.9


def test_neighboring_video_frames_do_not_validate_each_other():
    scenes = torch.randn(4, 100)
    frames = scenes.repeat_interleave(20, dim=0) + 0.01 * torch.randn(80, 100)
    data = LabeledFeatures(frames, frames[:0], torch.randn(30, 3, 100), 30)
    fit = fit_linear_progress(data, 0)
    # Unrelated scenes do not generalize, so the fitted frames score far above the held-out ones.
    assert ((frames - fit.center) @ fit.weight + fit.bias).median() > 3


def draw_scenes(rng, shape, arm, door):
    """The arm is a large red square, and the door a small blue one. Each has a brightness."""
    images = rng.normal(60, 8, (*shape, 32, 32, 3))
    images[..., :16, :16, 0] += arm * rng.normal(150, 2, (*shape, 1, 1))
    images[..., 24:28, 24:28, 2] += door * 18
    return images.clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize(("door", "expected"), [(0, "uncertain"), (1, "success")])
def test_a_repeated_near_miss_is_uncertain_and_a_repeated_success_is_not(door, expected):
    rng = np.random.default_rng(0)
    phases = [draw_scenes(rng, (40, 1), 0, 0), draw_scenes(rng, (40, 2), 1, door)]
    episodes = np.concatenate([draw_scenes(rng, (20, 3), 0, 0), np.concatenate(phases, axis=1)])
    examples = draw_scenes(rng, (100,), 1, 1)
    model = fit_success_model(IMAGE_INTERFACE, CONFIG, examples, None, EpisodeSample(episodes, 20))
    assert get_verdict(np.median(model.predict(draw_scenes(rng, (20,), 1, door)))) == expected
    assert get_verdict(model.predict(draw_scenes(rng, (20,), 0, 0)).max()) == "failure"


@pytest.mark.parametrize(
    ("progress", "scene_score", "expected"),
    [
        (0.1, 1, "failure"),
        (0.8, -1, "uncertain"),
        (1.2, -1, "uncertain"),
        (0.8, 1, "success"),
        (1.02, -1, "success"),
    ],
)
def test_either_typical_progress_or_the_scene_confirms_a_success(progress, scene_score, expected):
    network = SuccessNetwork(IMAGE_INTERFACE.get_observation_spec(32))
    buffers = {"threshold": 0.5, "temperature": 0.05, "example_radius": 0.06}
    for name, value in (buffers | {"bias": progress, "scene_bias": scene_score}).items():
        network.get_buffer(name).fill_(value)
    assert get_verdict(network.compute_probabilities(network.center[None]).item()) == expected


def sample_states(rng, count, offset):
    """Return a hand's position, a target's at `offset` from it, and a constant."""
    hands = rng.uniform(-1000, 1000, count)
    return np.stack([hands, hands + offset, np.ones(count)], axis=1).astype(np.float32)


def fit_state_model(rng, failures=None):
    episodes = np.stack([sample_states(rng, 7, rng.uniform(-1000, 1000, 7)) for _ in range(40)])
    examples = sample_states(rng, 50, rng.normal(size=50))
    return fit_success_model(
        STATE_INTERFACE, CONFIG, examples, failures, EpisodeSample(episodes, 40)
    )


def test_state_model_detects_a_relation_and_learns_its_tolerance_from_failures():
    rng = np.random.default_rng(0)
    model = fit_state_model(rng)
    assert model.abstention is None
    assert (model.predict(sample_states(rng, 20, 10)) > 0.5).mean() > 0.8
    assert model.predict(sample_states(rng, 20, 150)).max() < 0.1
    assert model.predict(sample_states(rng, 20, -150)).max() < 0.1
    near_misses = sample_states(rng, 20, 40)
    assert model.predict(near_misses).mean() > 0.5
    assert fit_state_model(rng, near_misses).predict(near_misses).mean() < 0.3


@pytest.mark.parametrize("max_value", [0, 255])
@pytest.mark.parametrize(
    ("example_count", "expected"), [(1, Abstention.TOO_FEW_EXAMPLES), (40, Abstention.INSEPARABLE)]
)
def test_uninformative_examples_give_an_abstention(example_count, expected, max_value):
    images = np.random.default_rng(0).integers(max_value + 1, size=(120, 32, 32, 3), dtype=np.uint8)
    episodes = EpisodeSample(images[40:].reshape(40, 2, 32, 32, 3), 40)
    rng_state = torch.get_rng_state()
    model = fit_success_model(IMAGE_INTERFACE, CONFIG, images[:example_count], None, episodes)
    assert model.abstention == expected
    assert np.isfinite(model.predict(images)).all()
    assert torch.get_rng_state().equal(rng_state)


def test_sample_of_replay_is_bounded_and_identifies_random_episodes():
    indices, random_count = select_episodes([11] * 10_000, CONFIG, includes_start=True)
    assert (indices[:5], indices[-1], random_count) == ([0, 1, 2, 3, 4], 9999, 4)
    assert len(indices) < 100
    assert select_episodes([11] * 9, CONFIG, includes_start=False) == (list(range(9)), 0)
    fine_tuning = CONFIG.model_copy(update={"init_from": "earlier", "reuse_replay": False})
    assert select_episodes([11] * 9, fine_tuning, includes_start=True)[1] == 0
