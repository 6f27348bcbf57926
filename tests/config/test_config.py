import runpy
import subprocess
import sys

import pytest

from projects import EXPERIMENT, Project
from querybench import QuerybenchError
from querybench.config.load import built_in_config, load_config
from querybench.planning.plan import Plan
from querybench.support.locations import WORKFLOW


@pytest.fixture
def plan(here):
    project = Project(here).create()
    return lambda config=None, **changes: Plan(project.configure(config=config, **changes).config)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"budgt": 5}, "experiments.mine: unknown key 'budgt'. Did you mean 'budget'"),
        (
            {"targets": ["mien"]},
            "experiments.mine.targets: unknown model 'mien'. Did you mean 'mine'",
        ),
        ({"dataset": "fotos"}, "Did you mean 'photos'"),
        ({"attacks": [{"name": "switch", "stp": 1}]}, r"attacks\[0\]: unknown setting 'stp'"),
        ({"attacks": ["switch", {"name": "switch", "step": 1}]}, "give one a `label`"),
        ({"more_attacks": ["rgf", "square"]}, r"more_attacks\[1\]: 'square' is listed twice"),
        ({"attacks": ["parsimonious"]}, "nothing to run: parsimonious has no l2 form"),
        ({"attacks": ["nowhere.py:mine"]}, "could not load nowhere.py"),
        ({"threats": [{"norm": "linf", "epsilon": 8}]}, r"threats\[0\].*write 8/255"),
        ({"threats": [{"norm": "l2", "epsilon": "0,5"}]}, "'0,5' is not a number"),
        ({"threats": [{"norm": "l2"}]}, "epsilon: this key is required"),
        ({"targets": []}, "targets: expected at least 1 in this list"),
        ({"images": -1}, "experiments.mine.images"),
        ({"config": {"run": "cifar10_smal"}}, "Did you mean 'cifar10_small'"),
        ({"config": {"experiment": {}}}, "Did you mean 'experiments'"),
        ({"config": {"datasets": {"photos": {"path": "gone.npz"}}}}, "gone.npz does not exist"),
    ],
)
def test_a_fault_is_given_with_its_place(plan, changes, message):
    with pytest.raises(QuerybenchError, match=message):
        plan(**changes)


def test_numbers_may_be_typed_in_any_usual_way(plan):
    def jobs(epsilon, budget):
        return plan(threats=[{"norm": "L_inf", "epsilon": epsilon}], budget=budget).results

    assert jobs("8/255", "1e4") == jobs(8 / 255, 10_000) == jobs("8 / 255", 10_000.0)


def test_lists_sweep_settings_epsilons_and_seeds(plan):
    found = plan(
        attacks=[{"name": "switch", "step": [0.1, "1e-2"]}],
        threats=[{"norm": "l2", "epsilon": [1, 2, 3]}],
        seed=[0, 1],
    )
    assert len(set(found.results)) == 12
    assert {cell.attack for cell in found.cells} == {"switch step=0.1", "switch step=1e-2"}


def test_without_a_surrogate_its_attacks_are_left_out(plan):
    (left_out,) = plan(surrogate=None).stored.left_out
    assert (left_out.attack, left_out.reason) == ("switch", "needs a surrogate")


def test_experiments_share_equal_jobs(plan):
    found = plan(
        config={"experiments": {"a": EXPERIMENT, "b": EXPERIMENT | {"attacks": ["square"]}}}
    )
    assert (len(found.cells), len(found.results)) == (3, 2)


def test_a_sweep_shares_the_job_of_the_default(plan):
    found = plan(attacks=["rgf", {"name": "rgf", "samples": [20, 50], "sigma": "1e-4"}])
    assert (len(found.cells), len(found.results)) == (3, 2)


def test_a_model_replaces_a_built_in_one_whole_but_experiments_merge():
    config = load_config(
        {"models": {"resnet20": {"onnx": "a.onnx"}}, "experiments": {"cifar10": {"images": 5}}}
    )
    assert config.models["resnet20"].mean is None
    assert (config.experiments["cifar10"].images, config.experiments["cifar10"].budget) == (
        5,
        10_000,
    )


def test_every_named_experiment_passes_a_dry_run(here):
    names = list(built_in_config()["experiments"])
    assert set(Plan({"run": "papers"}).stored.experiments) == set(names) - {
        "digits",
        "cifar10_small",
        "cifar10_defences",
    }
    project = Project(here)
    (here / "mine.yaml").write_text(f"run: {names}")
    assert project.planned()["attack"] > 600


@pytest.mark.parametrize("name", ["cifar10", "cifar100", "cifar10_small"])
def test_the_cifar_experiments_train_nothing(here, name):
    assert not Plan({"run": name}).steps.by_name["train"]


def test_planning_never_imports_torch(here):
    code = (
        "import sys; from querybench.steps.snakefile.session import Plan; Plan({'run': 'papers'});"
        "sys.exit('torch' in sys.modules or 'snakemake' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_conda_environment_follows_pyproject():
    made = runpy.run_path(str(WORKFLOW / "envs" / "update.py"))["conda_environment"]()
    assert (WORKFLOW / "envs" / "querybench.yaml").read_text() == made


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shards": 10**9}, "less than or equal to 1000"),
        ({"seed": [*range(5000)]}, "at most 1,000 in this list"),
        (
            {"attacks": [{"name": "rgf"} | {key: [*range(100)] for key in "abcd"}]},
            "has 100,000,000",
        ),
        ({"seed": [*range(200)], "shards": 100, "images": 100}, "may have 20,000 jobs"),
    ],
)
def test_sizes_beyond_any_use_are_refused(plan, changes, message):
    with pytest.raises(QuerybenchError, match=message):
        plan(**changes)


@pytest.mark.parametrize("form", ["[{0}, {0}, {0}]", "{{a: {0}, b: {0}}}", "{{<<: [{0}, {0}]}}"])
def test_nested_aliases_are_refused(here, form):
    lines = [f"a{n}: &a{n} {form.format(f'*a{n - 1}')}" for n in range(1, 29)]
    (here / "mine.yaml").write_text("\n".join(["a0: &a0 {x: 1}", *lines]))
    project = Project(here)
    told = [project.command(each, "--configfile", "mine.yaml").stderr for each in ("run", "list")]
    told.append(project.run(fails=True))
    assert all("with its aliases spelt out" in each for each in told)
