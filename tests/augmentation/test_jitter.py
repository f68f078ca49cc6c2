import pytest
import torch

from rce_vision.augmentation.jitter import JitterAugmentation
from rce_vision.utils.observation_batch import ObservationBatch


def make_identical_images(camera_count=1):
    torch.manual_seed(0)
    image = torch.randint(60, 200, (1, 32, 32, 3), dtype=torch.uint8)
    return ObservationBatch(image.repeat(4, 1, 1, camera_count))


@pytest.mark.parametrize(("color", "affine"), [(0.3, 0), (0, 0.2)])
def test_each_image_gets_its_own_transform_and_keeps_its_range(color, affine):
    batch = make_identical_images()
    augmented = JitterAugmentation(color, affine)(batch).images
    assert augmented.shape == batch.images.shape
    assert not augmented[0].allclose(augmented[1], atol=1)
    assert 85 < augmented.mean() < 175
    assert JitterAugmentation(0, 0)(batch) is batch


def test_a_frame_stack_and_its_cameras_share_a_transform():
    augmented = JitterAugmentation(0.3, 0.2)(make_identical_images(2), frame_stack=2).images
    assert augmented[::2].equal(augmented[1::2])
    assert augmented[..., :3].equal(augmented[..., 3:])
    assert not augmented[0].allclose(augmented[2], atol=1)


@pytest.mark.parametrize(("color", "affine"), [(0.1, 0), (0, 0.2)])
def test_result_equals_that_of_the_kornia_transform(color, affine):
    jitter, batch = JitterAugmentation(color, affine), make_identical_images()
    transform = jitter.color_jitter or jitter.random_affine
    channels_first = batch.images.permute(0, 3, 1, 2) / 255
    torch.manual_seed(1)
    expected = transform(channels_first, params=transform.forward_parameters(channels_first.shape))
    torch.manual_seed(1)
    actual = jitter(batch).images.permute(0, 3, 1, 2)
    torch.testing.assert_close(actual, 255 * expected, atol=0.05, rtol=0)
