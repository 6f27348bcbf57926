"""`querybench audit`: from flags, through the workflow, to a verdict and an exit code."""

import argparse
import re
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, TypeAdapter

from querybench.cli.flags import as_config, in_flags
from querybench.cli.progress import ProgressLine
from querybench.models.spec import as_share
from querybench.planning.plan import Plan
from querybench.reporting.statistics.verdicts import verdicts
from querybench.reporting.tables.headline import PASSED, UNDECIDED, Headline
from querybench.store.results import Results
from querybench.support.errors import QuerybenchError, at
from querybench.support.locations import RESULTS
from querybench.support.progress import repeating
from querybench.support.secrets import concealed, masked
from querybench.support.values import readable_errors

LAST_LINES = 20


def audit(
    given: argparse.Namespace, base: Mapping[str, Any], command: Callable[[list[str]], list[str]]
) -> int:
    """`command` makes Snakemake's from its arguments."""
    with at("--min-accuracy"), readable_errors():
        share = Annotated[float, Field(ge=0, le=1), BeforeValidator(as_share)]
        least = given.min_accuracy and TypeAdapter(share).validate_python(given.min_accuracy)
    config = as_config(given, base)
    try:
        # The plan's form of the config has no secret; the workflow inherits those.
        _run(Plan(config).user_config, command)
    except QuerybenchError as error:
        raise QuerybenchError(in_flags(masked(str(error)))) from None
    (verdict,) = verdicts(Results(RESULTS))
    if not (headline := Headline.of(verdict)):
        print("No image could be tested; the report says why.")
        return PASSED if least is None else UNDECIDED
    remarks = [*_notes(given, config), verdict.remark(), verdict.still_falling(), *verdict.doubts()]
    for remark in filter(None, remarks):
        print(textwrap.fill(remark, 100), end="\n\n")
    code, reason = (PASSED, "") if least is None else headline.gate(least)
    print(*headline.lines(), f"{reason} Report: {RESULTS / 'report.html'}".strip(), sep="\n")
    return code


def _notes(given: argparse.Namespace, config: Mapping[str, Any]) -> Iterator[str]:
    """What the flags left unsaid."""
    bare = re.search(r"\.(onnx|pt2|py:\w+)$", given.model, re.IGNORECASE)
    if bare and not (given.mean or given.std or given.range):
        yield "With no --mean, --std or --range, the model was given plain pixels from 0 to 1."
    if names := ", ".join(concealed(config)[1]):
        yield f"No secret is stored. For `export`, `verify` or a repeat, set {names}."


def _run(config: Mapping[str, Any], command: Callable[[list[str]], list[str]]) -> None:
    """What Snakemake prints is in .snakemake/log, and each job's part in results/logs."""
    line = ProgressLine()
    with tempfile.TemporaryDirectory() as folder, repeating(line.show, 1):
        path = Path(folder, "audit.yaml")
        path.write_text(yaml.safe_dump(dict(config), sort_keys=False), encoding="utf-8")
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(command(["--configfile", str(path)]), errors="replace", **pipes)
    line.clear()
    if done.returncode:
        causes = dict.fromkeys(re.findall(r"(?m)^Error: (.*)", done.stdout))
        if not causes:
            print(*done.stdout.splitlines()[-LAST_LINES:], sep="\n", file=sys.stderr)
        ending = "There is no verdict. Finished work is kept, and the same command goes on from it."
        raise QuerybenchError("\n".join([*causes, ending]))
