import numpy as np
import pytest
from PIL import Image

from rce_vision.augmentation.degradation import degrade_episode
from rce_vision.envs.observations import ObservationSpec
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples.generation import generate_examples
from rce_vision.replay.buffer import Episode
from rce_vision.training.run_spec import resolve_run_spec
from tests.helpers import ROOT


@pytest.mark.parametrize("quality", [50, 75, 90])
def test_some_degraded_images_resemble_a_jpeg_and_some_are_unchanged(quality, tmp_path):
    clean = generate_examples(EnvSpec("clearing"), 1, seed=0)
    Image.fromarray(clean[0]).save(tmp_path / "a.jpg", quality=quality)
    jpeg = np.asarray(Image.open(tmp_path / "a.jpg")).astype(int)
    episode = Episode(clean.repeat(400, 0), np.zeros((399, 4), np.float32))
    degraded = degrade_episode(episode, ObservationSpec(64)).observations
    jpeg_distance, clean_distance = (
        np.abs(degraded - other).mean((1, 2, 3)) for other in (jpeg, clean.astype(int))
    )
    assert np.mean(jpeg_distance < 0.7 * np.abs(jpeg - clean).mean()) > 0.01
    assert 0.2 < np.mean(clean_distance == 0) < 0.45


def test_degradation_is_enabled_unless_the_task_generated_the_examples(tmp_path):
    def is_enabled(array=None, file=None, **settings):
        settings["task"] = "clearing"
        return resolve_run_spec(file, settings, None, resume=False, array=array).config.roughen

    assert not is_enabled()
    assert not is_enabled(examples=ROOT / "tests/stored/v1/examples")
    assert is_enabled(examples=tmp_path)
    assert is_enabled(examples=tmp_path, roughen="none")
    assert is_enabled(np.zeros(1))
    assert not is_enabled(examples=tmp_path, roughen="false")
    (tmp_path / "earlier.yaml").write_text("roughen: false")
    assert not is_enabled(file=tmp_path / "earlier.yaml", examples=tmp_path)
    (tmp_path / "earlier.yaml").write_text("roughen: false\nexamples: null")
    assert is_enabled(file=tmp_path / "earlier.yaml", examples=tmp_path)
