from unittest import mock

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

import rce_vision
from rce_vision import RceVisionError
from rce_vision.networks.resnet import ResNet18Encoder
from rce_vision.utils.observation_batch import ObservationBatch
from tests.helpers import load_weights, make_agent_with_replay, resume_run, train_briefly
from tests.toy import make_toy, sample_observations

pytestmark = pytest.mark.usefixtures("_skip_media")


@pytest.fixture(scope="module")
def reference():
    torch.manual_seed(0)
    network = torchvision.models.resnet18()
    network(torch.randn(4, 3, 32, 32))  # Gives the batch norms nontrivial running statistics.
    return network.eval().requires_grad_(False)


@pytest.fixture
def weights_file(reference, tmp_path):
    safetensors.torch.save_file(reference.state_dict(), tmp_path / "resnet.safetensors")
    return tmp_path / "resnet.safetensors"


def test_hub_weights_give_torchvision_features(reference, weights_file):
    encoder = ResNet18Encoder(32, 8, 16, weights="owner/model")
    with mock.patch("huggingface_hub.hf_hub_download", return_value=weights_file) as download:
        encoder.load_pretrained_weights()
    download.assert_called_once_with("owner/model", "model.safetensors")
    images = torch.randint(256, (2, 32, 32, 3), dtype=torch.uint8)
    preprocess = torchvision.models.ResNet18_Weights.DEFAULT.transforms(
        crop_size=32, resize_size=32
    )
    expected = reference(preprocess(images.permute(0, 3, 1, 2)))
    torch.testing.assert_close(
        reference.fc(encoder.run_backbone(images)), expected, atol=1e-4, rtol=1e-4
    )


def test_updates_of_a_frozen_encoder_read_cached_features():
    agent = make_agent_with_replay(
        encoder="resnet18", encoder_options={"frozen": True}, image_size=32
    )
    batch = next(agent.sample_batches(1))
    assert batch.observations.images is None
    with mock.patch.object(ResNet18Encoder, "run_backbone", side_effect=AssertionError):
        agent.run_updates(2, 0)
    images = ObservationBatch.from_numpy(agent.replay.get_latest_final_images(1))
    next_features = agent.policy.encode(
        next(agent.replay.sample(np.full((1, 1, 1), 9), agent.sampler.rng)).next_observations
    )
    torch.testing.assert_close(next_features, agent.policy.encode(images), atol=1e-4, rtol=0)


def test_a_run_keeps_its_pretrained_weights_without_the_file(reference, weights_file, tmp_path):
    examples = sample_observations(make_toy())
    result = train_briefly(
        tmp_path / "run",
        make_toy,
        examples=examples,
        steps=40,
        image_size=32,
        envs=2,
        encoder="resnet18",
        encoder_options={"weights": str(weights_file)},
    )
    weights_file.unlink()
    extended = resume_run(result.folder, env=make_toy, steps=44)
    assert load_weights(extended)["encoder.backbone.conv1.weight"].equal(reference.conv1.weight)
    assert rce_vision.load_policy(result.folder).act(examples[0]).shape == (2,)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no weights file"), (b"\x80pickle", "must be a safetensors file")],
)
def test_an_invalid_weights_file_is_rejected(tmp_path, content, message):
    if content:
        (tmp_path / "weights.pth").write_bytes(content)
    with pytest.raises(RceVisionError, match=message):
        ResNet18Encoder(32, 8, 16, weights=str(tmp_path / "weights.pth")).load_pretrained_weights()
