import numpy as np
import pytest

from rce_vision.envs.perturbations import PERTURBATIONS
from rce_vision.envs.spec import EnvSpec
from rce_vision.errors import RceVisionError
from rce_vision.examples.generation import generate_examples, save_examples
from rce_vision.examples.io import load_examples
from rce_vision.settings.loading import resolve_config


def observe_step(*perturbations):
    """Return both cameras' images and the joint positions, after one step."""
    spec = EnvSpec("clearing", 32, cameras=("pixels", "wrist"), perturbations=perturbations)
    with spec.make() as env:
        env.reset(seed=0)
        return env.step(np.ones(4))[0], env.task.data.qpos.copy()


@pytest.fixture(scope="module")
def unperturbed():
    return observe_step()


@pytest.mark.parametrize("name", PERTURBATIONS)
def test_perturbation_changes_the_images_and_not_the_physics(unperturbed, name):
    images, positions = observe_step(name)
    assert np.array_equal(positions, unperturbed[1])
    errors = np.abs(images.astype(int) - unperturbed[0])
    assert errors[..., :3].mean() > 2
    assert errors[..., 3:].any() != name.startswith("camera")


def test_dim_light_scales_every_pixel_to_70_percent(unperturbed):
    np.testing.assert_allclose(observe_step("dim_light")[0], 0.7 * unperturbed[0], atol=0.5)


def test_perturbations_do_not_affect_later_environments(unperturbed):
    observe_step(*PERTURBATIONS)
    assert np.array_equal(observe_step()[0], unperturbed[0])


def test_generated_examples_record_their_perturbations(tmp_path):
    spec = resolve_config(task="clearing", image_size=32, perturbations="camera_orbit").env_spec
    unperturbed_spec = spec._replace(perturbations=None)
    examples = generate_examples(spec, 1, 0)
    assert not np.array_equal(examples, generate_examples(unperturbed_spec, 1, 0))
    save_examples(examples, tmp_path, spec, 0)
    assert np.array_equal(load_examples(tmp_path, spec), examples)
    with pytest.raises(RceVisionError, match="perturbations camera_orbit, not none"):
        load_examples(tmp_path, unperturbed_spec)


@pytest.mark.parametrize(
    ("task", "name", "message"),
    [
        ("clearing", "dim_lite", "did you mean dim_light"),
        ("sawyer_push", "dim_light", "built-in pixel task"),
        ("Pendulum-v1", "dim_light", "built-in pixel task"),
    ],
)
def test_invalid_perturbations_are_rejected(task, name, message):
    with pytest.raises(RceVisionError, match=message):
        resolve_config(task=task, perturbations=name)
