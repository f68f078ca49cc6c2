"""`failures`, `init_from` and several example sets."""

import shutil
from unittest import mock

import numpy as np
import pytest
import torch
import yaml
from gymnasium import spaces

import rce_vision
from rce_vision.errors import RceVisionError
from rce_vision.runs.directory import RunFiles
from rce_vision.settings.loading import load_run_config
from rce_vision.training.run_spec import resolve_run_spec
from tests.helpers import (
    ROOT,
    StoppedError,
    have_equal_weights,
    read_directory,
    read_metric_rows,
    resume_run,
    skip_media,
    train_briefly,
    train_until_interrupted,
)
from tests.toy import TWO_CAMERAS, StateToy, Toy, sample_observations

pytestmark = pytest.mark.usefixtures("_skip_media")

EXAMPLES = np.random.default_rng(0).uniform(0.7, 0.8, (10, 2))
FAILURES = np.random.default_rng(1).uniform(0.5, 0.6, (4, 2))
SETTINGS = {"env": StateToy, "observation_type": "state", "steps": 64, "hidden_size": 16}


class InitialStateRecorder(rce_vision.Callback):
    def on_train_start(self, trainer):
        self.tensors = {key: value.clone() for key, value in trainer.agent.state_dict().items()}
        self.replay_size = trainer.agent.replay.size
        self.failures = trainer.failure_examples

    def on_train_end(self, trainer):
        self.final_tensors = trainer.agent.state_dict()
        self.final_replay_size = trainer.agent.replay.size


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    recorder, out = InitialStateRecorder(), tmp_path_factory.mktemp("source") / "run"
    with skip_media():
        recorder.result = train_briefly(
            out, examples=EXAMPLES, failures=FAILURES, callbacks=[recorder], gamma=0.7, **SETTINGS
        )
    recorder.directory = out
    return recorder


def fine_tune(source_directory, out, **settings):
    recorder, settings = InitialStateRecorder(), {"env": StateToy, "steps": 16} | settings
    recorder.result = rce_vision.train(
        out=out, init_from=source_directory, quiet=True, callbacks=[recorder], **settings
    )
    return recorder


def test_failures_are_stored_and_resume_exactly(source, tmp_path):
    np.testing.assert_allclose(source.failures, FAILURES, rtol=1e-6)
    assert any("train/failure_loss" in row for row in read_metric_rows(source.directory))
    run = train_until_interrupted(
        tmp_path / "run", 48, examples=EXAMPLES, failures=FAILURES, gamma=0.7, **SETTINGS
    )
    with pytest.raises(RceVisionError, match=r"with these failures.*--init-from"):
        resume_run(run, env=StateToy, failures=FAILURES[:2])
    assert have_equal_weights(resume_run(run, env=StateToy), source.result)


def test_a_failure_that_is_also_an_example_is_rejected(tmp_path):
    with pytest.raises(RceVisionError, match="2 of the 2 failures are also success examples"):
        train_briefly(tmp_path / "run", examples=EXAMPLES, failures=EXAMPLES[:2], **SETTINGS)
    assert not (tmp_path / "run").exists()


def test_several_example_sets_are_concatenated(source, tmp_path):
    paths = [tmp_path / "first.npy", tmp_path / "second.npy"]
    for path, rows in zip(paths, np.split(EXAMPLES, [6]), strict=True):
        np.save(path, rows)
    run = train_briefly(tmp_path / "run", examples=paths, failures=FAILURES, gamma=0.7, **SETTINGS)
    assert load_run_config(run.folder / "config.yaml").examples == tuple(paths)
    assert have_equal_weights(run, source.result)


def test_init_from_continues_with_the_settings_state_and_data_of_a_run(source, tmp_path):
    files_before = read_directory(source.directory)
    tuned = fine_tune(source.directory, tmp_path / "tuned", steps=48)
    for key, tensor in source.final_tensors.items():
        assert key.startswith("generator/") or tuned.tensors[key].equal(tensor), key
    assert tuned.replay_size == source.final_replay_size
    np.testing.assert_array_equal(tuned.failures, source.failures)
    config = load_run_config(tmp_path / "tuned/config.yaml")
    assert (config.gamma, config.random_steps, config.noise_start) == (0.7, 0, config.noise_end)
    assert read_directory(source.directory) == files_before

    copy = shutil.copytree(source.directory, tmp_path / "copy")
    interruption = mock.patch.object(InitialStateRecorder, "on_step", side_effect=StoppedError)
    with interruption, pytest.raises(StoppedError):
        fine_tune(copy, tmp_path / "resumed", steps=48)
    shutil.rmtree(copy)
    assert have_equal_weights(resume_run(tmp_path / "resumed", env=StateToy), tuned.result)


def test_init_from_with_another_algorithm_or_environment_loads_what_still_applies(source, tmp_path):
    tuned = fine_tune(
        source.directory, tmp_path / "tuned", examples=EXAMPLES, algo="sqil", action_repeat=2
    )
    assert tuned.replay_size == 0
    assert tuned.failures is None
    actor_key, critic_key = "networks/policy.actor.layers.0.weight", "networks/critic.weights.0"
    assert tuned.tensors[actor_key].equal(source.final_tensors[actor_key.replace("/", "/ema_")])
    assert not torch.allclose(tuned.tensors[critic_key], source.final_tensors[critic_key])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hidden_size": 32}, r"hidden_size=32 \(it has 16\)"),
        ({"env": None}, "give its environment again"),
        (
            {
                "env": lambda: StateToy(action_space=spaces.Box(-1, 1, (3,))),
                "observation_type": "state",
                "examples": EXAMPLES,
            },
            "its action size is 2, and this run's is 3",
        ),
        (
            {
                "env": lambda: Toy(TWO_CAMERAS),
                "examples": sample_observations(Toy(TWO_CAMERAS)),
            },
            "its camera count is 0, and this run's is 2",
        ),
    ],
)
def test_init_from_names_the_mismatch(source, tmp_path, settings, message):
    with pytest.raises(RceVisionError, match=message):
        fine_tune(source.directory, tmp_path / "tuned", **settings)
    assert not (tmp_path / "tuned").exists()


def test_damaged_replay_is_reported_before_the_run_is_created(source, tmp_path):
    copy = shutil.copytree(source.directory, tmp_path / "copy")
    next(copy.glob("resume/replay-*.npz")).write_bytes(b"damaged")
    with pytest.raises(RceVisionError, match=r"replay-.* is truncated or damaged"):
        fine_tune(copy, tmp_path / "tuned")
    assert not (tmp_path / "tuned").exists()


def test_an_offline_run_does_not_inherit_the_online_defaults(source):
    settings = {"init_from": source.directory, "dataset": "logs", "offline": "true"}
    settings["task"] = "tests.toy:StateToy"
    config = resolve_run_spec(None, settings, None, resume=False).config
    assert (config.cloning_weight, config.hidden_size, config.reuse_replay) == (2, 16, False)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("00003-0a1b2c3d.png", False), ("00003-0a1b2c3d.jpg", True), ("photo.png", True)],
)
def test_only_added_images_from_outside_a_gallery_enable_roughen(tmp_path, name, expected):
    (tmp_path / name).touch()
    run = ROOT / "tests/stored/v5"
    settings = {"init_from": run, "examples": [run / "examples", tmp_path]}
    assert resolve_run_spec(None, settings, None, resume=False).config.roughen == expected


def test_init_from_must_be_a_run(tmp_path):
    with pytest.raises(RceVisionError, match="init_from must be a run directory"):
        fine_tune(tmp_path, tmp_path / "tuned")


def test_a_stored_config_never_supplies_init_from(tmp_path):
    files = RunFiles(tmp_path)
    files.resume_directory.mkdir()
    files.config.write_text(yaml.safe_dump({"task": "clearing", "init_from": "/elsewhere"}))
    with pytest.raises(RceVisionError, match="give its init_from again"):
        resolve_run_spec(None, {}, tmp_path, resume=True)
