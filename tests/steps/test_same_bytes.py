"""Cores, shards, an empty cache and a kill change no byte of the CSVs, on a real ResNet."""

import json
import shutil

import numpy as np
import pytest
import torch

from projects import Project, kill, wait_for
from querybench.models.architectures import resnets

EXPERIMENT = {
    "attacks": ["scout", "hopskipjump"],
    "threats": [{"norm": "l2", "epsilon": 0.2}],
    "images": 7,
    "budget": 1000,
}


def configured(project, **changes):
    network = {"module": "querybench.models.architectures.resnets:resnet", "args": {"depth": 20}}
    models = {name: network | {"checkpoint": f"{name}.pth"} for name in ("mine", "local")}
    return project.configure(config={"models": models}, **EXPERIMENT | changes)


def tables(project):
    return [(project.results / name).read_bytes() for name in ("images.csv", "summary.csv")]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """The surrogate is the target with its weights shaken."""
    project = Project(tmp_path_factory.mktemp("first"), cold=True)
    torch.manual_seed(0)
    model, images = resnets.resnet(20), torch.rand(40, 3, 8, 8).repeat(1, 1, 4, 4)
    torch.optim.swa_utils.update_bn([images], model)
    with torch.no_grad():
        last = [*model.eval().parameters()][-1]
        last -= model(images).mean(dim=0)
        np.savez(project.folder / "photos.npz", x=images, y=model(images).argmax(dim=1))
        torch.save(model.state_dict(), project.folder / "mine.pth")
        for weight in model.parameters():
            weight *= 1 + 0.1 * torch.randn_like(weight)
    torch.save(model.state_dict(), project.folder / "local.pth")
    configured(project).run(cores=2)
    return project


def test_the_jobs_use_a_compiled_target_and_a_padded_surrogate_and_some_images_are_hard(first):
    records = [json.loads(path.read_text()) for path in first.results.glob("jobs/*/*/result.json")]
    assert {record["target"]["backend"] for record in records} == {"onnx"}
    assert {r["surrogate"]["backend"] for r in records if r["surrogate"]} == {"folded, padded"}
    queries = first.table().query("attack != 'hopskipjump'").groupby("attack")["queries"]
    assert (queries.max() > 300).all() and (queries.nunique() > 2).all()


def test_other_threads_and_shards_an_empty_cache_and_a_kill(first, tmp_path):
    ignored = shutil.ignore_patterns("results", ".snakemake")
    project = configured(
        Project(shutil.copytree(first.folder, tmp_path / "copy", ignore=ignored)), shards=2
    )
    arguments = ("--set-threads", "attack=2", "sample=1", "check=1")
    process = project.start(*arguments, QUERYBENCH_CACHE=str(tmp_path / "empty"))
    # A shard has at least three images, so one is then under way.
    wait_for(lambda: project.stored_rows() >= 1, process)
    kill(process)
    project.run(*arguments, QUERYBENCH_CACHE=str(tmp_path / "empty again"))
    assert tables(project) == tables(first)
