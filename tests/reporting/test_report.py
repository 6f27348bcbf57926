"""The page and its files, with hostile names, gaps and empty results."""

import contextlib
import itertools
import re
import subprocess
from base64 import b64decode
from math import inf
from pathlib import Path

import pandas as pd
import pypdfium2
import pytest

from querybench.reporting.aggregate import write_tables
from querybench.reporting.exports import export_table
from querybench.reporting.figures import plots
from querybench.reporting.page import write_report
from querybench.reporting.tables.table import Entry, Table
from querybench.store.results import Results
from reports import L2, browsing, needs, stored, typeset

MARKUP = '<img src=x onerror="alert(1)">'
FORMULA = "=SUM(A1) & 100% {a_b} #1 ^~\\ $x^$ [--]"
MODEL = "_my 'model' </td>"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("report")):
        attacks = [{"name": "square", "label": MARKUP}, {"name": "switch", "label": FORMULA}]
        url = "https://me:hunter2@example.org/a.pth?token=hunter2"
        stored(
            {MARKUP: [3], FORMULA: [inf], "rgf": None, "hopskipjump": [inf], "lhs_ba": [4]},
            models={
                MODEL: {
                    "module": "toys:Linear",
                    "checkpoint": {"url": url, "checksum": "md5:12345678"},
                }
            },
            targets=[MODEL],
            attacks=[*attacks, "rgf", "hopskipjump", "lhs_ba"],
            threats=[L2, {"norm": "linf", "epsilon": 0.1, "targeted": True}],
            paper="CIFAR-10",
        )
        write_tables(Results(Path("results")))
        write_report(Results(Path("results")))
        return Path("results").resolve()


def test_no_cell_shows_nan_and_no_secret_is_on_the_page(folder):
    page = re.sub(r"data:[^\"]+|<script>.*", "", (folder / "report.html").read_text(), flags=re.S)
    page = page.replace(">None</button>", "")
    tables = [
        path.read_text()
        for path in [*folder.glob("tables/*.[ct]*"), *folder.glob("*.csv"), folder / "summary.txt"]
    ]
    assert not re.search(r"\b(nan|None|NA)\b", "".join([page, *tables]).replace("NaN", "nan"))
    assert "hunter2" not in page and "example.org/a.pth" in page


def test_the_page_holds_every_table_and_figure_as_the_files_beside_it(folder):
    links = r'download="([\w-]+\.(?:csv|tex|pdf))" href="data:[^,]+,([^"]+)"'
    inside = dict(re.findall(links, (folder / "report.html").read_text()))
    beside = [path for path in folder.glob("[tf]*s/*") if path.suffix != ".png"]
    assert len(inside) > 60
    assert {n: b64decode(text) for n, text in inside.items()} == {
        path.name: path.read_bytes() for path in beside
    }


def test_a_formula_stays_text_in_every_csv(folder):
    assert f"'{FORMULA}" in set(pd.read_csv(folder / "images.csv")["attack"])
    for path in folder.rglob("*.csv"):
        cells = pd.read_csv(path, header=None, dtype=str).stack().dropna()
        assert not cells.str.startswith("=").any()


def test_the_latex_fits_the_page_and_names_stay_text(folder, tmp_path):
    text = typeset(folder, tmp_path)
    assert "=SUM(A1)" in text and "<img" in text and "100%" in text


def test_names_stay_text_in_figures(folder):
    figure = next(folder.glob("figures/*success.pdf"))
    text = subprocess.check_output([needs("pdftotext"), figure, "-"], text=True)
    assert "$x^$" in text and MODEL in text


def test_each_attack_has_a_look_of_its_own():
    cells = [type("Cell", (), {"attack": number}) for number in range(45)]
    assert len(set(plots.looks(cells).values())) == 45
    assert plots.looks(cells[:5]).items() <= plots.looks(cells).items()


def test_the_page_works_offline_in_chromium(folder):
    with browsing(folder) as opened:
        page = opened(1280)
        assert all(name in page.inner_text("body") for name in (MARKUP, FORMULA, MODEL))
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")

        sections = page.locator("section[data-norm]:visible > h2")
        assert sections.count() == 2
        page.select_option("[name=norm]", "linf")
        assert sections.all_inner_texts() == ["test: linf 0.1, targeted"]
        page.select_option("[name=mode]", "untargeted")
        assert (sections.count(), page.inner_text("nav output")) == (0, "0 of 2 sections shown")
        page.select_option("[name=norm]", "")
        page.select_option("[name=dataset]", "cifar10")
        page.click("nav li:visible >> text=test: l2")
        assert page.evaluate("scrollY") > 0
        page.click("main summary:visible >> nth=0")
        assert page.locator("details[open] table").is_visible()

        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_any_name_compiles_in_latex_and_fits(tmp_path):
    codes = [*range(0x250), *range(0x3B1, 0x3BA), *map(ord, "борщ寿司すし한글\N{EM DASH}\N{DOG}")]
    names = ["".join(map(chr, some)) for some in itertools.batched(codes, 12, strict=False)]
    rows = [([name], [Entry(name, name)]) for name in (*names, "W" * 40, "寿司")]
    (tmp_path / "tables").mkdir()
    files = export_table(Table("names", "寿司", ["Name"], [("", "寿司")], rows), tmp_path)
    assert "U+5BFF" in typeset(tmp_path, tmp_path)
    assert "寿司" in pypdfium2.PdfDocument(files["pdf"])[0].get_textpage().get_text_bounded()
