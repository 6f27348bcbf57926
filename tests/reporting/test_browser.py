"""What a reader does with the page, at a desktop's width and a phone's."""

import contextlib
import io
import shutil
from math import inf
from pathlib import Path

import pandas as pd
import pypdfium2
import pytest
import yaml

from querybench.reporting.page import write_report
from querybench.store.layout import COMMAND
from querybench.store.results import Results
from reports import L2, browsing, stored, typeset

NEEDS = {
    ("square", 0): [1, 20, 300, inf],
    ("square", 1): [1, 20, inf, inf],
    "switch": [2, 2, 400, inf],
    "rgf": [90, inf, inf, inf],
    "lhs_ba": [4, 40, inf, inf],
    "signhunter": [inf] * 4,
    "bandits": [7, 70, inf, inf],
    "pgd": [1] * 4,
}
CALLED = "snakemake --cores 3 --configfile 'my run.yaml'"
SECTION = "#section-test-l2-1-0-untargeted"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("report")):
        names = ["square", "switch", "lhs_ba", "signhunter", "bandits", "pgd"]
        attacks = [*names, {"name": "rgf", "label": "rgf", "step": 0.123456789}]
        threats = [L2, L2 | {"epsilon": 0.5}]
        stored(NEEDS, attacks=attacks, threats=threats, budget=500, seed=[0, 1])
        COMMAND.parent.mkdir(exist_ok=True)
        COMMAND.write_text(CALLED)
        write_report(Results(Path("results")))
        return Path("results").resolve()


@pytest.fixture(scope="module")
def opened(folder, tmp_path_factory):
    """The page is alone in its folder, as if it had been mailed."""
    shutil.copy(folder / "report.html", alone := tmp_path_factory.mktemp("mailed"))
    with browsing(alone) as found:
        yield found


@pytest.fixture(params=[1280, 390])
def width(request):
    return request.param


@pytest.fixture
def page(opened, width):
    with opened(width) as page:
        yield page


def chart(page, kind):
    found = page.locator(f"{SECTION} .{kind}" if kind != "epsilon" else ".epsilon")
    found.scroll_into_view_if_needed()
    return found


def values(figure):
    keys = figure.locator(".legend li:not(.off)").all_text_contents()
    return dict(key.strip().rsplit(maxsplit=1) for key in keys)


def set_budget(page, budget):
    slider = page.locator("[name=budget]")
    slider.fill(str(slider.get_attribute("data-budgets").split().index(str(budget))))


def table(page, title):
    return page.locator(f"{SECTION} .table").filter(has_text=title).first


def test_the_reader_picks_attacks_and_a_budget_and_points_at_a_line(page):
    curves = chart(page, "success")
    assert values(curves)["square"] == "62.5%"
    page.click("#controls summary")
    page.click("button[value=best]")
    assert "signhunter" not in values(curves) and len(values(curves)) == 5
    page.click("button[value=none]")
    for name in ("square", "switch"):
        page.check(f"[name=attack][value={name}]")
    page.click("#controls summary")
    assert curves.locator("g:visible").count() == 2
    set_budget(page, 10)
    assert values(curves) == {"square": "25.0%", "switch": "50.0%"}

    curves.scroll_into_view_if_needed()
    place = "n => DOMPoint.fromPoint(n.points[1]).matrixTransform(n.getScreenCTM()).toJSON()"
    point = curves.locator("g[data-attack=switch] .curve").evaluate(place)
    page.mouse.move(point["x"], point["y"])
    assert curves.locator(".reading").inner_text() == "At 2 queries: switch 50.0%"


def test_histograms_spread_the_images_and_follow_the_budget(page):
    shares = chart(page, "histogram").locator("g[data-attack=switch] text")
    assert shares.all_text_contents() == ["switch", "50", "25", "25"]
    set_budget(page, 100)
    assert shares.all_text_contents() == ["switch", "50", "", "50"]


def test_accuracy_against_epsilon_and_the_spread_over_seeds(page):
    sweep = chart(page, "epsilon")
    assert values(sweep) == {"all black-box attacks": "20.0%", "white-box reference": "0.0%"}
    assert "At epsilon 1.0 and 500 queries" in sweep.text_content()
    set_budget(page, 1)
    assert values(sweep)["all black-box attacks"] == "60.0%"
    assert "62.5%± 17.7%" in table(page, "standard deviation over seeds").text_content()


def test_each_export_is_one_click_away(page):
    assert page.locator(".files a").count() == 3 * page.locator(".table, .chart").count()
    saved = {}
    for kind in ("CSV", "LaTeX", "PDF"):
        with page.expect_download() as started:
            table(page, "with failures").get_by_role("link", name=kind).click()
        saved[kind] = Path(started.value.path()).read_bytes()
    rows = pd.read_csv(io.BytesIO(saved["CSV"]), index_col="Attack")
    assert rows.loc["square", "Success rate: resnet20"] == 0.625
    assert rows.loc["rgf", "Median queries: resnet20"] == inf
    assert b"tabular" in saved["LaTeX"]
    assert "62.5%" in pypdfium2.PdfDocument(saved["PDF"])[0].get_textpage().get_text_bounded()


def test_statements_say_what_they_rest_on(page):
    assert ">500" in table(page, "with failures").locator("tr", has_text="rgf").text_content()
    assert "not run with default settings: rgf, prgf, ppba" in page.text_content("#claims")
    assert "All attacks" not in page.text_content("body")
    assert page.text_content("#command") == CALLED
    config = yaml.safe_load(page.locator("#provenance pre").last.text_content())
    assert config["experiments"]["test"]["seed"] == [0, 1]
    assert "0.123456789" in page.text_content("#attacks")


def test_examples_and_the_threat_are_explained(page):
    titles = page.locator(f"{SECTION} .gallery figcaption b").all_text_contents()
    assert titles == ["Easiest:", "Typical:", "Hardest:", "Never broken:"]
    assert "The white-box reference broke 1 of them" in page.text_content(f"{SECTION} .gallery")
    assert "taken for: class 1" in page.text_content(f"{SECTION} .gallery")
    assert page.evaluate("[...document.images].every(image => image.alt && image.naturalWidth)")
    assert "any black-box attack" in table(page, "by true class").text_content()
    assert "ask the model 500 times" in page.text_content(f"{SECTION} .threat")
    assert page.locator(f"{SECTION} .threat img").count() == 2


def test_no_figure_is_hidden_by_the_edge_or_a_pinned_column(page, width):
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    seen = """cell => {
        cell.scrollIntoView({block: "center", inline: "start"});
        const {left, top} = cell.firstChild.getBoundingClientRect();
        return cell.contains(document.elementFromPoint(left + 2, top + 5));
    }"""
    page.locator(SECTION).scroll_into_view_if_needed()
    cells = table(page, "with failures").locator("tbody tr").first.locator("td").all()
    assert cells and all(cell.evaluate(seen) for cell in cells)


def test_printing_opens_folded_tables(page):
    text = "".join(
        sheet.get_textpage().get_text_bounded() for sheet in pypdfium2.PdfDocument(page.pdf())
    )
    assert "Claimed better" in text and "any black-box attack" in text
    assert not page.locator("details[open]").count()


def test_dark_mode_turns_the_page_and_its_figures(page):
    colours = """() => [getComputedStyle(document.body).backgroundColor,
        getComputedStyle(document.querySelector("svg text")).fill
    ].map(colour => +colour.match(/\\d+/)[0])"""
    paper, ink = page.evaluate(colours)
    page.emulate_media(color_scheme="dark")
    dark_paper, dark_ink = page.evaluate(colours)
    assert min(paper, dark_ink) > 200 and max(ink, dark_paper) < 50


def test_the_keyboard_is_enough(page):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    def tab_to(selector):
        for _ in range(80):
            if page.evaluate("wanted => document.activeElement.matches(wanted)", selector):
                return
            press("Tab")
        pytest.fail(f"Tab does not reach {selector}")

    press("Tab", "Enter")
    tab_to("[name=budget]")
    press("ArrowLeft")
    assert page.inner_text("#controls output") == "400 queries"
    press("Tab", "Enter")
    tab_to("[name=attack][value=square]")
    press("Space")
    tab_to("main .success > svg")
    press("ArrowLeft", "ArrowDown")
    assert (
        page.locator("main .success .reading").first.text_content()
        == "At 300 queries: switch 50.0%"
    )


def test_the_page_is_readable_without_scripts(opened, width):
    with opened(width, java_script_enabled=False) as page:
        assert not page.locator("#controls").is_visible()
        assert page.locator(f"{SECTION} .success .curve").count() == 7
        assert "62.5%" in table(page, "with failures").text_content()


def test_wide_tables_fit_the_margins_in_latex(folder, tmp_path):
    assert "62.5%" in typeset(folder, tmp_path)
