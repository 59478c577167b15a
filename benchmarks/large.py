"""One 48-megapixel photograph under `auto`, from this checkout and from another; and memory over a long video.

python benchmarks/large.py photograph --victim SPEC [--other CHECKOUT] [--queries N] [--images N]
python benchmarks/large.py video --victim SPEC [--frames 300 --frames 3000]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image
from skimage.data import astronaut

HERE = Path(__file__).resolve().parents[1]


def measured(checkout: Path, *options: object) -> float:
    """Prints the figures of one whole command, and gives its seconds."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "art_od", "evaluate", *map(str, options), "--out", out]
        own, started = os.pathsep.join(map(str, [checkout, *checkout.glob("plugins/*")])), time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=out, env={**os.environ, "PYTHONPATH": own})
        peak, seconds = os.wait4(process.pid, 0)[2].ru_maxrss / 2**20, time.perf_counter() - started
        (row,) = json.loads(Path(out, "results.json").read_text())["rows"]
    print(
        f"{checkout}: {row['images']} images, {seconds:.1f} s, peak {peak:.2f} GB, drop {row['ap50_drop']}", flush=True
    )
    return seconds


def write_video(path: Path, frames: int) -> None:
    photograph = np.asarray(Image.fromarray(astronaut()).resize((840, 560)))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=30, options={"preset": "veryfast"})
        stream.width, stream.height = 640, 360
        for at in (abs(number % 400 - 200) for number in range(frames)):
            pixels = np.ascontiguousarray(photograph[at // 4 : at // 4 + 360, at : at + 640])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["photograph", "video"])
    parser.add_argument("--victim", required=True, help="with an absolute path")
    parser.add_argument("--other", type=Path)
    parser.add_argument("--queries", type=int, default=1)
    parser.add_argument("--images", type=int, default=1)
    parser.add_argument("--frames", type=int, action="append")
    arguments = parser.parse_args()
    options = ("--victim", arguments.victim, "--attack", "auto", "--queries", arguments.queries)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.kind == "video":
            for frames in arguments.frames or [300, 3000]:
                write_video(path := Path(scratch, "clip.mp4"), frames)
                measured(HERE, *options, "--data", path)
            return
        for number in range(arguments.images):
            picture = Image.fromarray(astronaut()).rotate(number).resize((8000, 6000), Image.Resampling.BICUBIC)
            picture.save(Path(scratch, f"{number}.jpg"), quality=90)
        ours = measured(HERE, *options, "--data", scratch)
        if arguments.other:
            theirs = measured(arguments.other.resolve(), *options, "--data", scratch)
            print(f"this checkout takes {ours / theirs:.2f} as long")


if __name__ == "__main__":
    main()
