"""Results that an earlier release stored must open, whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from querybench import QuerybenchError
from querybench.reporting.aggregate import write_tables
from querybench.reporting.page import write_report
from querybench.reporting.stored import Results

STORED = Path(__file__).parent / "format_1"


def test_format_1_gives_the_tables_that_it_gave(tmp_path):
    folder = shutil.copytree(STORED, tmp_path / "kept")
    write_tables(Results(folder))
    write_report(Results(folder))
    for name in ("images.csv", "summary.csv"):
        then = pd.read_csv(STORED / name)
        pd.testing.assert_frame_equal(pd.read_csv(folder / name)[then.columns], then)
    assert "taken for" in (folder / "report.html").read_text()


def test_a_later_format_is_refused_with_the_cure(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(QuerybenchError, match="upgrade querybench"):
        write_tables(Results(tmp_path))
