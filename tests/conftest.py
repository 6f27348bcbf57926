import os

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)
# As pyproject.toml has it for the tests themselves, so for the jobs that they start.
os.environ["PYTHONWARNINGS"] = "error::DeprecationWarning,error::FutureWarning"


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    os.environ["QUERYBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("no CUDA device")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no worker is left to end alone."""
    slow = (
        "steps",
        "store",
        "test_stand_in.py",
        "test_docs.py",
        "test_jobs.py",
        "test_pitfalls.py",
    )
    items.sort(key=lambda item: {*item.path.parts[-2:]}.isdisjoint(slow))
