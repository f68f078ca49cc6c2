"""CPU time and peak memory of loading datasets: `python -m benchmarks.speed.dataset_loading`

The datasets are synthetic, with one camera of 32x32 pixels, and are deleted afterwards. The
largest needs 7 GB in the temporary directory.
"""

import json
import multiprocessing
import os
import re
import shutil
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.common.record import save_result
from rce_vision.datasets.loading import load_dataset
from rce_vision.datasets.minari_writer import write_minari_dataset
from rce_vision.envs.interface import CameraSpec, EnvInterface
from rce_vision.envs.spec import EnvSpec

FRAME_COUNTS = (100_000, 1_000_000)
IMAGE_SIZE = 32
_EPISODE_LENGTH = 250
_EPISODES_PER_FILE = 8
_ACTION_SIZE = 4
_FPS = 30
_CAMERA = "observation.images.front"


def _generate_frames() -> np.ndarray:
    """Return an episode in which a blocky pattern scrolls by one pixel in each frame."""
    blocks = np.random.default_rng(0).integers(256, size=(4, 4, 3), dtype=np.uint8)
    image = blocks.repeat(IMAGE_SIZE // 4, axis=0).repeat(IMAGE_SIZE // 4, axis=1)
    return np.stack([np.roll(image, shift, axis=1) for shift in range(_EPISODE_LENGTH)])


def write_minari(directory: Path, episode_count: int) -> None:
    interface = EnvInterface.make_normalized(_ACTION_SIZE, CameraSpec.make_square(IMAGE_SIZE))
    actions = np.random.default_rng(0).uniform(-1, 1, (_EPISODE_LENGTH - 1, _ACTION_SIZE))
    episodes = [(_generate_frames(), actions.astype(np.float32))] * episode_count
    write_minari_dataset(directory, episodes, interface, IMAGE_SIZE)


def write_lerobot(directory: Path, episode_count: int) -> None:
    """Every video file is a copy of one, with LeRobot's default codec and keyframe interval."""
    (directory / "meta/episodes/chunk-000").mkdir(parents=True)
    with av.open(directory / "0.mp4", "w") as container:
        stream: Any = container.add_stream("libsvtav1", _FPS, {"g": "2", "crf": "30"})
        stream.cctx.width = stream.cctx.height = IMAGE_SIZE
        for frame in np.tile(_generate_frames(), (_EPISODES_PER_FILE, 1, 1, 1)):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(stream.encode())
    episode_indices, rng = np.arange(episode_count), np.random.default_rng(0)
    file_indices, positions = np.divmod(episode_indices, _EPISODES_PER_FILE)
    for file_index in np.unique(file_indices):
        if file_index:
            shutil.copy(directory / "0.mp4", directory / f"{file_index}.mp4")
        indices = episode_indices[file_indices == file_index].repeat(_EPISODE_LENGTH)
        columns = {
            "episode_index": indices,
            "frame_index": np.arange(len(indices)) % _EPISODE_LENGTH,
            "action": list(rng.random((len(indices), _ACTION_SIZE), np.float32)),
        }
        pyarrow.parquet.write_table(pa.table(columns), directory / f"{file_index}.parquet")
    episodes = {
        "episode_index": episode_indices,
        "length": np.full(episode_count, _EPISODE_LENGTH),
        f"videos/{_CAMERA}/from_timestamp": positions * _EPISODE_LENGTH / _FPS,
        f"videos/{_CAMERA}/to_timestamp": (positions + 1) * _EPISODE_LENGTH / _FPS,
    }
    for prefix in ("data", f"videos/{_CAMERA}"):
        episodes[f"{prefix}/chunk_index"] = np.zeros_like(file_indices)
        episodes[f"{prefix}/file_index"] = file_indices
    episodes_file = directory / "meta/episodes/chunk-000/file-000.parquet"
    pyarrow.parquet.write_table(pa.table(episodes), episodes_file)
    metadata = {
        "codebase_version": "v3.0",
        "fps": _FPS,
        "total_episodes": episode_count,
        "data_path": "{file_index}.parquet",
        "video_path": "{file_index}.mp4",
        "features": {
            _CAMERA: {"dtype": "video", "shape": [IMAGE_SIZE, IMAGE_SIZE, 3]},
            "action": {"dtype": "float32", "shape": [_ACTION_SIZE]},
        },
    }
    (directory / "meta/info.json").write_text(json.dumps(metadata))


def measure_loading(directory: Path) -> dict[str, float]:
    """Load twice, in a new process. The second load finds the cache."""
    os.environ["XDG_CACHE_HOME"] = str(directory.with_name("cache"))
    result: dict[str, float] = {}
    for name in ("first_cpu_s", "cached_cpu_s"):
        start = time.process_time()
        dataset = load_dataset(directory, EnvSpec("offline", IMAGE_SIZE))
        result[name] = round(time.process_time() - start, 1)
    # Unlike `ru_maxrss`, this excludes the memory of the parent process.
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return result | {
        "frames": len(dataset.observations),
        "peak_memory_mb": round(int(peak_kb) * 1024 / 1e6),
        "cache_mb": round((dataset.observations.nbytes + dataset.actions.nbytes) / 1e6),
    }


def main() -> None:
    rows, context = [], multiprocessing.get_context("spawn")
    for name, write_dataset in (("Minari, HDF5", write_minari), ("LeRobot, AV1", write_lerobot)):
        for frame_count in FRAME_COUNTS:
            with tempfile.TemporaryDirectory() as root, ProcessPoolExecutor(1, context) as executor:
                write_dataset(Path(root, "dataset"), frame_count // _EPISODE_LENGTH)
                measurement = executor.submit(measure_loading, Path(root, "dataset")).result()
                rows.append({"format": name, **measurement})
    save_result("dataset_loading", {"image_size": IMAGE_SIZE, "rows": rows})


if __name__ == "__main__":
    main()
