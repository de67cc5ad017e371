"""The pages in a real browser."""

import io
import os
import re
import shutil
from contextlib import contextmanager
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import counterbold as cb
from counterbold.report import Report
from tests.support.pages.studies import MARKUP, STUDIES, page_of

CHROMIUM = shutil.which("chromium")
PATIENCE = 60_000  # ms; a loaded machine is slow, and no test here is of speed
PAPER_WIDTH = 688  # pixels, within A4's margins

pytestmark = pytest.mark.skipif(
    not CHROMIUM and not os.environ.get("CI"), reason="no chromium on the PATH"
)
expect.set_options(timeout=PATIENCE)


@pytest.fixture
def opened(tmp_path):
    """Open a page's HTML. Any error, dialog or request for another file fails the test."""

    @contextmanager
    def open_page(html, width=1280, address=""):
        path = tmp_path / "page.html"
        path.write_text(html, encoding="utf-8")
        with sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=CHROMIUM)
            page = browser.new_page(viewport={"width": width, "height": 800})
            page.set_default_timeout(PATIENCE)
            faults, requests = [], []
            page.on("console", lambda message: faults.append(message.text))
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("dialog", lambda dialog: faults.append(dialog.message))
            page.on("request", lambda request: requests.append(request.url))
            page.goto(path.as_uri() + address)
            yield page
        assert not faults
        assert all(url.startswith(("data:", "blob:", tmp_path.as_uri())) for url in requests)

    return open_page


def settle(page):
    """Wait until every chart in sight is drawn, and nothing else is left to do."""
    page.wait_for_selector("body[aria-busy=false]", state="attached")
    expect(page.locator("figure[data-chart]:not(.empty):visible .chart:not(.drawn)")).to_have_count(
        0
    )
    page.wait_for_selector("body[aria-busy=false]", state="attached")


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def downloaded(page, selector):
    with page.expect_download() as pending:
        page.locator(selector).locator("button").first.click()
    return pending.value.suggested_filename, pending.value.path().read_text(encoding="utf-8")


def downloaded_table(page, name):
    _, text = downloaded(page, f"[data-table={name}]:visible")
    return pd.read_csv(io.StringIO(text), sep="\t")


def chart_data(page, name):
    return page.locator(f"[data-chart={name}]:visible .chart").evaluate("(chart) => chart.data")


@pytest.mark.parametrize("name", STUDIES)
def test_every_kind_of_study_is_drawn_and_can_be_read_on_a_phone(opened, name):
    with opened(page_of(name), width=400) as page:
        for person in 0, 1:
            page.select_option("#person-choice", index=person)
            expect(page.locator("#person")).to_be_visible(visible=bool(person))
            settle(page)
            assert page.locator(".chart.drawn:visible").count() >= 2
            assert overflow(page) <= 0
            smallest_type = page.evaluate(
                """Math.min(...[...document.querySelectorAll('.chart text')]
                    .map((text) => parseFloat(getComputedStyle(text).fontSize)))"""
            )
            assert smallest_type >= 11
            page.evaluate("scrollTo(0, document.body.scrollHeight)")
            assert page.locator("body > nav").bounding_box()["y"] == 0
        assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 300)")


def test_the_first_screen_holds_the_finding_its_figure_and_the_trust(opened):
    with opened(page_of("series")) as page:
        assert "thalami" in page.locator("#finding h1").inner_text()
        for selector in "h1", "img", ".trust", ".facts", ".banner":
            box = page.locator(f"#finding {selector}").bounding_box()
            assert box["y"] + box["height"] <= 800


def test_failed_controls_show_on_the_first_screen_and_come_first(opened):
    with opened(page_of("confounded_matrices")) as page:
        expect(page.locator(".trust")).to_contain_text("failed")
        assert "good" not in page.locator(".trust").get_attribute("class")
        expect(page.locator(".control").first).to_contain_text("✗ Failed")
        expect(page.locator(".control").first.locator("dt")).to_have_text(
            ["What was done", "To pass", "What was found"]
        )


def test_a_table_sorts_filters_and_downloads_what_the_summary_holds(opened):
    summary = cb.summarize(STUDIES["series"]())
    with opened(page_of("series")) as page:
        settle(page)
        target = page.input_value("#direction-choice").partition(" → ")[2]
        expected = summary.connections[summary.connections.target == target]
        table = downloaded_table(page, "connections")
        label_of = dict(zip(summary.places.region, summary.places.label, strict=True))
        pairs = list(
            zip(expected.region_a.map(label_of), expected.region_b.map(label_of), strict=True)
        )
        rows = table.set_index(["Region", "Other region"]).loc[pairs]
        for heading, column in ("", "effect"), (", 95% low", "ci_low"), (", 95% high", "ci_high"):
            np.testing.assert_allclose(rows[f"Change (Fisher z){heading}"], expected[column], 1e-3)
        np.testing.assert_allclose(rows["Corrected p"], expected.p_corrected, 1e-3)
        for _, group in table.groupby("Significant"):  # the order that its note claims
            assert group["Change (Fisher z)"].abs().is_monotonic_decreasing

        connections = page.locator("[data-table=connections]")
        connections.get_by_text("Change (Fisher z)").first.click()
        connections.get_by_label("Filter").fill("left thalamus")
        expect(connections.locator(".dt-info")).to_contain_text("filtered")
        table = downloaded_table(page, "connections")
        assert table["Change (Fisher z)"].is_monotonic_decreasing
        assert (table.Region + table["Other region"]).str.contains("thalamus").all()
        connections.get_by_label("Filter").fill("")
        connections.get_by_label("Significant only").check()
        expect(connections.locator("tbody tr")).to_have_count(int(expected.significant.sum()))


def test_a_chosen_region_shows_on_the_brain_with_its_connections(opened):
    with opened(page_of("series")) as page:
        settle(page)
        link = page.locator("[data-table=regions] tbody a").first
        label = link.inner_text()
        link.click()
        expect(page.locator(".chosen-region")).to_have_text(label)
        expect(page.locator("[data-chart=region_connections] .drawn")).to_be_visible()
        settle(page)
        lines = [trace["text"] for trace in chart_data(page, "region_map") if "opacity" in trace]
        assert len(lines) == 11 and all(text.startswith(label) for text in lines)
        page.go_back()
        expect(page.locator(".with-region")).to_be_hidden()


def test_a_chart_names_what_is_under_the_pointer_and_downloads_as_svg(opened):
    with opened(page_of("series")) as page:
        settle(page)
        dot = page.locator("[data-chart=top_regions] .scatterlayer .point").first
        dot.scroll_into_view_if_needed()
        dot.hover(force=True)
        expect(page.locator("[data-chart=top_regions] .hovertext")).to_contain_text(
            re.compile("thalamus|insula")
        )
        for selector, words in ("[data-chart=matrix]", "Fisher z"), ("figure.main", "thalamus"):
            name, svg = downloaded(page, selector)
            assert name.endswith(".svg")
            assert words in "".join(ElementTree.fromstring(svg).itertext())


def test_no_colour_scale_is_clipped(opened):
    with opened(page_of("voxels")) as page:
        settle(page)
        chart = page.locator("[data-chart=region_map] .chart")
        limit = chart.evaluate("(chart) => chart.layout.coloraxis.cmax")
    rows = cb.summarize(STUDIES["voxels"]()).regions.query("measure == 'activation'")
    largest = rows.effect.abs().groupby(rows.target).max()
    assert np.isclose(limit, largest, rtol=0.01).any()


def test_back_and_reload_show_the_person_that_the_list_names(opened, tmp_path):
    people = sorted({e.participant for e in STUDIES["series"]()})
    (tmp_path / "elsewhere.html").write_text("<link rel=icon href='data:,'>Elsewhere")

    def assert_shows(person):
        expect(page.locator("#person h1")).to_have_text(person)
        expect(page.locator("#scan .question")).to_contain_text(person)
        assert page.input_value("#person-choice") == person

    with opened(page_of("series"), address=f"#person={people[-1]}") as page:
        assert_shows(people[-1])
        assert page.locator("#person-choice option").all_inner_texts()[1:] == people
        page.select_option("#person-choice", people[30])
        assert_shows(people[30])
        page.goto((tmp_path / "elsewhere.html").as_uri())
        page.go_back()
        assert_shows(people[30])
        page.reload()
        assert_shows(people[30])
        page.go_back()
        assert_shows(people[-1])
        page.get_by_text("All people").click()
        expect(page.locator("#people")).to_be_in_viewport()
        assert page.input_value("#person-choice") == "Everyone"


def test_with_many_classes_every_target_has_a_map_and_any_direction_can_be_chosen(opened):
    with opened(page_of("many_classes")) as page:
        settle(page)
        assert page.locator("#targets .drawn").count() == 3
        assert page.locator("#direction-choice option").count() == 6
        page.select_option("#direction-choice", "control → 患者")
        expect(page.locator("#regions h2")).to_contain_text("control → 患者")
        settle(page)
        changes = chart_data(page, "region_map")[0]["y"]
        assert (np.argmax(changes), np.argmin(changes)) == (1, 2)
        name, _ = downloaded(page, "[data-table=regions]")
        assert name == "from-control_to-患者_regions.tsv"


def test_a_task_is_drawn_by_seconds_since_onset(opened):
    with opened(page_of("task")) as page:
        settle(page)
        chart = page.locator("[data-chart=time_1] .chart")
        expect(chart).to_contain_text("Seconds since the onset of")
        assert chart.evaluate("(chart) => chart.layout.shapes.length") == 2
        assert any(trace.get("fill") for trace in chart_data(page, "time_1"))


def test_users_text_stays_text_in_charts_tables_and_downloads(opened):
    with opened(page_of("hostile")) as page:
        settle(page)
        page.locator("[data-table=regions]").get_by_label("Filter").fill("onerror")
        assert MARKUP in page.locator("[data-table=regions] tbody a").first.inner_text()
        assert "<img" in page.locator("[data-chart=top_regions]").inner_text()
        names = downloaded_table(page, "regions")["Name in the data"]
        assert names.str.startswith(f"'{MARKUP}").all()
        page.locator("[data-table=scans] tbody a").first.click()
        expect(page.locator("#person h1")).to_contain_text(MARKUP)
        settle(page)
        assert page.locator("img[src=x]").count() == 0


@pytest.mark.parametrize("name", ["series", "many_classes"])
def test_print_cuts_off_nothing_and_keeps_the_scans_name(opened, name):
    def assert_fits():
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        page.set_viewport_size({"width": PAPER_WIDTH, "height": 1000})
        rightmost = page.evaluate(
            """Math.max(...[...document.querySelectorAll('th, td, img, .main-svg')]
                .map((element) => element.getBoundingClientRect().right))"""
        )
        assert rightmost <= PAPER_WIDTH + 1

    with opened(page_of(name)) as page:
        settle(page)
        assert_fits()
        expect(page.locator("[data-table=metrics] th").last).to_be_visible()
        expect(page.locator(".control").first).to_have_css("break-inside", "avoid")
        expect(page.locator("#controls h2")).to_have_css("break-after", "avoid")
        page.emulate_media(media="screen")
        page.select_option("#person-choice", index=2)
        expect(page.locator("#scan .drawn").first).to_be_visible()
        settle(page)
        assert_fits()
        expect(page.locator("#scan .question")).to_be_visible()
        assert page.pdf().startswith(b"%PDF")


def test_printing_at_once_draws_the_charts_that_were_still_waiting(opened):
    with opened(page_of("series")) as page:
        page.wait_for_selector("#direction .drawn")
        n_undrawn = page.evaluate(
            """dispatchEvent(new Event('beforeprint')),
            [...document.querySelectorAll('#cohort figure[data-chart]:not(.empty)')]
                .filter((figure) => !figure.querySelector('.main-svg text')).length"""
        )
    assert n_undrawn == 0


def test_in_a_notebooks_frame_links_and_charts_work(opened):
    frame_html = Report(page_of("regressor"))._repr_html_()
    with opened(f"<link rel=icon href='data:,'>{frame_html}") as page:
        frame = page.frames[1]
        settle(frame)
        expect(frame.locator("#finding h1")).to_contain_text("age to rise by 5 years")
        frame.get_by_role("link", name="Controls", exact=True).click()
        expect(frame.locator("#controls h2")).to_be_in_viewport()
        frame.locator("[data-table=scans] tbody a").first.click()
        expect(frame.locator("#scan .finding")).to_contain_text("years")


def test_one_persons_file_shows_each_of_their_scans(opened):
    result = STUDIES["many_classes"]()
    explanations = [e for e in result if e.participant == result[0].participant]
    with opened(cb.report(result, person=result[0].participant).html, width=400) as page:
        settle(page)
        page.select_option("#scan-choice", index=len(explanations) - 1)
        expect(page.locator("#scan .question")).to_contain_text(explanations[-1].scan)
        expect(page.locator("#scan .finding")).to_contain_text(explanations[-1].target)
        settle(page)
        assert overflow(page) <= 0
