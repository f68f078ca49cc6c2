import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch

import rce_vision
from benchmarks.quality.crash_recovery import read_untimed_rows
from rce_vision import RceVisionError
from rce_vision.cli.commands import run_command
from rce_vision.envs.interface import STATES, VectorSpec
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.state_env import StateEnv
from rce_vision.examples.io import load_examples
from rce_vision.settings.loading import resolve_config
from rce_vision.sweeps.plan import expand_grid
from tests.helpers import (
    SHORT_RUN_SETTINGS,
    format_flags,
    have_equal_weights,
    read_metric_rows,
    resume_run,
    train_briefly,
    train_until_interrupted,
)

pytestmark = pytest.mark.usefixtures("_skip_media")

PUSH_SETTINGS = {
    "env": "sawyer_push",
    "envs": 1,
    "workers": 0,
    "stage_examples": 2,
    "example_count": 4,
}
PUSH_SETTINGS |= {"nearness_focus": 0.5, "nearest_share": 0.25}
EXAMPLE_STATES = np.random.default_rng(0).normal(size=(5, 7))


@pytest.fixture(scope="module")
def state_run(tmp_path_factory):
    return train_briefly(tmp_path_factory.mktemp("state"), **PUSH_SETTINGS)


def load_states(source, task="sawyer_push"):
    return load_examples(source, EnvSpec(task), [VectorSpec(name=STATES, shape=(7,))])


def test_a_resumed_run_equals_an_uninterrupted_run(state_run, tmp_path):
    resumed = resume_run(train_until_interrupted(tmp_path, 75, **PUSH_SETTINGS))
    assert have_equal_weights(resumed, state_run)
    assert read_untimed_rows(resumed.folder) == read_untimed_rows(state_run.folder)


def test_the_environments_info_changes_no_weight(state_run, tmp_path, monkeypatch):
    monkeypatch.setattr(StateEnv, "_get_info", lambda _: {"success": True, "progress": 9})
    result = train_briefly(tmp_path, eval_every=9999, final_eval_episodes=1, **PUSH_SETTINGS)
    assert (result.score.success, result.score.progress) == (1, 9)
    assert have_equal_weights(result, state_run)


def test_a_state_policy_is_evaluated_and_exported(state_run, tmp_path, capsys):
    assert run_command("evaluate", [str(state_run.folder), "--episodes=3", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["progress"] == pytest.approx(
        state_run.score.progress
    )
    assert read_metric_rows(state_run.folder)[-1]["sim_step"] == 6 * SHORT_RUN_SETTINGS["steps"]
    with gymnasium.make("rce_vision/sawyer_push-v0") as env:
        state, _ = env.reset(seed=0)
    exported = torch.export.load(
        rce_vision.export_policy(state_run.folder, tmp_path / "a.pt2")
    ).module()
    action = rce_vision.load_policy(state_run.folder).act(state)
    np.testing.assert_allclose(exported(torch.tensor(state)), action, atol=1e-5)


def test_the_commands_generate_states_and_train_an_adroit_task_on_them(tmp_path, capsys):
    example_directory, out = tmp_path / "examples", tmp_path / "run"
    assert (
        run_command("make-examples", format_flags(task="door", count=2, out=example_directory)) == 0
    )
    settings = SHORT_RUN_SETTINGS | {"task": "door", "example_count": 2, "envs": 1, "steps": 75}
    settings |= {"eval_every": 9999, "final_eval_episodes": 1}
    flags = format_flags(
        **settings, algo="vice", examples=example_directory / "states.npy", out=out
    )
    assert run_command("train-state", flags) == 0
    assert "and return" in capsys.readouterr().out
    np.testing.assert_array_equal(
        np.load(out / "examples/states.npy"), np.load(example_directory / "states.npy")
    )


@pytest.mark.parametrize(
    ("command", "task", "expected_script"),
    [("train-state", "clearing", "train_pixels.py"), ("train-pixels", "door", "train_state.py")],
)
def test_a_mismatched_command_names_the_expected_one(command, task, expected_script, capsys):
    assert run_command(command, ["--task", task]) == 2
    assert expected_script in capsys.readouterr().err


def test_states_load_identically_from_every_format(tmp_path):
    np.save(tmp_path / "states.npy", EXAMPLE_STATES)
    np.save(tmp_path / "column_major.npy", np.asfortranarray(EXAMPLE_STATES).astype(">f8"))
    np.savez(tmp_path / "unnamed.npz", EXAMPLE_STATES)
    np.savez_compressed(
        tmp_path / "named.npz", observations=EXAMPLE_STATES, actions=EXAMPLE_STATES[:, :4]
    )
    for source in (tmp_path, *tmp_path.iterdir(), EXAMPLE_STATES, EXAMPLE_STATES.tolist()):
        np.testing.assert_array_equal(load_states(source), EXAMPLE_STATES.astype(np.float32))


@pytest.mark.parametrize("save", [np.save, np.savez])
@pytest.mark.parametrize(
    ("array", "message"),
    [
        (EXAMPLE_STATES[:, :6], r"shape \(7,\), not float64 with shape \(6,\)"),
        (EXAMPLE_STATES[0], r"shape \(examples, 7\)"),
        (EXAMPLE_STATES[None], "not trajectories"),
        (EXAMPLE_STATES[:0], "not 0"),
        (np.where(np.eye(5, 7, 2), np.nan, EXAMPLE_STATES), "row 0, column 2 is nan"),
        (EXAMPLE_STATES * 1e300, "must be finite"),
        (EXAMPLE_STATES.astype(str), "must be numbers"),
        (EXAMPLE_STATES.astype(object), "(?i)object"),
    ],
)
def test_invalid_states_are_rejected_before_a_run_starts(tmp_path, save, array, message):
    save(tmp_path / "states", array)
    (file,) = tmp_path.iterdir()
    with pytest.raises(RceVisionError, match=message):
        train_briefly(tmp_path / "run", "sawyer_push", examples=file)
    assert not (tmp_path / "run").exists()


def test_a_corrupt_header_is_rejected(tmp_path):
    np.save(file := tmp_path / "a.npy", EXAMPLE_STATES)
    file.write_bytes(file.read_bytes().replace(b"7)", b"7 ", 1))
    with pytest.raises(RceVisionError, match="cannot read the array"):
        load_states(file)


def test_a_sweep_detects_changed_states_of_the_same_size(tmp_path):
    grid, resolved_configs = {"task": ["sawyer_push"], "examples": [tmp_path / "a.npy"]}, []
    for states in (EXAMPLE_STATES, -EXAMPLE_STATES):
        np.save(tmp_path / "a.npy", states)
        resolved_configs.append(expand_grid(None, grid)[0].resolved_config)
    assert resolved_configs[0] != resolved_configs[1]
    with pytest.raises(RceVisionError, match="shift is for pixels"):
        expand_grid(None, grid | {"shift": [1, 2]})


def test_an_archive_of_several_unnamed_arrays_is_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", EXAMPLE_STATES, EXAMPLE_STATES)
    with pytest.raises(RceVisionError, match="arr_0, arr_1"):
        load_states(tmp_path / "a.npz")


def test_generated_states_are_rejected_for_another_task_or_after_modification(state_run, tmp_path):
    with pytest.raises(RceVisionError, match="examples of 'sawyer_push'"):
        load_states(state_run.folder / "examples", "sawyer_lift")
    changed = shutil.copytree(state_run.folder / "examples", tmp_path / "set")
    np.save(changed / "states.npy", EXAMPLE_STATES)
    with pytest.raises(RceVisionError, match="delete manifest"):
        load_states(changed)


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "clearing", "nearness": 1},
        {"task": "clearing", "stage_examples": 5},
        {"task": "door", "nearness": 0, "stage_examples": 5},
        {"task": "door", "colour_jitter": 0.1},
    ],
)
def test_a_setting_with_no_effect_is_rejected(settings):
    with pytest.raises(RceVisionError, match=list(settings)[-1]):
        resolve_config(**settings)
