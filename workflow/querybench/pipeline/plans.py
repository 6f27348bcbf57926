"""Where a run's plan is kept on its way from the Snakefile to the CSVs."""

from querybench.locations import RESULTS

# A plan is too long for a command line, so the workflow puts it here when it starts.
PENDING = RESULTS / ".pending-plan.json"
ACCEPTED = RESULTS / "plans"


def forget_plans() -> None:
    """The CSVs hold one plan, so going back to an earlier one must make them again."""
    for path in ACCEPTED.glob("*.json"):
        path.unlink()
