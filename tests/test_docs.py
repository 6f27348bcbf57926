"""The docs' examples, run as they are printed."""

import re
import runpy

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

import toys
from projects import Project
from querybench import cli
from querybench.attacks.adaptive.wrapping import WRAPPERS
from querybench.attacks.registry import built_in, find_attack
from querybench.config import schema
from querybench.core.threat import Threat
from querybench.defences.spec import KINDS
from querybench.planning.plan import Plan
from querybench.reporting.aggregate import write_tables
from querybench.support.locations import WORKFLOW
from reports import stored
from servers import Mock, top

PAGES = [WORKFLOW / "README.md", *(WORKFLOW / "docs").glob("*.md")]


def write_examples(page, folder):
    text = (WORKFLOW / "docs" / page).read_text()
    for name, content in re.findall(r'```\w+ title="(.+?)"\n(.*?)```', text, re.DOTALL):
        (folder / name).write_text(content)


def test_python(here):
    write_examples("python.md", here)
    assert runpy.run_path("example.py")["result"].table["success"].any()


def test_the_audit(here, capsys):
    write_examples("audit.md", here)
    verdict = runpy.run_path("audited.py")["verdict"]
    assert "Accuracy left after 300 queries" in capsys.readouterr().out
    assert verdict.surviving_accuracy == verdict.whitebox_accuracy < verdict.clean_accuracy == 1
    steps = yaml.safe_load((here / "audit.yml").read_text())["jobs"]["robustness"]["steps"]
    commands = [cli._parser().parse_args(step["run"].split()[1:]) for step in steps[-2:]]
    assert [each.command for each in commands] == ["audit", "compare"]


def test_a_service(here):
    write_examples("services.md", here)
    with Mock(shown=top) as server:
        found = runpy.run_path("served.py")["attack"](server.url, *toys.data(toys.Linear()))
    assert found.table["queries"].gt(0).all()


def test_probes(here):
    write_examples("new-attack.md", here)
    assert find_attack("theirs.py:their_square", {}).check({"share": "1/10"}) == {"share": 0.1}
    found = toys.run("my_estimate.py:estimate_and_step", toys.Linear(), *toys.data(toys.Linear()))
    assert found.table["success"].any()


def test_a_defence(here):
    write_examples("defences.md", here)
    assert len(Plan(yaml.safe_load((here / "defended.yaml").read_text())).results) == 3 * 4
    defence = {"module": "my_defence.py:build", "args": {"closest": 0.1}}
    first, second = (
        toys.run("nes", toys.Linear(), *toys.data(toys.Linear()), defence=defence, batch_size=size)
        for size in (1, 7)
    )
    assert first.table.equals(second.table) and first.table["refused"].any()


def test_every_defence_and_setting_is_documented():
    text = (WORKFLOW / "docs" / "defences.md").read_text()
    names = [*WRAPPERS, *(name for kind, keys in KINDS.items() for name in (kind, *keys))]
    assert [name for name in names if f"`{name}`" not in text] == []


def test_the_sweep(here):
    write_examples("config.md", here)
    assert (
        len(Plan(yaml.safe_load((here / "sweep.yaml").read_text())).results)
        == 2 * (4 + 1) * 3 * 3 + 2 * 3
    )


def test_the_authors_files_take_the_place_of_training(here):
    write_examples("papers.md", here)
    config = yaml.safe_load((here / "authors.yaml").read_text())
    for name, pattern in config["checkpoints"].items():
        (path := here / pattern.replace("*", "epoch_90")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    run = {"run": ["cifar10_trained", "tiny_imagenet"]}
    trained, named = (len(Plan(each).steps.by_name["train"]) for each in (run, run | config))
    assert named == trained - 2


def test_no_example_escapes_these_tests():
    text = "".join(page.read_text() for page in PAGES)
    tested = """attacks.yaml audit.yml audited.py authors.yaml defended.yaml example.py left.py
        mine.yaml more.yaml my_attacks.py my_defence.py my_estimate.py nets.py photos.yaml
        scouts.yaml served.py served.yaml sweep.yaml theirs.py"""
    assert sorted(re.findall(r"```(?:yaml|python)(?: title=\"(.+)\")?", text)) == tested.split()


def test_the_fragments(here, capsys):
    for page in ("attacks.md", "scout.md", "images.md", "results.md"):
        write_examples(page, here)
    read = {path.stem: yaml.safe_load(path.read_text()) for path in here.glob("*.yaml")}
    assert schema.Data(**read["photos"]["datasets"]["photos"]).path
    for name, count in (("attacks", 3), ("scouts", 2)):
        plan = Plan({"experiments": {"digits": read[name]}})
        assert len({cell.attack for cell in plan.cells}) == count
    write_tables(stored({"square": [1, 2]}))
    runpy.run_path("left.py")
    assert "resnet20" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["findings", "field", "defences", "scout"])
def test_the_configs_behind_the_figures_can_be_planned(here, name):
    (here / "benchmarks").symlink_to(WORKFLOW / "benchmarks")
    assert Plan(yaml.safe_load((WORKFLOW / "benchmarks" / f"{name}.yaml").read_text())).results


def test_own_model_and_then_a_new_attack(here):
    write_examples("own-model.md", here)
    write_examples("new-attack.md", here)
    rng = np.random.default_rng(0)
    for name, level in (("cat", 118), ("dog", 127)):
        (here / "photos" / name).mkdir(parents=True)
        for number in range(30):
            pixels = rng.normal(level, 3, (40, 40 + number, 3)).astype(np.uint8)
            Image.fromarray(pixels).save(here / "photos" / name / f"{number}.jpg")
    # Dogs are brighter.
    model = runpy.run_path("nets.py")["build"]().requires_grad_(False)
    model[0].weight.fill_(1), model[0].bias.fill_(9), model[3].weight[0].fill_(0)
    model[3].weight[1].fill_(1 / 7200), model[3].bias.copy_(torch.tensor([9 + 27 * 0.025, 0]))
    torch.save(model.state_dict(), "mine.pth")
    project = Project(here)
    checked = project.command("check", "--configfile", "mine.yaml")
    assert "0 cat, 1 dog" in checked.stdout and not checked.returncode, checked.stderr
    first = project.command("run", "--configfile", "mine.yaml")
    assert first.returncode == 0, first.stdout + first.stderr
    assert project.table()["file"].str.endswith(".jpg").all()

    more = (here / "more.yaml").read_text()
    assert len(Plan(yaml.safe_load(more)).results) == len(Plan({}).results) + 2
    (here / "more.yaml").write_text(more.replace("digits", "mine"))
    second = project.command("run", "--configfile", "mine.yaml", "more.yaml")
    assert second.stderr.count("rule attack:") == 2 and project.table()["attack"].nunique() == 5
    assert project.table().query("attack == 'hill_climb'")["queries"].gt(1).sum() == 20
    found = toys.run(
        "my_attacks.py:hill_climb", toys.Linear(), *toys.data(toys.Linear()), epsilon=1
    )
    assert found.table["success"].any()


@pytest.mark.parametrize(
    "section",
    [Threat, *(getattr(schema, n) for n in ("Config", "Experiment", "Data", "Model", "Recipe"))],
)
def test_the_config_reference_has_every_key(section):
    text = (WORKFLOW / "docs" / "config.md").read_text()
    assert [key for key in section.model_fields if f"`{key}`" not in text] == []


def test_every_attack_and_setting_is_documented():
    lines = (WORKFLOW / "docs" / "attacks.md").read_text().splitlines()
    for name, attack in built_in().items():
        rows = " ".join(
            line for line in lines if line.startswith("|") and f"`{name}`" in line.split("|")[1]
        )
        assert rows and all(f"`{each.name}`" in rows for each in attack._parameters), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r'(?:\]\(|src=")(?!http)([^)#"]+)', page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
