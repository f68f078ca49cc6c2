"""`clearing` from JPEG examples: `python -m benchmarks.quality.jpeg_examples`"""

import tempfile
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.common.launch import map_over_cores, run_training
from benchmarks.common.record import save_result
from benchmarks.quality.learning import SEEDS, summarize_run
from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.utils.seeding import RandomStream

# Size in pixels, JPEG quality, seed, and whether images are degraded, as they are by default.
CASES = (
    (1024, 85, SEEDS[0], True),
    (64, 75, SEEDS[0], True),
    (64, 75, SEEDS[0], False),
)


def _render_examples(size: int, count: int, seed: int) -> list[Image.Image]:
    """Render the states of the PNG set with this seed."""
    rng, images = RandomStream.EXAMPLES.make_generator(seed), []
    with PixelEnv("clearing") as env:
        for _ in range(count):
            env.sample_example(rng)
            images.append(Image.fromarray(env.render_image(size)))
    return images


def save_jpegs(directory: str, size: int, quality: int, seed: int) -> None:
    for index, image in enumerate(_render_examples(size, 200, seed)):
        image.save(Path(directory, f"{index:04d}.jpg"), quality=quality)


def measure_case(size: int, quality: int, seed: int, roughen: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as directory:
        save_jpegs(directory, size, quality, seed)
        settings: dict[str, Any] = {} if roughen else {"roughen": False}
        run = run_training(
            "photos", task="clearing", examples=directory, seed=seed, eval_every=6000, **settings
        )
    metrics = {key: summarize_run(run)[key] for key in ("success", "curve")}
    return {"side": size, "quality": quality, "seed": seed, "roughen": roughen, **metrics}


if __name__ == "__main__":
    save_result("photos", {"runs": map_over_cores(lambda case: measure_case(*case), CASES)})
