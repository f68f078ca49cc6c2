import torch

from rce_vision.augmentation.scene import SceneAugmentation
from rce_vision.utils.observation_batch import ObservationBatch


def make_batch(count, camera_count=1):
    """A brown surface with a red object of 2x2 pixels."""
    images = torch.tensor([120, 80, 60], dtype=torch.uint8).repeat(count, 32, 32, 1)
    images[:, :2, :2] = torch.tensor([250, 0, 0], dtype=torch.uint8)
    return ObservationBatch(images.repeat(1, 1, 1, camera_count))


def test_only_the_given_fraction_changes():
    batch = make_batch(16)
    augmented = SceneAugmentation(0.25)(batch).images
    assert (augmented != batch.images).flatten(1).any(1).sum() == 4
    assert augmented.equal(augmented.clamp(0, 255))
    assert batch.images.equal(make_batch(16).images)
    assert SceneAugmentation(0)(batch) is batch


def test_surface_is_retextured_and_a_small_object_keeps_its_hue():
    torch.manual_seed(0)
    augmented = SceneAugmentation(1)(make_batch(64)).images
    object_colors, surfaces = augmented[:, 0, 0], augmented[:, 2:].flatten(1, 2)
    assert (object_colors[:, 0] > 3 * object_colors[:, 1:].amax(1)).float().mean() > 0.9
    assert object_colors[:, 0].std() > 20
    assert surfaces.std(1).amax(1).median() > 5
    assert 0.25 < (surfaces[..., 2].mean(1) > surfaces[..., 0].mean(1)).float().mean() < 0.75


def test_a_frame_stack_and_its_cameras_share_a_transform():
    augmented = SceneAugmentation(1)(make_batch(4, camera_count=2), frame_stack=2).images
    assert augmented[::2].equal(augmented[1::2])
    assert augmented[..., :3].equal(augmented[..., 3:])


def test_result_depends_only_on_the_generator_state():
    """Exact resume needs this, although only the first call generates the banks."""
    batch, results = ObservationBatch(make_batch(4).images[:, :24, :24]), []
    for _ in range(2):
        torch.manual_seed(0)
        results.append(SceneAugmentation(1)(batch).images)
    assert results[0].equal(results[1])
