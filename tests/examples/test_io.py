import functools

import numpy as np
import pytest
from PIL import Image

from rce_vision import RceVisionError
from rce_vision.envs.interface import CameraSpec, EnvInterface, VectorSpec
from rce_vision.envs.observations import concatenate_observations
from rce_vision.envs.spec import EnvSpec
from rce_vision.examples.io import load_examples, load_stored_examples, save_observations
from rce_vision.examples.manifest import is_generated_set
from rce_vision.utils.visualization import make_grid
from tests.examples.helpers import EXTERNAL_SPEC, LANDSCAPE_CAMERA, load_images
from tests.toy import TWO_CAMERAS, Toy, sample_observations


def write_gray_images(directory, names):
    """Write images whose gray level is their index in `names`."""
    for level, name in enumerate(names):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (80, 60), (level,) * 3).save(directory / name)


def get_gray_levels(images):
    return images[:, 0, 0, 0].tolist()


def test_subdirectories_are_read_and_the_count_is_printed(tmp_path, capsys, caplog):
    names = ["a.png", "day2/a.png", "day2/b.png", "day2/late/a.png"]
    write_gray_images(tmp_path, [*names, ".cache/a.png", "__MACOSX/a.png", "day2/@eaDir/a.png"])
    assert get_gray_levels(load_images(tmp_path, quiet=False)) == [0, 1, 2, 3]
    assert capsys.readouterr().err == f"Using 4 examples from {tmp_path}\n"
    assert not caplog.text


def test_skipped_files_are_named(tmp_path, caplog):
    write_gray_images(tmp_path, ["a.png", "a.HEIC", "day2/b.gif"])
    assert len(load_images(tmp_path)) == 1
    assert caplog.messages == [
        f"Using 1 example from {tmp_path}; skipped 2 of its files: 'a.HEIC', 'day2/b.gif'"
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[1, 2]",
        b'{"name": "photos", "task": "pick", "format_version": 7}',
        b'{"source-ref": "a.png"}\n{"source-ref": "b.png"}\n',
        b"\xff\x00\xfe",
        pytest.param(b"[" * 100_000, id="deeply-nested"),
    ],
)
def test_manifest_of_another_program_is_ignored(tmp_path, content):
    write_gray_images(tmp_path, ["a.png"])
    (tmp_path / "manifest.json").write_bytes(content)
    assert not is_generated_set(tmp_path)
    assert len(load_images(tmp_path)) == 1


def test_symlinked_images_are_followed_except_in_a_run(tmp_path):
    write_gray_images(tmp_path, ["run/examples/a.png", "photos/b.png"])
    directory = tmp_path / "run/examples"
    (directory / "b.png").symlink_to(tmp_path / "photos/b.png")
    assert get_gray_levels(load_images(directory)) == [0, 1]
    with pytest.raises(RceVisionError, match=r"b\.png is a symlink to .*, outside"):
        load_stored_examples(directory, EXTERNAL_SPEC, [LANDSCAPE_CAMERA])
    (directory / "b.png").unlink()
    assert len(load_stored_examples(directory, EXTERNAL_SPEC, [LANDSCAPE_CAMERA])) == 1
    (tmp_path / "run/linked").symlink_to(tmp_path / "photos")
    assert len(load_images(tmp_path / "run/linked")) == 1
    with pytest.raises(RceVisionError, match="linked is a symlink"):
        load_stored_examples(tmp_path / "run/linked", EXTERNAL_SPEC, [LANDSCAPE_CAMERA])


def test_search_does_not_continue_through_a_symlinked_directory(tmp_path):
    write_gray_images(tmp_path, ["set/a.png", "other/b.png"])
    (tmp_path / "set/loop").symlink_to(".")
    assert len(load_images(tmp_path / "set")) == 1
    (tmp_path / "set/day2").symlink_to(tmp_path / "other")
    with pytest.raises(RceVisionError, match="day2 is a symlink to a directory outside"):
        load_images(tmp_path / "set")


def test_sensor_names_never_select_a_path_outside_the_directory(tmp_path):
    sensors = [
        *(CameraSpec(name=name, shape=(64, 64, 3)) for name in (f"{tmp_path}/rgb", "..")),
        VectorSpec(name="../joints", shape=(2,)),
    ]
    images = np.random.default_rng(0).integers(256, size=(2, 3, 64, 64, 3), dtype=np.uint8)
    observations = concatenate_observations(list(images), [np.ones((3, 2))])
    save_observations(observations, tmp_path / "set", EnvInterface.make_normalized(1, *sensors), 64)
    assert list(tmp_path.iterdir()) == [tmp_path / "set"]
    assert np.array_equal(load_examples(tmp_path / "set", EXTERNAL_SPEC, sensors), observations)


def test_each_camera_loads_its_own_examples(tmp_path):
    observations = sample_observations(Toy(TWO_CAMERAS), 3)
    with EnvSpec("toy", factory=lambda: Toy(TWO_CAMERAS)).make() as env:
        interface = env.interface
    expected = np.stack(
        [interface.preprocess_observation(observation, 64) for observation in observations]
    )
    load = functools.partial(load_examples, spec=EXTERNAL_SPEC, sensors=interface.camera_specs)
    columns = {
        "front": [observation["front"] for observation in observations],
        "arm": {"wrist": [observation["arm"]["wrist"] for observation in observations]},
    }
    assert np.array_equal(load(observations), expected)
    assert np.array_equal(load(columns), expected)
    for one_camera in (columns["front"], np.stack(columns["front"])):
        with pytest.raises(RceVisionError, match=r"dict .* front"):
            load(one_camera)

    for camera_spec in interface.camera_specs:
        with pytest.raises(RceVisionError, match=f"subdirectory or video named {camera_spec.name}"):
            load(tmp_path)
        (tmp_path / camera_spec.name / "day2").mkdir(parents=True)
        for name, observation in zip(("0", "1", "day2/0"), observations, strict=True):
            image = camera_spec.to_image(camera_spec.extract_value(observation))
            image.save(tmp_path / camera_spec.name / f"{name}.png")
    assert np.array_equal(load(tmp_path), expected)
    (tmp_path / "front/1.png").rename(tmp_path / "front/7.png")
    with pytest.raises(RceVisionError, match=r"paired by name, and 1 is not in .*front"):
        load(tmp_path)


def test_dict_states_load_from_every_source(tmp_path):
    sensors = [VectorSpec(name=name, keys=(name,), shape=(2,)) for name in ("joints", "goal")]
    expected = np.arange(12, dtype=np.float32).reshape(3, 4)
    columns = {"goal": expected[:, 2:], "joints": expected[:, :2]}
    save_observations(expected, tmp_path / "set", EnvInterface.make_normalized(1, *sensors), 64)
    np.savez(tmp_path / "keyed.npz", **columns)
    np.savez(tmp_path / "flat.npz", expected)
    np.save(tmp_path / "flat.npy", expected)
    batched = [{"joints": row[None, :2], "goal": row[None, 2:]} for row in expected]
    for source in (expected, columns, batched, *tmp_path.iterdir()):
        assert np.array_equal(load_examples(source, EXTERNAL_SPEC, sensors), expected)


def test_grid_is_row_major_and_empty_cells_are_white():
    grid = make_grid(np.arange(3, dtype=np.uint8).reshape(3, 1, 1, 1), column_count=2)
    assert grid[::3, ::3, 0].tolist() == [[0, 1], [2, 255]]
