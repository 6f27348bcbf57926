"""Measure how well image classifiers stand up to black-box adversarial attacks."""

import argparse
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from querybench.cli.flags import add_flags
from querybench.config.limits import check_command
from querybench.steps.allocation import usable_cpus
from querybench.store.layout import CALLED_AS
from querybench.support.errors import QuerybenchError, exit_with_message, unknown
from querybench.support.locations import RESULTS, WORKFLOW
from querybench.versions import __version__


def main() -> None:
    os.environ[CALLED_AS] = shlex.join(["querybench", *sys.argv[1:]])
    if sys.argv[1:2] == ["run"]:
        with exit_with_message():
            check_command(sys.argv[2:])
        command = snakemake_command(sys.argv[2:])
        os.execv(command[0], command)
    arguments, strange = (parser := _parser()).parse_known_args()
    if strange:
        flags = (f"--{key.replace('_', '-')}" for key in vars(arguments) if key != "command")
        parser.exit(2, f"Error: {unknown('argument', strange[0], flags)}\n")
    with exit_with_message():
        code = _act(arguments)
    sys.exit(code)


def snakemake_command(arguments: list[str]) -> list[str]:
    """Run the workflow in the current folder. `--profile slurm` is its own profile."""
    profile = str(WORKFLOW / "workflow" / "profiles" / "slurm")
    arguments = [
        profile if (flag, value) == ("--profile", "slurm") and not Path(value).exists() else value
        for flag, value in zip(["", *arguments], arguments, strict=False)
    ]
    chosen = ("-c", "--cores", "-j", "--jobs", "--profile")
    given = any(each.startswith(chosen) for each in arguments) or "SNAKEMAKE_PROFILE" in os.environ
    cores = [] if given else ["--cores", "all"]
    snakefile = ["--snakefile", str(WORKFLOW / "Snakefile")]
    return [sys.executable, "-m", "snakemake", *cores, *snakefile, *arguments]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="querybench", description=__doc__)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    add_flags(commands.add_parser("audit", help="from a model and images to a verdict"))
    commands.add_parser("run", help="run the workflow here; further arguments go to Snakemake")

    listing = commands.add_parser("list", help="show attacks, models, data sets and experiments")
    check = commands.add_parser("check", help="show how the models and data are understood")
    estimate = commands.add_parser("estimate", help="predict the hours and disk that a run needs")
    verify = commands.add_parser("verify", help="check saved examples against model and ball")
    report = commands.add_parser("report", help="make the CSVs and report again from a folder")
    export = commands.add_parser("export", help="write the examples as PNG files, and check them")
    compare = commands.add_parser("compare", help="tell whether a new run's model is weaker")
    for name in ("old", "new"):
        compare.add_argument(name, type=Path, help="a results folder")
    clean = commands.add_parser("clean", help="list and remove results that no current plan uses")
    clean.add_argument("--yes", "-y", action="store_true", help="remove them without asking")
    for command in (listing, check, estimate, verify, export, clean):
        command.add_argument("--configfile", type=Path, nargs="+", default=[], metavar="FILE")
        command.add_argument("--config", nargs="+", default=[], metavar="KEY=VALUE")
    check.add_argument("--images", type=int, default=100, help="how many to classify")
    estimate.add_argument("--images", type=int, default=8, help="the fewest to try in each job")
    estimate.add_argument("--seconds", type=float, default=10, help="about this long for each job")
    estimate.add_argument("--train", action="store_true", help="first do any long training")
    for command in (verify, export, report):
        command.add_argument("folder", type=Path, nargs="?", default=RESULTS)
    return parser


def _config(arguments: argparse.Namespace) -> dict[str, Any]:
    """Read as Snakemake reads it."""
    import yaml
    from snakemake.api import ConfigSettings
    from snakemake.exceptions import WorkflowError

    check_command(sys.argv[2:])
    if bare := [entry for entry in arguments.config if "=" not in entry]:
        raise QuerybenchError(f"--config takes KEY=VALUE, not {bare[0]!r}")
    pairs = (entry.split("=", 1) for entry in arguments.config)
    try:
        given: Any = {key: yaml.load(value, yaml.BaseLoader) for key, value in pairs}
        return ConfigSettings(given, arguments.configfile).overwrite_config
    except (WorkflowError, yaml.YAMLError) as error:
        raise QuerybenchError(str(error)) from error


def _given_config(given: argparse.Namespace) -> dict[str, Any]:
    """With none, Snakemake need not be imported."""
    return _config(given) if given.configfile or given.config else {}


def _act(given: argparse.Namespace) -> int:
    """Each command imports only what it needs. Returns the exit code."""
    if given.command == "audit":
        from querybench.cli.audit import audit

        return audit(given, _given_config(given), snakemake_command)
    if given.command == "compare":
        from querybench.cli.compare import compare

        return compare(given.old, given.new)
    if given.command == "export":
        from querybench.cli.export import export

        export(given.folder, _given_config(given))
    elif given.command == "list":
        from querybench.cli.listing import listing

        print(listing(_config(given)))
    elif given.command == "check":
        from querybench.cli.check import check

        check(_config(given), max(1, given.images))
    elif given.command == "estimate":
        from querybench.cli.estimate import estimate

        flags = {"--configfile": given.configfile, "--config": given.config}
        words = [str(word) for flag, some in flags.items() if some for word in (flag, *some)]
        estimate(_config(given), snakemake_command(words), given.images, given.seconds, given.train)
    elif given.command == "verify":
        from querybench.cli.verify import verify

        verify(given.folder, _given_config(given))
    elif given.command == "clean":
        from querybench.cli.clean import clean

        clean(_config(given), given.yes)
    else:
        from querybench.reporting.page import write_everything

        write_everything(given.folder, workers=min(8, usable_cpus()))
    return 0
