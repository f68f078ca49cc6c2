"""The README's GIF, from a finished run: `python -m benchmarks.publishing.demo RUN`"""

import argparse
from pathlib import Path

import imageio.v3 as imageio
from PIL import Image

from benchmarks.common.record import ROOT
from rce_vision.utils.visualization import FPS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    video = imageio.imread(parser.parse_args().run / "final.mp4")
    palette = Image.fromarray(video[0]).quantize(96, Image.Quantize.MAXCOVERAGE, kmeans=2)
    first_image, *other_images = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in video
    )
    first_image.save(
        ROOT / "docs" / "clearing.gif",
        save_all=True,
        append_images=other_images,
        duration=1000 / FPS,
        loop=0,
    )
