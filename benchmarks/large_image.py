"""The peak memory of `predict` on an image of 100 megapixels, by tiles.

    python benchmarks/large_image.py CHECKPOINT PHOTO [KEY=VALUE ...]

The image repeats the photo. The checkpoint must have `data.tile`, or be given it.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

SIDE = 10_000
MAKE = f"""
import sys
from PIL import Image
photo, large = Image.open(sys.argv[1]), Image.new("RGB", ({SIDE}, {SIDE}))
for top in range(0, {SIDE}, photo.height):
    for left in range(0, {SIDE}, photo.width):
        large.paste(photo, (left, top))
large.save(sys.argv[2])
"""


def main():
    checkpoint, photo, *keys = sys.argv[1:]
    with tempfile.TemporaryDirectory() as scratch:
        image = Path(scratch, "large.jpg")
        # In a process of its own, or its memory would count for the next one too.
        subprocess.run([sys.executable, "-c", MAKE, photo, image], check=True)
        places = f"checkpoint={checkpoint}", f"source={image}", f"output_dir={scratch}/found"
        started = perf_counter()
        subprocess.run([sys.executable, "-m", "anydet", "predict", *places, *keys], check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"{peak / 1e9:.2f} GB at the peak, in {perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
