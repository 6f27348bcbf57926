"""Results folders with rows that a test chooses, and their reports in a browser and in LaTeX."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

from generated import write_results
from querybench.store.results import Results

L2 = {"norm": "l2", "epsilon": 1.0}


def stored(needs, models=None, others=None, **experiment):
    """`needs` gives each image's queries by attack, or by (attack, target) or (attack, seed).

    `others` are further experiments, by how they differ from the first.
    """
    attacks = list(dict.fromkeys(key if isinstance(key, str) else key[0] for key in needs))
    images = max(len(each) for each in needs.values() if each is not None)
    experiment = {
        "dataset": "cifar10",
        "targets": ["resnet20"],
        "surrogate": "resnet56",
        "attacks": attacks,
        "threats": [L2],
        "images": images,
        "budget": 100,
        "reference": False,
        "safety_net": False,
    } | experiment

    def needed(cell, seed):
        keys = ((cell.attack, cell.target), (cell.attack, seed), cell.attack)
        found = next((needs[key] for key in keys if key in needs), None)
        return found and found[: cell.images]

    changes = {"test": {}} | (others or {})
    experiments = {name: experiment | change for name, change in changes.items()}
    write_results({"models": models or {}, "experiments": experiments}, needed)
    return Results(Path("results"))


def entries(table, head):
    """A row's entries, by 'block: name'."""
    row = next(found for heads, found in table.rows if heads[0] == head)
    return {
        ": ".join(filter(None, column)): entry
        for column, entry in zip(table.columns, row, strict=True)
    }


def needs(*programs):
    found = next(filter(None, map(shutil.which, programs)), None)
    return found or pytest.skip(f"{programs[0]} is not installed")


@contextmanager
def browsing(folder):
    """Gives a function that opens the report. No page may complain, or fetch anything."""
    program, problems = needs("chromium", "chromium-browser", "google-chrome"), []
    address = (folder / "report.html").as_uri()

    def requested(request):
        problems.extend({request.url} - {address} if request.url[:5] != "data:" else ())

    def opened(width, **options):
        page = browser.new_page(viewport={"width": width, "height": 800}, **options)
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: problems.append(dialog.dismiss() or "a dialog"))
        page.on("request", requested)
        page.goto(address)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield opened
    assert not problems


def typeset(folder, scratch):
    """The text of all tables and figures in a plain article. None may run over a margin."""
    files = sorted([*folder.glob("tables/*.tex"), *folder.glob("figures/*.tex")])
    head = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    head += rf"\graphicspath{{{{{folder}/figures/}}}}\begin{{document}}"
    inputs = "\n\\clearpage\n".join(f"\\input{{{path}}}" for path in files)
    (scratch / "all.tex").write_text(f"{head}\n{inputs}\n\\end{{document}}")
    command = [needs("pdflatex"), "-halt-on-error", "-interaction=batchmode", "all.tex"]
    failed = subprocess.run(command, cwd=scratch, capture_output=True).returncode
    log = (scratch / "all.log").read_text(errors="replace")
    assert not failed, log[-900:]
    assert not (over := re.findall(r"(?:Overfull|Float too large).*\n.*", log)), over
    return subprocess.check_output([needs("pdftotext"), scratch / "all.pdf", "-"], text=True)
