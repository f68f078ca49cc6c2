"""Discovery of the files of an example set, and of the camera that each belongs to."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rce_vision.envs.interface import CameraSpec, SensorSpec
from rce_vision.errors import RceVisionError

MAX_EXAMPLES = 10_000
MAX_STAGES = 8
CONTACT_SHEET_FILENAME = "contact_sheet.jpg"
GALLERY_STEM_GLOB = f"{'[0-9]' * 5}-{'[0-9a-f]' * 8}"

_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
IMAGE_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".avif"),
    *_HEIF_SUFFIXES,
)
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".gif")
_UNSUPPORTED_IMAGE_SUFFIXES = (".dng", ".jxl")
_SYSTEM_DIRECTORIES = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")


def validate_count(count: int, source: object) -> None:
    """Reject an example set that is empty or too large. `source` names it in the message."""
    if not 1 <= count <= MAX_EXAMPLES:
        raise RceVisionError(
            f"an example set must have 1 to {MAX_EXAMPLES} examples, not {count} ({source})"
        )


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def is_gallery_set(path: Path) -> bool:
    """Return whether `path` holds only a gallery's frames, which are lossless observations."""
    entries = _list_visible_entries(path) if path.is_dir() else [path]
    return all(
        entry.match(GALLERY_STEM_GLOB) or entry.match(f"{GALLERY_STEM_GLOB}.png")
        for entry in entries
    )


def get_file_stem(sensor: SensorSpec) -> str:
    """Return the sensor's name as one path component, even if it is like `/camera/rgb`."""
    return re.sub(r"^\.|[/\\]", lambda match: f"%{ord(match[0]):02X}", sensor.name)


def format_names(sensors: Sequence[SensorSpec]) -> str:
    return ", ".join(sensor.name for sensor in sensors)


def format_item_names(source: object, indices: Iterable[int]) -> list[str]:
    """Return `SOURCE#INDEX` for some frames of a video or rows of an array."""
    return [f"{source}#{index}" for index in indices]


def find_nested_sets(source: Path, sensors: Sequence[SensorSpec]) -> list[Path]:
    """Return the subdirectories that are example sets, or none if `source` is one itself.

    For one camera and no vectors there are none, since a set then has images at any depth.
    """
    # The last sensor is a vector or one of several cameras, so its entry has the sensor's name.
    stem = get_file_stem(sensors[-1])

    def is_set(directory: Path) -> bool:
        return any(stem in (path.name, path.stem) for path in _list_visible_entries(directory))

    is_single_camera = len(sensors) == 1 and isinstance(sensors[0], CameraSpec)
    if is_single_camera or not source.is_dir() or is_set(source):
        return []
    directories = [path for path in _list_visible_entries(source) if not path.is_symlink()]
    return [path for path in directories if path.is_dir() and is_set(path)]


def list_stage_paths(directory: Path) -> list[Path]:
    """Return the subdirectories, videos and arrays in `directory`, in natural order of name."""
    if not directory.is_dir():
        raise RceVisionError(f"stages must be a directory, and {directory} is not")
    entries = _list_visible_entries(directory)
    if images := [path for path in entries if path.suffix.lower() in IMAGE_SUFFIXES]:
        raise RceVisionError(
            f"{images[0]} belongs to no stage; put each stage's images in a subdirectory, such as "
            f"{directory / '1-grasp'}"
        )
    suffixes = (*VIDEO_SUFFIXES, ".npy", ".npz")
    paths = [path for path in entries if path.is_dir() or path.suffix.lower() in suffixes]
    if not 1 <= len(paths) <= MAX_STAGES:
        raise RceVisionError(f"{directory} must hold 1 to {MAX_STAGES} stages, not {len(paths)}")
    return sorted(paths, key=lambda path: _pad_numbers(Path(path.name.casefold())))


def walk_directory(directory: Path) -> Iterator[Path]:
    """Yield all files and symlinks at any depth, except hidden ones and system metadata."""
    for path in _list_visible_entries(directory):
        if path.is_dir() and not path.is_symlink():
            yield from walk_directory(path)
        else:
            yield path


def list_image_files(directory: Path, *, recursive: bool) -> list[Path]:
    """Return the image files in `directory`, sorted by path.

    Symlinks to files are followed, since data tools such as DVC and git-annex create them.
    The search never continues through a symlink to a directory, which could reach any file.

    Raises:
        RceVisionError: If there are no images, or if some would be left out.
    """
    paths = list(walk_directory(directory)) if recursive else _list_visible_entries(directory)
    for path in paths:
        if recursive and path.is_dir() and not path.resolve().is_relative_to(directory.resolve()):
            raise RceVisionError(
                f"{path} is a symlink to a directory outside {directory}; remove it, or replace "
                "it with a directory of the images or of symlinks to them"
            )
    candidates = [path for path in paths if not path.is_dir()]
    files = [file for file in candidates if file.suffix.lower() in IMAGE_SUFFIXES]
    # A HEIC file beside its exported JPEG is the same example.
    exported = {file.with_suffix("") for file in files if not _is_heif(file)}
    files = [file for file in files if not (_is_heif(file) and file.with_suffix("") in exported)]
    stems = {file.stem for file in files}
    for file in candidates:
        if file.suffix.lower() in _UNSUPPORTED_IMAGE_SUFFIXES and file.stem not in stems:
            raise RceVisionError(f"cannot read {file}: export it as JPEG or PNG")
    if not files:
        videos = list(filter(is_video, candidates))
        hint = f"; to use a video, name the file itself, as in {videos[0]}" if videos else ""
        raise RceVisionError(f"{directory} contains no images ({', '.join(IMAGE_SUFFIXES)}){hint}")
    validate_count(len(files), directory)
    return files


def find_camera_paths(source: Path, camera_specs: Sequence[CameraSpec]) -> list[Path]:
    """Return each camera's subdirectory or file. For a single camera, it can be `source`."""
    if len(camera_specs) == 1:
        subdirectory = source / get_file_stem(camera_specs[0])
        return [subdirectory if subdirectory.is_dir() else source]
    names = format_names(camera_specs)
    if not source.is_dir():
        raise RceVisionError(
            f"{source} must be a directory with a subdirectory or video for each of {names}"
        )
    entries, paths = _list_visible_entries(source), []
    for stem in map(get_file_stem, camera_specs):
        matches = [path for path in entries if stem == (path.name if path.is_dir() else path.stem)]
        if not matches:
            raise RceVisionError(
                f"{source} has no subdirectory or video named {stem}. Each camera needs one "
                f"({names}); or set cameras to the one that your examples are from"
            )
        paths.append(matches[0])
    return paths


def validate_pairing(files_by_directory: dict[Path, list[Path]]) -> None:
    """Require the same relative paths, apart from suffixes, in every camera's directory."""
    names = {
        directory: {file.relative_to(directory).with_suffix("") for file in files}
        for directory, files in files_by_directory.items()
    }
    all_names = set[Path]().union(*names.values())
    for directory, present in names.items():
        if missing := all_names - present:
            raise RceVisionError(
                f"examples are paired by name, and {min(missing)} is not in {directory}; "
                "add it there, or delete it for the other cameras"
            )


def validate_file_order(files: list[Path]) -> None:
    """Require lexicographic order, which pairs files with state rows, to be numeric order too."""
    for file, expected in zip(files, sorted(files, key=_pad_numbers), strict=True):
        if file != expected:
            raise RceVisionError(
                f"{file} sorts before {expected}, so its row of proprioception is ambiguous; "
                "pad the numbers in the names with zeros"
            )


def _pad_numbers(path: Path) -> Path:
    return Path(re.sub(r"\d+", lambda digits: digits[0].zfill(30), os.fspath(path)))


def _list_visible_entries(directory: Path) -> list[Path]:
    return sorted(
        path
        for path in directory.iterdir()
        if not path.name.startswith(".")
        and path.name not in (CONTACT_SHEET_FILENAME, *_SYSTEM_DIRECTORIES)
    )


def _is_heif(file: Path) -> bool:
    return file.suffix.lower() in _HEIF_SUFFIXES
