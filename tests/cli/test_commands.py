import errno
import json
import re
import sys

import pytest
import yaml

import rce_vision
from rce_vision.cli.commands import cli, main, run_command
from rce_vision.settings.loading import resolve_config
from rce_vision.settings.schema import PIXEL_SETTINGS, SECTIONS, Config
from tests.datasets.helpers import LEROBOT_SAMPLE
from tests.helpers import ROOT, SHORT_RUN_SETTINGS, format_flags, read_metric_rows, run_python
from tests.toy import Toy


def make_failing_env(error_name):
    class FailingEnv(Toy):
        def step(self, action):
            raise ERRORS[error_name]()

    return FailingEnv()


ERRORS = {
    "empty": OSError,
    "permission": lambda: PermissionError(errno.EACCES, "Permission denied", "camera"),
    "pipe": lambda: BrokenPipeError(errno.EPIPE, "Broken pipe"),
    "eof": EOFError,
    "memory": MemoryError,
}


class CapturedArgumentsError(Exception):
    """Stops a command once it has parsed its arguments."""


def capture_arguments(monkeypatch, target, command_line):
    """Return the positional and keyword arguments with which a command calls `target`."""

    def raise_arguments(*arguments, **keywords):
        raise CapturedArgumentsError(arguments, keywords)

    monkeypatch.setattr(target, raise_arguments)
    with pytest.raises(CapturedArgumentsError) as caught:
        run_command(command_line[0], command_line[1:])
    return caught.value.args


@pytest.fixture
def parse_config(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def parse(*command_line):
        target = "rce_vision.training.launcher.run_training"
        (run_spec,), _ = capture_arguments(monkeypatch, target, command_line)
        return run_spec.config

    return parse


def test_make_examples_train_resume_and_evaluate(tmp_path, monkeypatch, capsys):
    def run(command_line):
        name, *arguments = command_line.split()
        assert run_command(name, arguments) == 0
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WANDB_MODE", "offline")
    settings = SHORT_RUN_SETTINGS | {"hidden_size": 16, "eval_every": 9999}
    (tmp_path / "short.yaml").write_text(yaml.safe_dump(settings))
    arguments = ("--task", "random_position", "--out", "set", "--count", 6)
    process = run_python(ROOT / "scripts/make_examples.py", *arguments, cwd=tmp_path)
    assert process.returncode == 0, process.stderr

    output = run(
        "train-pixels --task random_position --algo rce --seed 5 --examples set "
        "--config short.yaml --out run --noise_end=0.3"
    )
    assert "100/100 success" in output.err
    assert "examples: run\n" in output.out
    assert "wandb sync" in output.out
    assert len(list((tmp_path / "run/examples").glob("*.png"))) == 6
    assert resolve_config(tmp_path / "run/config.yaml").noise_end == 0.3

    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert "130/130 success" in run("train-pixels --resume --out run --steps 130").err

    result = json.loads(run("evaluate run --json").out)
    assert result["success"] == read_metric_rows(tmp_path / "run")[-1]["eval/success"]
    assert (result["episodes"], result["seed"]) == (3, 5)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("train-pixels", "choose from: clearing, random_position, random_size"),
        ("train-pixels --task clean", "'clean'; choose from: clearing, random_position"),
        ("train-pixels --task clearing --stepz 5", "'--steps'"),
        ("train-pixels --task clearing --actor gausian", "did you mean gaussian?"),
        ("train-pixels --task clearing --config typo.yaml", "did you mean gamma?"),
        ("train-pixels --task clearing --algo ppo", "unknown algo 'ppo'; choose from: rce"),
        ("train-pixels --task clearing --steps -1", "steps: input should be greater"),
        ("train-pixels --task clearing --gamma nan", "gamma: "),
        ("train-pixels --task clearing --config papre", "presets: paper"),
        ("train-pixels --task clearing --out --resume", "'--out' requires an argument"),
        ("train-pixels --task clearing --out used", "used already exists"),
        ("train-pixels --task clearing --out used/file", "already exists"),
        ("train-pixels --task clearing --out used --resume", "used already exists"),
        ("train-pixels --out new --resume", "give a task"),
        ("train-pixels --task clearing --replay-size 10 --out new", "replay_size: input should"),
        ("train-pixels --task clearing --episode-steps 50", "its own episode length"),
        ("train-pixels --task clearing --observation-type state", "No such option"),
        ("train-pixels --env Pendulum-v1 --config state.yaml", "use train_state.py"),
        ("train-pixels --env CartPole-v1", "action space Discrete(2) is not supported"),
        ("train-pixels --env absent:make", "cannot import absent"),
        ("train-pixels --env absent.py:make", "no Python file at absent.py"),
        ("train-pixels --env json:make", "json has no function 'make'"),
        ("train-pixels --env Pendulum-v1", "give some for Pendulum-v1"),
        ("train-state --task sawyer_lfit", "did you mean sawyer_lift"),
        ("train-state --task sawyer_lift --shift 2", "No such option '--shift'"),
        ("check-examples --task clearing --examples used", "no images"),
        ("check-examples --task clearing --examples used --out used/file", "already exists"),
        ("check-examples --task clearing --examples used --env-kwargs {a:1}", "YAML mapping"),
        ("export-policy used --out new", "no saved policy"),
        ("export-policy used/file --out used/file", "already exists"),
        ("make-examples --task clean --out new", "random_position"),
        ("make-examples --task Pendulum-v1 --out new", "built-in tasks"),
        ("make-examples --task clearing", "Missing option '--out'"),
        ("make-examples --task clearing --out used", "used already exists"),
        ("make-examples --task clearing --out new --count 10001", "1 to 10000"),
        ("make-examples --task clearing --out new --seed -1", "seed must be from 0"),
        ("make-examples --task clearing --out new --image-size 9", "from 32 to 256"),
        ("make-examples --task clearing --out used/file/new --count 1", "Not a directory"),
        ("evaluate used", "no saved policy"),
        ("evaluate used/file", "damaged or not an rce-vision policy"),
        ("evaluate used/file --env-kwargs a=1", "YAML mapping"),
        ("sweep --tasks clearing --seeds --out new", "'--seeds' requires an argument"),
        ("sweep --tasks clearing --seed 0 --out new", "'--seeds'"),
        ("evalute", "Did you mean 'evaluate'?"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(
    command_line, expected, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "used").mkdir()
    (tmp_path / "used/file").write_text("existing")
    (tmp_path / "typo.yaml").write_text("gama: 0.9")
    (tmp_path / "state.yaml").write_text("observation_type: state")
    paths_before = set(tmp_path.rglob("*"))
    name, *arguments = command_line.split()
    assert run_command(name, arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
    assert set(tmp_path.rglob("*")) == paths_before


@pytest.mark.parametrize("error_name", ERRORS)
def test_exception_from_user_env_keeps_its_traceback(error_name, tmp_path):
    flags = format_flags(
        env=f"{__name__}:make_failing_env", env_kwargs={"error_name": error_name}, out=tmp_path
    )
    with pytest.raises(type(ERRORS[error_name]())) as caught:
        run_command("train-pixels", flags)
    assert caught.traceback[-1].name == "step"


@pytest.mark.parametrize(
    ("command", "hidden_settings"),
    [("train-pixels", set()), ("train-state", PIXEL_SETTINGS)],
)
def test_help_shows_each_setting_in_its_section(command, hidden_settings, capsys):
    assert run_command(command, ["--help"]) == 0
    parts = re.split(r"^(\S.*):$", capsys.readouterr().out, flags=re.MULTILINE)
    text_by_title = dict(zip(parts[1::2], parts[2::2], strict=True))
    for section in SECTIONS:
        text = "".join(text_by_title.get(section.__doc__.splitlines()[0], "").split())
        for name, field in section.model_fields.items():
            if name in {"task", "observation_type", *hidden_settings}:
                assert f"--{name.replace('_', '-')}" not in text
            else:
                assert "".join(field.description.split()) + "[default:" in text


@pytest.mark.parametrize(
    ("command", "task"), [("train-pixels", "clearing"), ("train-state", "sawyer_push")]
)
def test_defaults_in_help_equal_the_resolved_defaults(command, task):
    displayed = {
        option.name: re.search(r"\[default: (.*)\]$", option.help)[1]
        for option in cli.commands[command].params
        if option.name in Config.model_fields.keys() - {"task"}
    }
    expected, actual = resolve_config(task=task), resolve_config(task=task, **displayed)
    task_settings = yaml.safe_load((ROOT / f"configs/{task}.yaml").read_text())
    assert actual.model_dump(exclude=set(task_settings)) == expected.model_dump(
        exclude=set(task_settings)
    )


def test_help_shows_choices(capsys):
    assert run_command("sweep", ["--seeds", "0", "-h"]) == 0
    text = capsys.readouterr().out
    for expected in ("--optimiser soap|adam", "--workers INTEGER|auto", "true|false|none", "sqil"):
        assert expected in text


@pytest.mark.parametrize("arguments", [["--version"], ["train_state", "--version"]])
def test_entry_point_prints_version(arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["rce-vision", *arguments])
    assert main() == 0
    assert capsys.readouterr().out == f"rce-vision {rce_vision.__version__}\n"


def test_each_command_has_a_script_and_is_listed(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["rce-vision"])
    assert main() == 0
    listing = capsys.readouterr().out
    for name in cli.commands:
        assert name in listing
        script = ROOT / "scripts" / f"{name.replace('-', '_')}.py"
        assert f'run_command("{name}"' in script.read_text()


def test_help_and_usage_errors_do_not_import_torch(tmp_path):
    program = """
import sys
from rce_vision.cli.commands import cli, run_command
for name in cli.commands:
    assert run_command(name, ["--help"]) == 0
for command_line in sys.argv[1:]:
    name, *arguments = command_line.split()
    assert run_command(name, arguments) == 2
    assert "torch" not in sys.modules, command_line
"""
    missing = tmp_path / "missing"
    process = run_python(
        *("-c", program, "train-pixels --task clearing --gamma 2", f"evaluate {missing}"),
        *(f"export-policy {missing} --out {missing}", f"report {missing}"),
        f"sweep --tasks clearing --algos ppo --out {missing}",
        f"check-examples --task clean --examples {missing}",
    )
    assert process.returncode == 0, process.stderr


def test_flag_spellings_are_equivalent_and_the_last_value_applies(parse_config):
    config = parse_config("train-pixels", "--task", "clearing", "--n-step", "5")
    assert config == resolve_config(task="clearing", n_step=5, roughen=False)
    assert config == parse_config("train_pixels", "--env=clearing", "--n-step=2", "--n_step=5")


def test_environment_variables_are_not_settings(parse_config, monkeypatch):
    expected = parse_config("train-pixels", "--task", "clearing")
    for prefix in ("", "RCE_VISION_", "RCE_VISION_TRAIN_PIXELS_"):
        monkeypatch.setenv(f"{prefix}SEED", "7")
    assert parse_config("train-pixels", "--task", "clearing") == expected


def test_python_literals_from_a_wandb_sweep_agent_are_parsed(parse_config):
    settings = {"task": "clearing", "proprioception": ["hand"], "max_odds": None, "roughen": True}
    flags = format_flags(**settings, resume=True)
    assert parse_config("train-pixels", *flags) == resolve_config(**settings)


def test_train_state_accepts_an_external_env(parse_config):
    config = parse_config("train-state", "--env", "Pendulum-v1", "--episode-steps", "10")
    assert (config.task, config.observation_type) == ("Pendulum-v1", "state")


def test_sweep_flags_take_several_values(monkeypatch):
    command_line = "sweep --steps 9 --tasks a b --out x --n_step=1 2 --seeds -1 --steps 5 --jobs 2"
    (tasks, out), settings = capture_arguments(
        monkeypatch, "rce_vision.sweep", command_line.split()
    )
    assert (tasks, out.name) == (("a", "b"), "x")
    assert settings == {"steps": ("5",), "n_step": ("1", "2"), "seeds": ("-1",), "jobs": 2}


@pytest.mark.parametrize("flags", ["--examples a b", "--examples a --seed 0 --examples=b"])
def test_example_flags_accumulate_paths(parse_config, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        (tmp_path / name).mkdir()
    config = parse_config("train-pixels", *flags.split(), "--failures", "c", "--task", "clearing")
    assert (config.examples, config.failures) == ((tmp_path / "a", tmp_path / "b"), tmp_path / "c")


def test_train_state_without_a_task_reads_the_states_of_a_dataset(
    parse_config, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    flags = format_flags(dataset=LEROBOT_SAMPLE, examples=tmp_path)
    assert parse_config("train-state", *flags).observation_type == "state"
