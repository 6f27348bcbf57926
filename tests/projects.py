"""A small user's project in a folder, and Snakemake run on it."""

import atexit
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

import toys
from querybench import QuerybenchError
from querybench.config.load import load_config
from querybench.models.loading import load_model
from querybench.planning.catalogue import Catalogue
from querybench.planning.plan import Plan
from querybench.planning.specs import FingerprintSpec, SampleSpec
from querybench.planning.steps import StepIndex
from querybench.reporting.aggregate import write_tables
from querybench.steps.allocation import ASKED
from querybench.steps.attacking import run_shard
from querybench.steps.fingerprints import take_fingerprints
from querybench.steps.sampling import make_sample
from querybench.store.layout import PENDING, latest_fingerprints
from querybench.store.results import Results
from querybench.support.locations import RESULTS, WORKFLOW

WARM = Path(__file__).with_name("warm")
NETS = """\
import torch


class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("weight", torch.zeros(4, 3, 6, 6, dtype=torch.float64))

    def forward(self, images):
        rows = [((image.double() - 0.5) * self.weight).flatten(1).sum(dim=1) for image in images]
        return torch.stack(rows).float()
"""
# Its pace, and whether it breaks, come from the environment, which is no part of a job's key.
PACED = """\
import os
import time

from querybench.authoring import Query, attack


def walk(task):
    if os.environ.get("BREAK"):
        raise RuntimeError("broken on purpose")
    with open("opened.txt", "a") as file:
        print(os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES"), time.time(), file=file)
    while True:
        time.sleep(float(os.environ.get("PACE", 0)))
        yield Query(task.ball.project(task.image + task.noise.normal(*task.image.shape)))


@attack()
def paced(task):
    yield from walk(task)


@attack(label_only=True)
def paced_label(task):
    yield from walk(task)
"""
EXPERIMENT = {
    "dataset": "photos",
    "images": 12,
    "targets": ["mine"],
    "surrogate": "local",
    "attacks": ["switch", "square"],
    "threats": [{"norm": "l2", "epsilon": 1.0}],
    "budget": 60,
    "reference": False,
    "safety_net": False,
}


@cache
def _warm_server():
    """It lasts until this process ends, and so closes its input."""
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := str(folder / "socket"))
        listener.listen()
        command = [sys.executable, WARM / "server.py", str(listener.fileno())]
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        pipes = {"stdin": subprocess.PIPE, "pass_fds": [listener.fileno()]}
        return subprocess.Popen(command, env=environment, **pipes), address


class Project:
    """Unless it is `cold`, its jobs skip the import of torch; see warm/server.py."""

    def __init__(self, folder, workflow=WORKFLOW, cold=False):
        self.folder, self.workflow, self.cold = Path(folder), workflow, cold
        self.results = self.folder / "results"

    def create(self, **experiment):
        self.folder.mkdir(exist_ok=True)
        images, labels = toys.data(toys.Linear(), 60)
        labels[::10] = (labels[::10] + 1) % 4
        np.savez(self.folder / "photos.npz", x=images, y=labels)
        (self.folder / "nets.py").write_text(NETS)
        (self.folder / "paced.py").write_text(PACED)
        for name, blur in (("mine", 0), ("other", 0.1), ("local", 1)):
            torch.save(toys.Linear(blur=blur).state_dict(), self.folder / f"{name}.pth")
        return self.configure(**experiment)

    def configure(self, name="mine", config=None, **experiment):
        models = {
            each: {"module": "nets.py:Linear", "checkpoint": f"{each}.pth"}
            for each in ("mine", "other", "local")
        }
        self.config = {
            "datasets": {"photos": {"path": "photos.npz"}},
            "models": models,
            "experiments": {name: EXPERIMENT | experiment},
        } | (config or {})
        (self.folder / "mine.yaml").write_text(yaml.safe_dump(self.config))
        return self

    def own_workflow(self):
        """Work from a copy of the workflow, whose source a test may edit."""
        self.workflow = self.folder / "checkout"
        if not self.workflow.exists():
            for name in ("envs", "profiles", "report", "scripts", "workflow"):
                shutil.copytree(WORKFLOW / name, self.workflow / name)
            for name in ("Snakefile", "config.yaml"):
                shutil.copy(WORKFLOW / name, self.workflow)
        return self

    def environment(self):
        if self.cold:
            return os.environ
        search = os.pathsep.join(filter(None, [str(WARM), os.environ.get("PYTHONPATH")]))
        return os.environ | {"PYTHONPATH": search, "WARM_SERVER": _warm_server()[1]}

    def start(self, *arguments, cores=2, **environment):
        command = [sys.executable, "-m", "snakemake", "-s", self.workflow / "Snakefile"]
        command += ["--configfile", "mine.yaml", "--cores", str(cores), *arguments]
        environment = self.environment() | {"CUDA_VISIBLE_DEVICES": ""} | environment
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            command, cwd=self.folder, env=environment, start_new_session=True, **pipes
        )

    def run(self, *arguments, fails=False, **options):
        process = self.start(*arguments, **options)
        output = finish(process)
        assert bool(process.returncode) == fails, output
        return output

    def planned(self):
        """The jobs of a dry run, by rule, without those that every change reruns."""
        rules = re.findall(r"^(?:local)?rule (\w+):", self.run("--dry-run"), re.MULTILINE)
        return dict(Counter(rule for rule in rules if rule not in ("all", "preflight")))

    def command(self, *arguments):
        command = [sys.executable, "-c", "from querybench.cli import main; main()", *arguments]
        options = {"cwd": self.folder, "env": self.environment()}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def table(self, name="images"):
        return pd.read_csv(self.results / f"{name}.csv")

    def stored_rows(self):
        return sum(
            path.read_bytes().count(b"\n") for path in self.results.glob("jobs/*/*/rows.jsonl")
        )


def made_up_gpus(folder):
    """An environment in which jobs take devices that are only names, and run on the CPU."""
    (site := Path(folder, "site")).mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(f"import os\nos.environ.pop({ASKED!r}, None)\n")
    search = filter(None, [str(site), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(search)}


def finish(process):
    try:
        return process.communicate(timeout=300)[0]
    finally:
        if process.poll() is None:
            kill(process)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[0]
        time.sleep(0.02)


def kill(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def catalogue(**config):
    return Catalogue(load_config(config), StepIndex())


def loaded(**model):
    return load_model(catalogue(models={"mine": model}).model("mine").spec)


def run_here(settings):
    """The rules, in this process. Returns the jobs' errors."""
    draft, errors = Plan(settings), []
    uses = FingerprintSpec(uses={name: use.spec for name, use in draft.uses.items()})
    take_fingerprints(uses, Path("fingerprinted"))
    plan = Plan(settings, latest_fingerprints())
    plan.stored.write(PENDING)
    for step in plan.steps.of(SampleSpec):
        step.folder.mkdir(parents=True, exist_ok=True)
        if not (output := step.folder / "sample.json").exists():
            make_sample(step.spec, output)
    for output in (Path(each) for each in plan.results if not Path(each).exists()):
        output.parent.mkdir(parents=True, exist_ok=True)
        try:
            run_shard(plan.steps.find("attack", output.parts[2]).spec, output)
        except QuerybenchError as error:
            errors.append(str(error))
    write_tables(Results(RESULTS, PENDING))
    return errors
