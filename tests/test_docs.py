"""The docs are current, their links resolve, and their examples run."""

import re
import runpy
import shlex
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import pytest

import rce_vision
from benchmarks.publishing.tables import PAGES, regenerate_blocks
from rce_vision.cli.commands import cli, run_command
from rce_vision.settings.schema import Config
from tests.helpers import ROOT, format_flags, load_weights, read_metric_rows

ALL_PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CODE_BLOCK_PATTERN = re.compile(r"```(\w+)\n(.*?)```", re.DOTALL)
SHORT_RUN_SETTINGS = {
    "steps": 32,
    "random_steps": 0,
    "envs": 1,
    "workers": 0,
    "example_count": 4,
    "batch_size": 8,
    "example_batch_size": 4,
    "updates_per_step": 0.2,
    "final_eval_episodes": 1,
}


def read_code_blocks(page, language):
    blocks = CODE_BLOCK_PATTERN.findall((ROOT / page).read_text())
    return [code for block_language, code in blocks if block_language == language]


def read_commands(page):
    """Return the command name and the arguments of each `rce-vision` or `scripts/` invocation."""
    code = "".join(read_code_blocks(page, "sh"))
    matches = re.findall(r"(?:rce-vision |scripts/)([\w-]+)(?:\.py)? (.*)", code)
    return [(name.replace("_", "-"), shlex.split(line, comments=True)) for name, line in matches]


def read_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK_PATTERN.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def run_script(code, filename="example.py"):
    Path(filename).write_text(code)
    runpy.run_path(filename, run_name="__main__")


@pytest.fixture(autouse=True)
def _isolate_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with (
        mock.patch.dict("rce_vision.utils.registry._user_entries", clear=True),
        mock.patch.dict(gymnasium.registry),
    ):
        yield
    for module in ("dot", "pooling"):
        sys.modules.pop(module, None)


def override_training_settings(monkeypatch, **overrides):
    """Apply `overrides` to every call to `rce_vision.train`. Return the list of its results."""
    train, results = rce_vision.train, []

    def train_with_overrides(*arguments, **settings):
        results.append(train(*arguments, **settings | overrides))
        return results[-1]

    monkeypatch.setitem(vars(rce_vision), "train", train_with_overrides)
    return results


@pytest.fixture
def training_results(monkeypatch, _skip_media):
    return override_training_settings(monkeypatch, **SHORT_RUN_SETTINGS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_blocks_are_current(page):
    text = page.read_text()
    assert regenerate_blocks(text) == text, "run `python -m benchmarks.publishing.tables`"


def test_reference_lists_every_setting_and_export():
    text = (ROOT / "docs/reference.md").read_text()
    assert set(re.findall(r"^\| `(\w+)`", text, re.MULTILINE)) == set(Config.model_fields)
    documented = re.findall(r"^(?:- `|### )(\w+)", text, re.MULTILINE)
    assert set(rce_vision.__all__) - set(documented) == {"envs"}


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: page.name)
def test_links_resolve_and_commands_use_existing_flags(page):
    prose = CODE_BLOCK_PATTERN.sub("", page.read_text())
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in read_anchors(target), f"{path}#{anchor}"
    for name, arguments in read_commands(page):
        flags = {flag for parameter in cli.commands[name].params for flag in parameter.opts}
        assert {argument for argument in arguments if argument.startswith("--")} <= flags


def test_every_python_example_has_a_test():
    counts = {page.stem: len(read_code_blocks(page, "python")) for page in ALL_PAGES}
    expected = {"usage": 1, "tutorial": 2, "mujoco": 2, "extending": 4, "success": 1}
    assert {name: count for name, count in counts.items() if count} == expected


@pytest.mark.usefixtures("training_results")
def test_usage_example_runs(capsys):
    run_script(*read_code_blocks("docs/usage.md", "python"))
    assert re.fullmatch(r"[01]\.0 runs/mine\n(True|False)\n", capsys.readouterr().out)


@pytest.mark.slow
def test_tutorial_learns_its_task(capsys, caplog, monkeypatch):
    # Evaluation settings do not change the weights, so training is exactly as documented.
    override_training_settings(monkeypatch, eval_every=5000, final_eval_episodes=40)
    environment_code, training_code = read_code_blocks("docs/tutorial.md", "python")
    assert len(training_code.splitlines()) < 20
    run_script(environment_code, "dot.py")
    run_script(training_code)
    output = capsys.readouterr()
    match = re.fullmatch(r"estimated success (\d+)% \(\d+% to \d+%\)\n\[(.*)\]\n", output.out)
    assert match, output.err
    assert int(match[1]) >= 70
    assert "seem to" not in output.err + caplog.text

    arguments = dict(read_commands("docs/tutorial.md"))["evaluate"]
    assert (
        run_command("evaluate", [argument.replace("again", "dot") for argument in arguments]) == 0
    )
    assert f"estimated success {match[1]}%" in capsys.readouterr().out


def test_mujoco_walkthrough_runs(capsys):
    generation_code, deployment_code = read_code_blocks("docs/mujoco.md", "python")
    training_command, evaluation_command = read_commands("docs/mujoco.md")
    run_script(generation_code)
    training_command[1].extend(format_flags(**SHORT_RUN_SETTINGS))
    assert run_command(*training_command) == run_command(*evaluation_command) == 0
    run_script(deployment_code)
    assert re.search(r"success.*\n0\.\d+ m from the target\n$", capsys.readouterr().out)


def run_extension_example(keyword, filename="example.py"):
    (code,) = (
        block for block in read_code_blocks("docs/extending.md", "python") if keyword in block
    )
    assert len(code.splitlines()) < 25
    run_script(code, filename)


def test_encoder_example_trains_by_name_and_by_reference(training_results):
    run_extension_example("register_encoder", "pooling.py")
    (result,) = training_results
    assert load_weights(result)["encoder.layers.2.weight"].shape == (64, 3 * 4**2)

    training_command, evaluation_command = read_commands("docs/extending.md")
    training_command[1].extend(format_flags(**SHORT_RUN_SETTINGS))
    assert run_command(*training_command) == run_command(*evaluation_command) == 0


@pytest.mark.parametrize(
    ("keyword", "metric"),
    [
        ("register_objective", "train/td_loss"),
        ("register_task", "eval/success"),
        ("Callback", "critic/max_weight"),
    ],
)
def test_extension_example_trains_and_logs(keyword, metric, training_results):
    run_extension_example(keyword)
    (result,) = training_results
    assert any(metric in row for row in read_metric_rows(result.folder))
