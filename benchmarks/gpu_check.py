"""The GPU tests, and the benchmarks beside the peers, from source in this Python."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SECONDS = 570
NEEDED = "import querybench.api.attacks, querybench.config.load, pytest, hypothesis"
USABLE = "import sys, querybench.backends.devices as d; sys.exit(d.cuda_fault())"


def commands(configfile: Path | None) -> list[list[str]]:
    """Without a config that gives weights and images, they are made up."""
    subjects = ["--configfile", str(configfile.resolve())] if configfile else ["--untrained"]
    speed = ["benchmarks/speed.py", "--repeats", "1", "--peer-seconds", "3"]
    large = ["--untrained", "--target", "resnet50_imagenet", "--share", "0.1"]
    workers = ["-n", "8"] if find_spec("xdist") else []
    return [
        ["-m", "pytest", "-q", "--disable-warnings", "--tb=short", *workers, "tests/test_gpu.py"],
        [*speed, *subjects],
        [*speed, *large, "--most-queries", "1000"],
        ["benchmarks/host.py", "--repeats", "2"],
    ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--configfile", type=Path, help="paths for CIFAR-10 and ResNet-20")
    options.add_argument("--wheels", type=Path, help="a folder of libraries that this Python lacks")
    arguments, deadline = options.parse_args(), time.monotonic() + SECONDS
    with tempfile.TemporaryDirectory() as unpacked:
        search = filter(None, [str(ROOT / "workflow"), unpacked, os.environ.get("PYTHONPATH")])
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(search), "PYTHONUNBUFFERED": "1"}

        def passes(*words: str) -> bool:
            left = deadline - time.monotonic()
            try:
                done = subprocess.run(
                    [sys.executable, *words], cwd=ROOT, env=environment, timeout=left
                )
            except subprocess.TimeoutExpired:
                sys.exit(f"Stopped after {SECONDS} seconds, in {' '.join(words)}")
            return not done.returncode

        for wheel in arguments.wheels.glob("*.whl") if arguments.wheels else ():
            passes("-m", "zipfile", "--extract", str(wheel.resolve()), unpacked)
        if not passes("-c", NEEDED):
            sys.exit("Put the wheels that this Python lacks in a folder, and add WHEELS=FOLDER.")
        if not passes("-c", USABLE):
            sys.exit(1)
        # Every part runs, whichever fails.
        passed = [passes(*command) for command in commands(arguments.configfile)]
        sys.exit(not all(passed))


if __name__ == "__main__":
    main()
