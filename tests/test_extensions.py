"""Encoders, objectives, tasks and callbacks that are defined outside the package."""

import shutil
from unittest import mock

import gymnasium
import numpy as np
import pytest
import torch

import rce_vision
from rce_vision import RceVisionError
from rce_vision.envs.tasks.reaching import RandomPosition
from rce_vision.objectives.rce import Rce
from rce_vision.settings.loading import resolve_config
from tests.helpers import (
    have_equal_weights,
    load_weights,
    make_agent_with_replay,
    read_metric_rows,
    resume_run,
    skip_media,
    train_briefly,
    train_until_interrupted,
)
from tests.toy import make_toy, sample_observations

pytestmark = pytest.mark.usefixtures("_skip_media")

EXAMPLES = sample_observations(make_toy())
REFERENCES = {"encoder": f"{__name__}:PoolingEncoder", "algo": f"{__name__}:ScaledRce"}
SETTINGS = {
    "examples": EXAMPLES,
    "encoder_options": "{grid: 3}",
    "algo_options": {"scale": "2"},
    "eval_every": 1000,
    "image_size": 32,
    "hidden_size": 16,
}


class PoolingEncoder(rce_vision.Encoder):
    def __init__(self, image_size, channels, feature_size, *, grid: int = 2):
        super().__init__()
        self.pool = torch.nn.AdaptiveAvgPool2d(grid)
        self.linear = torch.nn.Linear(3 * grid**2, feature_size)
        self.unused = torch.nn.Linear(2, 2)

    def forward(self, images):
        return self.linear(self.pool(images.permute(0, 3, 1, 2) / 255).flatten(1))


class ScaledRce(Rce):
    def __init__(self, config, policy, *, scale: float):
        super().__init__(config, policy)
        self.scale = scale

    def compute_loss(self, inputs):
        loss, metrics = super().compute_loss(inputs)
        return self.scale * loss, metrics | {"train/scale": loss.new_full((), self.scale)}


@pytest.fixture(autouse=True)
def _isolate_registries():
    with mock.patch.dict("rce_vision.utils.registry._user_entries", clear=True):
        yield


@pytest.fixture(scope="module")
def custom_run(tmp_path_factory):
    with skip_media():
        return train_briefly(tmp_path_factory.mktemp("custom"), make_toy, **SETTINGS | REFERENCES)


def test_options_reach_the_classes(custom_run):
    assert load_weights(custom_run)["encoder.linear.weight"].shape == (64, 27)
    assert read_metric_rows(custom_run.folder)[-2]["train/scale"] == 2


def test_registered_names_train_in_workers_and_resume_like_references(custom_run, tmp_path):
    rce_vision.register_encoder("pooling", PoolingEncoder)
    rce_vision.register_objective("scaled", ScaledRce, algo_options={"scale": 2})
    rce_vision.register_task("toy", lambda: make_toy(), workers=1)
    settings = {name: value for name, value in SETTINGS.items() if name != "algo_options"}
    run = train_until_interrupted(
        tmp_path / "run", env="toy", encoder="pooling", algo="scaled", **settings
    )
    assert have_equal_weights(resume_run(run), custom_run)
    assert rce_vision.load_policy(run).act(EXAMPLES[0]).shape == (2,)
    with (
        mock.patch.dict("rce_vision.utils.registry._user_entries", clear=True),
        pytest.raises(RceVisionError, match="call register_encoder first"),
    ):
        rce_vision.load_policy(run)


def test_a_stored_reference_is_never_imported(custom_run):
    run = custom_run.folder
    with mock.patch("rce_vision.settings.components.import_attribute", side_effect=AssertionError):
        with pytest.raises(RceVisionError, match="give the encoder"):
            rce_vision.load_policy(run)
        for missing, given in (("encoder", "algo"), ("algo", "encoder")):
            with pytest.raises(RceVisionError, match=f"give its {missing} again"):
                resume_run(run, env=make_toy, **{given: REFERENCES[given]})


def test_a_run_resumes_and_exports_with_the_callers_references(custom_run, tmp_path):
    run = shutil.copytree(custom_run.folder, tmp_path / "run")
    config = run / "config.yaml"
    extended = resume_run(
        run, env=make_toy, steps=110, **REFERENCES | {"algo": f"{__file__}:ScaledRce"}
    )
    assert read_metric_rows(extended.folder)[-1]["env_step"] == 110
    assert REFERENCES["algo"] in config.read_text()

    encoder = REFERENCES["encoder"]
    exported = torch.export.load(rce_vision.export_policy(run, tmp_path / "p.pt2", encoder=encoder))
    expected = rce_vision.load_policy(run, encoder=encoder).act(EXAMPLES[0])
    np.testing.assert_allclose(exported.module()(torch.tensor(EXAMPLES[0])), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"encoder_options": {"grid": 2}},
            "encoder_options has 'grid', but KeypointEncoder has none",
        ),
        (
            {"encoder": REFERENCES["encoder"], "encoder_options": {"gird": 2}},
            "unknown encoder_options key 'gird'",
        ),
        (
            {"encoder": REFERENCES["encoder"], "encoder_options": {"grid": "x"}},
            "grid: .*valid integer",
        ),
        ({"encoder_options": "grid=2"}, "encoder_options: .*JSON or YAML mapping"),
        ({"algo": REFERENCES["algo"]}, "algo_options: scale: field required"),
        ({"encoder": REFERENCES["algo"]}, "must be a subclass of .*Encoder"),
        ({"algo": "rce_vision.objectives.base:Objective"}, "must implement compute_loss"),
        ({"encoder": f"{__name__}:Missing"}, "has no attribute 'Missing'"),
    ],
)
def test_an_invalid_extension_is_rejected(settings, message):
    with pytest.raises(RceVisionError, match=message):
        make_agent_with_replay(**settings)


@pytest.mark.parametrize(
    ("name", "message"), [("plain", "built-in encoder"), ("a:b", "must consist of")]
)
def test_an_invalid_name_cannot_be_registered(name, message):
    with pytest.raises(RceVisionError, match=message):
        rce_vision.register_encoder(name, PoolingEncoder)


def test_caller_settings_override_registered_defaults():
    rce_vision.register_task("toy", make_toy, steps=123, gamma=0.5)
    config = resolve_config(task="toy", gamma=0.6)
    assert (config.steps, config.gamma) == (123, 0.6)


def test_a_registered_task_class_generates_its_examples_and_runs_in_a_worker(tmp_path):
    class ShortReach(RandomPosition):
        episode_steps = 4

    rce_vision.register_task("short_reach", ShortReach, workers=1)
    result = train_briefly(tmp_path, "short_reach", steps=32, example_count=3)
    assert len(list((tmp_path / "examples").glob("*.png"))) == 3
    assert result.score.success == 0
    with gymnasium.make("rce_vision/short_reach-v0") as env:
        assert env.unwrapped.episode_steps == 4
    del gymnasium.registry["rce_vision/short_reach-v0"]


def test_a_callback_receives_every_event_and_can_log(tmp_path):
    class Recorder(rce_vision.Callback):
        def __init__(self):
            self.events, self.rows = [], []

        def on_train_start(self, trainer):
            self.events.append("start")

        def on_step(self, trainer):
            self.events.append(trainer.step)

        def on_log(self, trainer, row):
            self.rows.append(row)

        def on_train_end(self, trainer):
            trainer.log({"custom/episodes": np.float32(trainer.state.final_evaluation.episodes)})

        def on_exit(self, trainer):
            self.events.append("exit")

    recorder = Recorder()
    result = train_briefly(
        tmp_path, make_toy, examples=EXAMPLES, steps=64, image_size=32, callbacks=[recorder]
    )
    assert recorder.events == ["start", 32, 64, "exit"]
    assert recorder.rows == read_metric_rows(tmp_path)
    assert recorder.rows[-1]["custom/episodes"] == result.score.episodes == 3
