import pytest

from rce_vision import RceVisionError
from rce_vision.sweeps.file_sync import ChangeTracker, FileDelta, apply_delta
from tests.helpers import have_equal_weights, read_directory, resume_run, train_until_interrupted


@pytest.mark.usefixtures("_skip_media")
def test_deltas_transfer_a_resumable_run_and_then_only_changes(tmp_path, slider_examples):
    node, driver, other_node = (tmp_path / name for name in ("node", "driver", "other_node"))
    train_until_interrupted(node, env="slider", examples=slider_examples, env_kwargs={})
    tracker = ChangeTracker(node)
    apply_delta(tracker.read_delta(), driver)
    apply_delta(ChangeTracker(driver).read_delta(), other_node)
    assert tracker.read_delta() == ({}, [])
    assert have_equal_weights(resume_run(other_node), resume_run(node))

    delta = tracker.read_delta()
    assert delta.removed
    assert not any(name.startswith("examples") for name in delta.changed)
    is_snapshot = [name.startswith("resume/state-") for name in delta.changed]
    assert is_snapshot == sorted(is_snapshot)
    assert is_snapshot[-1]
    apply_delta(delta, driver)
    node_files, driver_files = (
        {file.relative_to(directory): data for file, data in read_directory(directory).items()}
        for directory in (node, driver)
    )
    assert node_files == driver_files


@pytest.mark.parametrize("name", ["../notes.txt", "{root}/notes.txt", "link/notes.txt"])
def test_delta_cannot_change_a_file_outside_the_run(tmp_path, name):
    run_directory, name = tmp_path / "run", name.format(root=tmp_path)
    apply_delta(FileDelta({"config.yaml": b"a", "resume/lock": b""}, []), run_directory)
    (run_directory / "link").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("original")
    for delta in (FileDelta({name: b"b"}, []), FileDelta({"config.yaml": b"b"}, [name])):
        with pytest.raises(RceVisionError, match="outside"):
            apply_delta(delta, run_directory)
    assert (tmp_path / "notes.txt").read_text() == "original"
    assert (run_directory / "config.yaml").read_text() == "a"
