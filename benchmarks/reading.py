"""The time and memory that it takes to hash a folder of images, open it, and read a sample."""

import argparse
import io
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

CLASSES, SAMPLE = 100, 1000
LAYOUTS = {"class folders": {}, "a CSV of ids": {"labels": "ids.csv"}}


def write(count: int) -> None:
    noise = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), "JPEG")
    rows = [(f"{number:08x}", f"class_{number % CLASSES}") for number in range(count)]
    for name, label in rows:
        Path("photos", label).mkdir(parents=True, exist_ok=True)
        Path("photos", label, f"{name}.jpg").write_bytes(file.getvalue())
    Path("ids.csv").write_text("\n".join(map(",".join, [("id", "label"), *rows])))


def measure(layout: str) -> None:
    from querybench.config.load import load_config
    from querybench.core.images import Geometry
    from querybench.datasets.splits import open_split
    from querybench.planning.catalogue import Catalogue
    from querybench.planning.steps import StepIndex

    config = load_config({"datasets": {"photos": {"path": "photos"} | LAYOUTS[layout]}})
    times = [time.perf_counter()]
    for _ in range(2):
        spec = Catalogue(config, StepIndex()).dataset("photos").spec
        times.append(time.perf_counter())
    split = open_split(spec, "test")
    split.images(split.order[:SAMPLE], Geometry())
    first, again, reading = np.diff([*times, time.perf_counter()])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    print(
        f"{len(split.order):,} files, {layout}: hashed in {first:.1f} s, again in {again:.1f} s; "
        f"opened and {SAMPLE:,} read in {reading:.1f} s; {megabytes:.0f} MB"
    )


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--files", type=int, nargs="+", default=[10_000, 100_000])
    options.add_argument("--only", choices=LAYOUTS, help=argparse.SUPPRESS)
    options.add_argument("--write", type=int, help=argparse.SUPPRESS)
    arguments, script = options.parse_args(), [sys.executable, str(Path(__file__).resolve())]
    if arguments.only or arguments.write:
        return measure(arguments.only) if arguments.only else write(arguments.write)
    # Each part is a process of its own, as a child would start with this one's peak of memory.
    for count in arguments.files:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*script, "--write", str(count)], cwd=folder, check=True)
            for layout in LAYOUTS:
                cache = os.environ | {"QUERYBENCH_CACHE": f"{folder}/{layout}"}
                subprocess.run([*script, "--only", layout], cwd=folder, env=cache, check=True)


if __name__ == "__main__":
    main()
