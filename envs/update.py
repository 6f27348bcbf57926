"""Write the conda environment, and with --lock the pip lock, from pyproject.toml's one list."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

HERE = Path(__file__).resolve().parent
HEADER = "# Made from pyproject.toml by envs/update.py.\n"
CONDA_NAMES = {"torch": "pytorch", "matplotlib": "matplotlib-base", "seaborn": "seaborn-base"}
NOT_ON_CONDA_FORGE = ("pytorchcv",)


def conda_environment() -> str:
    """Jobs run in it. Snakemake itself stays outside."""
    project = tomllib.loads((HERE.parent / "pyproject.toml").read_text())["project"]
    conda, pip = [f"python{project['requires-python']}", "pip"], []
    for requirement in project["dependencies"]:
        name, version = re.split(r"(?=[<>=])", requirement, maxsplit=1)
        if name in NOT_ON_CONDA_FORGE:
            pip.append(requirement)
        elif not name.startswith("snakemake"):
            conda.append(CONDA_NAMES.get(name, name) + version)
    lines = ["channels:", "  - conda-forge", "dependencies:"]
    lines += [f"  - {each}" for each in conda] + ["  - pip:"] + [f"      - {each}" for each in pip]
    return HEADER + "\n".join(lines) + "\n"


def lock() -> str:
    """The versions installed here. pip takes it as constraints, so other platforms skip CUDA's."""
    command = [sys.executable, "-m", "pip", "freeze", "--exclude-editable"]
    return HEADER + subprocess.run(command, check=True, capture_output=True, text=True).stdout


if __name__ == "__main__":
    (HERE / "querybench.yaml").write_text(conda_environment())
    if "--lock" in sys.argv:
        (HERE / "requirements.lock").write_text(lock())
