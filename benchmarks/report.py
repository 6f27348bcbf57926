"""Time the CSVs and the report for a run of the papers' size, with generated rows.

python benchmarks/report.py FOLDER
"""

import contextlib
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from generated import write_results
from querybench.reporting.aggregate import write_tables
from querybench.reporting.page import write_report
from querybench.steps.allocation import usable_cpus
from querybench.store.results import Results


def seconds_to_open(page: Path) -> float:
    """In Chromium, until the page has been drawn with its script at work."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        tab.goto(page.resolve().as_uri())
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - start


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(folder):
        plan = write_results({"run": ["switch_paper", "lhs_ba_paper", "cifar10_trained"]})
        start = time.perf_counter()
        write_tables(results := Results(Path("results")))
        middle = time.perf_counter()
        write_report(results, usable_cpus())
        print(f"{len(plan.results)} jobs: CSVs in {middle - start:.0f} s,", end=" ")
        size = Path("results/report.html").stat().st_size / 1e6
        print(f"report in {time.perf_counter() - middle:.0f} s, {size:.1f} MB")
        print(f"It opens in {seconds_to_open(Path('results/report.html')):.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
