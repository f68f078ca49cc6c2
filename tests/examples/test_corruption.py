import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rce_vision.cli.commands import run_command
from rce_vision.envs.registry import make_task
from rce_vision.envs.simulation.sawyer import HAND_HIGH
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.tasks.corruption import CorruptionConfig, ExampleSpec
from rce_vision.examples.io import load_examples
from tests.helpers import train_briefly

pytestmark = pytest.mark.usefixtures("_skip_media")

FRACTIONS = st.floats(0, 0.99)


@given(st.integers(1, 300), FRACTIONS, FRACTIONS, FRACTIONS)
def test_each_fraction_is_met_to_the_nearest_example(count, wrong, unreachable, left):
    corruption = CorruptionConfig(wrong_share=wrong, unreachable_share=unreachable, left_share=left)
    example_specs = corruption.sample_example_specs(count, np.random.default_rng(0))
    solved = [example_spec for example_spec in example_specs if not example_spec.is_mislabeled]
    assert len(example_specs) == count
    assert abs(count - len(solved) - wrong * count) <= 0.5
    assert (
        abs(sum(example_spec.is_unreachable for example_spec in solved) - unreachable * len(solved))
        <= 0.5
    )
    assert (
        abs(sum(example_spec.is_left_side for example_spec in solved) - left * len(solved)) <= 0.5
    )


def sample_states(name, example_spec, count=3):
    task, rng = make_task(name), np.random.default_rng(0)
    for _ in range(count):
        assert any(task.try_sample_example(example_spec, rng) for _ in range(30))
        yield task


@pytest.mark.parametrize("name", ["clearing", "random_position", "drawer-close-v3"])
def test_mislabeled_examples_are_unsolved(name):
    assert not any(
        task.is_success() for task in sample_states(name, ExampleSpec(is_mislabeled=True))
    )


@pytest.mark.parametrize("name", ["clearing", "random_position"])
@pytest.mark.parametrize("is_left", [False, True])
def test_skewed_examples_are_solved_on_their_side(name, is_left):
    for task in sample_states(name, ExampleSpec(is_left_side=is_left)):
        assert task.is_success()
        assert (task.sim.hand_target[0] < 0) == is_left


def test_unreachable_examples_are_solved_with_the_hand_too_high_or_turned():
    for task in sample_states("clearing", ExampleSpec(is_unreachable=True)):
        assert task.is_success()
        assert task.data.body("hand").xpos[2] > HAND_HIGH[2] + 0.05
    (default_orientation,) = (
        task.data.body("hand").xquat.copy()
        for task in sample_states("random_size", ExampleSpec(), 1)
    )
    for task in sample_states("random_size", ExampleSpec(is_unreachable=True)):
        assert task.is_success()
        assert 2 * np.arccos(abs(default_orientation @ task.data.body("hand").xquat)) > np.radians(
            35
        )


def test_the_script_and_a_run_generate_the_same_corrupted_set_and_record_it(tmp_path):
    arguments = f"--task clearing --count 10 --wrong-share 0.2 --out {tmp_path / 'set'}"
    assert run_command("make-examples", arguments.split()) == 0
    run = train_briefly(tmp_path / "run", wrong_share=0.2, steps=12).folder
    sets = (tmp_path / "set", run / "examples")
    assert np.array_equal(*(load_examples(directory, EnvSpec("clearing")) for directory in sets))
    for directory in sets:
        assert json.loads((directory / "manifest.json").read_text())["flaws"]["wrong_share"] == 0.2


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        ("make-examples", "--task clearing --wrong-share 10", "wrong_share: input should be less"),
        ("make-examples", "--task clearing --left-share nan", "left_share: input should be"),
        ("make-examples", "--task reach-v3 --left-share 0.9", "left_share needs one of these"),
        ("train-pixels", "--task clearing --wrong-share 0.1 --examples mine", "generates its own"),
    ],
)
def test_invalid_corruption_is_rejected(tmp_path, capsys, command, arguments, cause):
    assert run_command(command, [*arguments.split(), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
