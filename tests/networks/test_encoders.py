import pytest
import torch

from rce_vision.networks.encoders import Encoder, KeypointEncoder
from rce_vision.settings.components import load_class
from rce_vision.settings.encoders import ENCODERS


@pytest.fixture(autouse=True)
def _seed_torch():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", ["keypoints", "plain", "resnet18"])
@pytest.mark.parametrize("size", [32, 64, 85])
@torch.no_grad()
def test_features_do_not_depend_on_the_rest_of_the_batch(name, size):
    encoder = load_class(ENCODERS[name], Encoder)(size, 8, 16)
    images = torch.randint(256, (5, size, size, 3))
    batched = encoder(images)
    torch.testing.assert_close(batched, torch.cat([encoder(image[None]) for image in images]))
    assert not batched[0].allclose(batched[1], atol=1e-4)


def test_whitened_filters_equal_whitened_images():
    encoder = KeypointEncoder(32, 8, 16)
    images = torch.rand(4, 32, 32, 3) @ torch.tensor([[200.0, 90, 20], [0, 120, 40], [0, 0, 90]])
    encoder.fit_examples(images.numpy())
    features = encoder(images)

    whitened = (images - encoder.color_mean) @ encoder.whitening
    torch.testing.assert_close(whitened.reshape(-1, 3).T.cov(), torch.eye(3), atol=0.02, rtol=0)
    encoder.color_mean, encoder.whitening = torch.zeros(3), torch.eye(3)
    torch.testing.assert_close(features, encoder(whitened), atol=1e-4, rtol=0)
