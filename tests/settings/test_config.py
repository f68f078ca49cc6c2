import pytest

from rce_vision import RceVisionError
from rce_vision.settings.loading import load_run_config, resolve_config
from rce_vision.settings.schema import SECTIONS, Config


def test_later_layers_take_precedence(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text("task: clearing\nsteps: 7\nseed: 3\n")
    config = resolve_config(file, seed="4")
    assert (config.batch_size, config.gamma, config.steps, config.seed) == (64, 0.93, 7, 4)


def test_the_paper_preset_overrides_task_defaults():
    config = resolve_config("paper", task="clearing")
    assert (config.gamma, config.n_step, config.max_odds, config.tau) == (0.99, 10, None, 0.005)
    assert (config.actor, config.actor_penalty, config.image_size) == ("gaussian", 1e-4, 84)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_encodings_and_number_spellings_give_the_same_settings(tmp_path, encoding):
    file = tmp_path / "mine.yaml"
    text = "# café\nlearning_rate: 3e-4\nsteps: 20_000\nmax_odds: None\nseed: 010\n"
    file.write_text(text, encoding=encoding, newline="\r\n")
    config = resolve_config(file, task="clearing")
    assert (config.learning_rate, config.steps, config.max_odds) == (0.0003, 20000, None)
    assert config.seed == 10


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama: 0.9", "unknown setting 'gama'.*gamma"),
        ("gamma: 1", "gamma: .*less than 1"),
        ("gamma: 0,9", "gamma: .*valid number"),
        ("colour_jitter: on", "colour_jitter: .*valid number"),
        ("actor: beta", "'deterministic' or 'gaussian'"),
        ("steps: 1\nsteps: 2", "steps is set twice"),
        ("steps: [", "not valid YAML"),
        ("steps=5", "must hold `setting: value` lines"),
    ],
)
def test_an_invalid_file_gives_a_one_line_error(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(RceVisionError, match=message) as error:
        resolve_config(tmp_path / "mine.yaml", task="clearing")
    assert "\n" not in str(error.value)


def test_keyword_arguments_keep_their_types_in_a_file_and_in_a_flag(tmp_path):
    expected = {
        "width": 64,
        "scale": 0.5,
        "name": "64",
        "is_dense": True,
        "eps": 1e-05,
        "goal": None,
    }
    (tmp_path / "mine.yaml").write_text(
        "env_kwargs:\n  " + "\n  ".join(f"{k}: {v!r}" for k, v in expected.items())
    )
    assert resolve_config(tmp_path / "mine.yaml", task="Pendulum-v1").env_kwargs == expected
    assert resolve_config(task="Pendulum-v1", env_kwargs=repr(expected)).env_kwargs == expected


@pytest.mark.parametrize("text", ["front,arm.wrist", "front, arm.wrist", "['front', 'arm.wrist']"])
def test_each_spelling_of_a_list_gives_the_same_names(text):
    assert resolve_config(task="Pendulum-v1", cameras=text).cameras == ("front", "arm.wrist")


def test_each_setting_is_in_exactly_one_section():
    names = [name for section in SECTIONS for name in section.model_fields]
    assert sorted(names) == sorted(Config.model_fields)


def test_replacing_the_task_or_algorithm_of_a_stored_config_drops_their_settings():
    stored = resolve_config("paper", task="sawyer_push", algo="sqil").model_dump(mode="json")
    assert resolve_config(stored, algo="sqil").algo_options == {"critic_loss": "cross_entropy"}
    config = resolve_config(stored, task="clearing", algo="rce")
    assert (config.observation_type, config.algo_options) == ("pixels", {})


def test_a_run_that_predates_a_setting_keeps_its_behavior_when_the_default_differs(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("task: sawyer_bin_picking\n")
    assert load_run_config(file).critic_reduction == "min"
    file.write_text("task: Pendulum-v1\n")
    assert load_run_config(file).keypoint_reward == 0
