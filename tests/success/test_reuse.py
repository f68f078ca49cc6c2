"""The model of a trained run, through the public API, the commands and the gallery."""

import csv
import io
import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_map

import rce_vision
from rce_vision.cli.commands import run_command
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples.io import load_examples
from rce_vision.inference.checkpoint import read_interface
from rce_vision.tracking.gallery import read_gallery_rows
from rce_vision.utils.visualization import write_video
from tests.helpers import ROOT, format_flags, resume_run, skip_media
from tests.test_docs import read_code_blocks
from tests.toy import TWO_CAMERAS, StateToy, Toy
from tests.toy_runs import train_toy

STORED = ROOT / "tests" / "stored"
FACTORIES = {
    "image": Toy,
    "sensors": lambda: StateToy(TWO_CAMERAS),
    "state": StateToy,
}
SETTINGS = {"sensors": {"proprioception": ["joints"]}, "state": {"observation_type": "state"}}


def observe_near(env, position, count):
    """Return observations of the square near `position` on the diagonal."""
    observations = []
    for offset in np.random.default_rng(count).uniform(-0.02, 0.02, (count, 2)):
        env.position = position + offset
        observations.append(env.observe(env.observation_space))
    return observations


def to_tensor(array):
    return torch.tensor(array if array.dtype == np.uint8 else array.astype(np.float32))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("success")
    with skip_media():
        for name, factory in FACTORIES.items():
            examples = observe_near(factory(), 0.75, 20)
            settings = SETTINGS.get(name, {}) | {"random_steps": 96, "eval_every": 100}
            train_toy(directory / name, env=factory, examples=examples, **settings)
    return directory


@pytest.mark.parametrize("name", FACTORIES)
def test_model_scores_the_environments_own_observations(runs, name):
    model, env = rce_vision.load_success_model(runs / name), FACTORIES[name]()
    assert np.median(model.predict(observe_near(env, 0.75, 9))) > 0.9
    assert model.predict(observe_near(env, 0.2, 9)).max() < 0.1


@pytest.mark.parametrize("name", FACTORIES)
def test_gallery_frames_can_be_moved_into_a_directory_of_failures(runs, name, tmp_path):
    run = shutil.copytree(runs / name, tmp_path / "run")
    rows = read_gallery_rows(run / "gallery")
    assert sorted(row.episode for row in rows) == [0, 1, 2]
    assert rows == sorted(rows, key=lambda row: row.probability)
    assert all(row.success is None and bool(row.video) == (name != "state") for row in rows)
    (tmp_path / "failures").mkdir()
    for row in rows[:2]:
        shutil.move(run / "gallery" / row.frame, tmp_path / "failures")
    spec = EnvSpec("toy", image_size=32)
    failures = load_examples(tmp_path / "failures", spec, read_interface(run).sensors)
    probabilities = rce_vision.load_success_model(run).predict_preprocessed(failures)
    assert probabilities == pytest.approx([row.probability for row in rows[:2]], abs=1e-3)
    assert read_gallery_rows(run / "gallery") == rows[2:]


@pytest.mark.usefixtures("_skip_media")
def test_extending_a_run_replaces_only_its_own_gallery_entries(runs, tmp_path):
    run = shutil.copytree(runs / "image", tmp_path / "run")
    (run / "gallery/frames/notes.txt").write_text("keep")
    (run / "gallery/frames/00009-0123abcd.png").touch()
    resume_run(run, env=Toy, steps=110)
    assert len(list((run / "gallery/frames").iterdir())) == 4
    assert (run / "gallery/frames/notes.txt").exists()
    assert (run / "report.html").read_text().count("data:image/webp") == 3


def test_gallery_table_cannot_name_a_file_outside_the_gallery(tmp_path):
    (tmp_path / "episodes.csv").write_text("episode,steps,frame\n0,1,frames/../../private.png\n")
    with pytest.raises(rce_vision.RceVisionError, match=r"episodes\.csv is damaged"):
        read_gallery_rows(tmp_path)


def test_evaluate_writes_the_same_gallery_as_training(runs, tmp_path, capsys):
    flags = format_flags(env="tests.toy:make_toy", gallery=tmp_path / "gallery")
    assert run_command("evaluate", [str(runs / "image"), *flags]) == 0
    assert read_gallery_rows(tmp_path / "gallery") == read_gallery_rows(runs / "image/gallery")
    assert (tmp_path / "gallery/index.html").read_text().count("<img") == 6
    assert run_command("evaluate", [str(runs / "image"), *flags]) == 2
    assert "already exists" in capsys.readouterr().err


def test_run_without_a_stored_model_gets_the_same_one_from_its_replay(runs, tmp_path):
    run = shutil.copytree(runs / "sensors", tmp_path / "run")
    observations = observe_near(FACTORIES["sensors"](), 0.7, 9)
    expected = rce_vision.load_success_model(run).predict_progress(observations)
    (run / "success_model.safetensors").unlink()
    model = rce_vision.load_success_model(run)
    np.testing.assert_allclose(model.predict_progress(observations), expected, atol=1e-5)
    shutil.rmtree(run / "resume")
    with pytest.raises(rce_vision.RceVisionError, match="there is no success model"):
        rce_vision.load_success_model(run)


def test_policy_file_is_rejected_as_a_success_model(runs):
    with pytest.raises(rce_vision.RceVisionError, match="not an rce-vision success model"):
        rce_vision.load_success_model(runs / "image/policy.safetensors")


def test_stored_model_gives_its_recorded_scores():
    model = rce_vision.load_success_model(STORED / "success-v1")
    observations = observe_near(FACTORIES["sensors"](), 0.72, 5)
    expected = json.loads((STORED / "success-v1/expected_scores.json").read_text())
    np.testing.assert_allclose(model.predict(observations), expected["probability"], atol=1e-3)
    np.testing.assert_allclose(
        model.predict_progress(observations), expected["progress"], atol=1e-3
    )


@pytest.mark.parametrize("dense", [False, True])
def test_wrapper_replaces_the_reward(runs, dense):
    model = rce_vision.load_success_model(runs / "state")
    env = rce_vision.SuccessReward(StateToy(), model, dense=dense)
    env.reset(seed=0)
    env.unwrapped.position = np.full(2, 0.3)
    steps = [env.step(np.ones(2, np.float32)) for _ in range(3)]
    observations, rewards, *_, infos = zip(*steps, strict=True)
    predict = model.predict_progress if dense else model.predict
    assert rewards == pytest.approx(predict(observations), abs=1e-5)
    assert rewards[0] < rewards[1] < rewards[2]
    assert infos[0] == {"original_reward": None}


@pytest.mark.usefixtures("_skip_media")
def test_wrapper_renders_if_the_model_was_trained_on_rendered_images(tmp_path):
    def make_env():
        return StateToy(render_mode="rgb_array")

    train_toy(tmp_path, env=make_env, examples=observe_near(Toy(), 0.75, 20), steps=48)
    model = rce_vision.load_success_model(tmp_path)
    env = rce_vision.SuccessReward(make_env(), model, dense=True)
    env.reset(seed=0)
    assert env.step(np.ones(2, np.float32))[1] == model.predict_progress([env.render()])[0]
    with pytest.raises(rce_vision.RceVisionError, match="render_mode='rgb_array'"):
        rce_vision.SuccessReward(gymnasium.Wrapper(StateToy()), model)


@pytest.mark.parametrize("name", ["sensors", "state"])
def test_exported_model_matches_predict(runs, name, tmp_path):
    assert run_command("export-success-model", [str(runs / name), f"--out={tmp_path}/m.pt2"]) == 0
    program = torch.export.load(tmp_path / "m.pt2").module()
    model = rce_vision.load_success_model(runs / name)
    for position in (0.2, 0.72, 0.75):
        (observation,) = observe_near(FACTORIES[name](), position, 1)
        tensors = tree_map(to_tensor, observation)
        assert program(tensors) == pytest.approx(model.predict([observation])[0], abs=0.02)


def test_score_command_names_each_image_and_video_frame(runs, tmp_path, capsys):
    images = {"far": observe_near(Toy(), 0.2, 1)[0], "near": observe_near(Toy(), 0.75, 1)[0]}
    for name, image in images.items():
        Image.fromarray(image).save(tmp_path / f"{name}.png")

    def score_source(source):
        assert run_command("score", [str(runs / "image"), str(source)]) == 0
        rows = csv.DictReader(io.StringIO(capsys.readouterr().out))
        return [(row["source"].removeprefix(f"{tmp_path}/"), row["verdict"]) for row in rows]

    assert score_source(tmp_path) == [("far.png", "failure"), ("near.png", "success")]
    write_video(tmp_path / "clip.mp4", list(images.values()))
    first, second, *_ = score_source(tmp_path / "clip.mp4")
    assert (first, second[0]) == (("clip.mp4#0", "failure"), "clip.mp4#1")


def test_stable_baselines3_example_runs(runs, monkeypatch, tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    (code,) = read_code_blocks("docs/success.md", "python")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(runs / "state", "runs/reacher")
    learn = sb3.SAC.learn
    monkeypatch.setattr(sb3.SAC, "learn", lambda agent, _: learn(agent, 104))
    monkeypatch.setattr(gymnasium, "make", lambda _: StateToy())
    exec(code, variables := {})
    replay = variables["agent"].replay_buffer
    assert replay.size() == 104
    assert np.ptp(replay.rewards[:104]) > 0.5
