"""The report, driven in headless Chromium. Any console error, and any request, fails a test."""

import os
import re
import shutil
from itertools import combinations

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.jit import writer
from tests.truth import read_tsv

NATIVE = "App/obj/Release/net10.0/linux-x64/native"
VIEWS = ("overview", "treemap", "methods", "growth", "timeline", "calls")
MAIN, OUTER = "Fates.Program::Main(string[])", "Fates.Crash::Outer(int)"
ROWS = ".rows [role=row]"
_QUIET = "gpu quic background-networking component-update sync"


@pytest.fixture(scope="module")
def browser(tool):
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{name}" for name in _QUIET.split())]
        yield playwright.chromium.launch(executable_path=tool("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Return the function that opens a link into a report, and returns the page."""
    page, faults, files = browser.new_page(viewport={"width": 1400, "height": 850}), [], set()
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.partition("#")[0] in files or faults.append(request.url))

    def go(path, fragment=""):
        files.add(path.as_uri())
        page.goto("about:blank")
        page.goto(f"{path.as_uri()}#{fragment}")
        page.wait_for_selector("main[aria-busy=false]")
        return page

    go.faults = faults
    yield go
    page.close()
    assert faults == []


@pytest.fixture(scope="module")
def write(spawn, tmp_path_factory):
    """Return the function that writes a report, by default without the framework's IL."""

    def call(*arguments, packages=None):
        path = tmp_path_factory.mktemp("report") / "the page é.html"
        environment = {**os.environ, "NUGET_PACKAGES": str(packages or path.parent)}
        result = spawn("report", *arguments, "-o", path, env=environment)
        assert (result.status, result.out) == (0, ""), result.err
        return path

    return call


@pytest.fixture(scope="module")
def report(write, fates, tmp_path_factory):
    trace = tmp_path_factory.mktemp("trace") / "run.nettrace"
    events = [
        *writer.module(1, "Fates"),
        *writer.compiled(1, "Fates.Plain::Compiled", 10, took=5, thread=7),
        *writer.compiled(2, "Other::Slow", 40, took=30, thread=7),
        *writer.compiled(1, "Fates.Plain::Compiled", 90, took=10, thread=8, tier=4, version=1),
    ]
    trace.write_bytes(writer.write(events))
    return write(fates, "--trace", trace)


def listed(page):
    return page.locator(f"{ROWS} .name")


def test_the_overview_has_size_fates_and_causes(visit, report, fates):
    page = visit(report)
    size = (fates / "App/bin/Release/net10.0/linux-x64/publish/Fates").stat().st_size
    expect(page.locator(".figure").first).to_contain_text(f"{size:,} bytes")
    expect(page.locator(".card", has_text="Largest causes")).to_contain_text(MAIN)
    page.locator("tr", has_text="folded").get_by_role("link").first.click()
    expect(listed(page)).to_contain_text(["Fates.Folded::Second()"])
    assert set(page.locator(f"{ROWS} .fate").all_inner_texts()) == {"folded"}


def test_search_filter_and_sort(visit, report, fates):
    page, methods = visit(report, "methods"), read_tsv(fates / "oracle/methods.tsv")
    status, search = page.get_by_role("status"), page.get_by_role("searchbox")
    expect(status).to_contain_text(f"{len(methods)} methods")
    search.press_sequentially("overloads PARSE")
    parses = sum("Overloads" in row["type"] and "Parse" in row["name"] for row in methods)
    expect(listed(page)).to_have_count(parses)
    search.fill(OUTER)
    expect(listed(page)).to_have_text([OUTER])
    search.fill("Fates.Lib!*")
    expect(listed(page)).to_have_count(sum(row["assembly"] == "Fates.Lib" for row in methods))
    page.get_by_role("button", name="compiled").click()
    expect(listed(page).filter(has_text="Library::")).to_have_text(["Fates.Library::Used()"])
    search.fill("System.String::Concat")
    expect(listed(page).first).to_contain_text("System.String::Concat(")
    search.fill("no such (name")
    expect(status).to_contain_text("No method matches")

    search.fill("")
    for order in ("ascending", "descending"):
        page.get_by_role("button", name="Method").click()
        expect(page.get_by_role("columnheader", name="Method")).to_have_attribute("aria-sort", order)
        names = listed(page).all_text_contents()
        assert len(names) > 20
        assert names == sorted(names, key=str.lower, reverse=order == "descending")


def test_a_selected_row_has_evidence_and_a_chain_whose_links_lead_on(visit, report, fates):
    page = visit(report, "methods?q=Crash::Outer")
    page.locator(ROWS).first.click()
    [truth] = [row for row in read_tsv(fates / "oracle/truth.tsv") if row["name"] == "Outer"]
    detail = page.get_by_label("Selection")
    for fact in (truth["token"], truth["own"], "1 row in the mstat"):
        expect(detail).to_contain_text(fact)
    expect(detail.locator(".chain li").first).to_contain_text(
        re.compile(r"entry point.*Main.*Program.cs:\d+")
    )
    link = page.url.partition("#")[2]
    detail.get_by_role("link", name="Main").click()
    expect(detail.get_by_role("heading", level=2)).to_have_text(MAIN)
    page.go_back()
    expect(detail.get_by_role("heading", level=2)).to_have_text(OUTER)

    page = visit(report, link)
    expect(page.get_by_role("searchbox")).to_have_value("Crash::Outer")
    expect(page.locator("[aria-selected=true]")).to_contain_text(OUTER)
    page.get_by_role("link", name="show in the treemap").click()
    expect(page.locator(".tile.picked")).to_have_attribute("title", re.compile(re.escape(OUTER)))
    expect(page.locator(".crumbs [aria-current]")).to_have_text("Crash")


def test_the_treemap_zooms_and_its_areas_are_the_sizes(visit, report):
    page = visit(report, "treemap")
    page.locator('.tile[title^="System.Private.CoreLib"]').click(position={"x": 30, "y": 8})
    here = page.locator(".crumbs [aria-current]")
    expect(here).to_have_text("System.Private.CoreLib")
    whole, boxes = page.locator(".map").bounding_box(), []
    for row in page.locator(ROWS).all()[:6]:
        box = page.locator(f'[data-node="{row.get_attribute("id").rpartition("-")[2]}"]').bounding_box()
        share = float(row.get_by_role("gridcell").last.inner_text().rstrip("%")) / 100
        area = box["width"] * box["height"] / (whole["width"] * whole["height"])
        assert area == pytest.approx(share, abs=0.002)
        boxes.append(box)
    assert len(boxes) == 6
    for pair in combinations(boxes, 2):
        assert any(
            a["x"] + a["width"] <= b["x"] or a["y"] + a["height"] <= b["y"] for a, b in (pair, pair[::-1])
        )
    page.get_by_label("Zoom").get_by_role("link", name="Fates").click()
    expect(here).to_have_text("Fates")
    page.go_back()
    expect(here).to_have_text("System.Private.CoreLib")


def test_the_keyboard_alone_is_enough(visit, report):
    page = visit(report)
    press, selected = page.keyboard.press, page.locator("[aria-selected=true]")
    press("/")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.keyboard.type("Program::Main 1")
    press("Backspace")
    expect(listed(page)).to_have_text([MAIN])
    press("ArrowDown")
    press("ArrowDown")
    expect(page.get_by_label("Selection")).to_contain_text(MAIN)
    press("2")
    expect(page.get_by_role("grid", name="Parts")).to_be_focused()
    press("ArrowDown")
    expect(selected).to_contain_text("System.Private.CoreLib")
    press("Enter")
    expect(page.locator(".crumbs [aria-current]")).to_have_text("System.Private.CoreLib")
    press("Escape")
    expect(selected).to_contain_text("System.Private.CoreLib")
    press("3")
    expect(selected).to_contain_text(MAIN)


def test_the_timeline_has_a_lane_for_each_thread_and_tier(visit, report):
    page = visit(report, "timeline")
    expect(page.locator(".lane")).to_have_text(["thread 7tier0", "thread 8tier1"])
    expect(page.locator(ROWS).first.get_by_role("gridcell")).to_have_text(
        ["10.00", "5.00", "tier0", "Fates.Plain::Compiled()", "7"]
    )
    plot, detail = page.locator("canvas").bounding_box(), page.get_by_label("Selection")

    def at(milliseconds, lane):
        return plot["x"] + plot["width"] * milliseconds / 100, plot["y"] + 20 * lane + 10

    page.mouse.click(*at(55, 0))
    expect(detail).to_contain_text("Other::Slow()")
    page.mouse.click(*at(95, 1))
    expect(detail).to_contain_text("tier1, a later compilation")
    page.mouse.move(*at(30, 0))
    page.mouse.down()
    page.mouse.move(*at(80, 0))
    page.mouse.up()
    expect(listed(page)).to_have_text(["Other::Slow()"])
    page.keyboard.press("0")
    expect(listed(page)).to_have_count(3)
    detail.get_by_role("link", name="show its fate").click()
    expect(page.locator(".verdict .fate")).to_have_text("compiled")
    expect(detail).to_contain_text("Fates.Plain::Compiled()")


def test_the_call_site_histogram(visit, report):
    page = visit(report, "calls")
    # In the source, only `shape.Area()` can reach two methods.
    expect(page.locator("tbody tr").last.locator("td")).to_contain_text(["2", "1"])
    page.locator("summary", has_text="Shape::Area").click()
    page.get_by_role("link", name="Circle").click()
    expect(page.locator(".chain")).to_contain_text(
        "since Fates.Shape::Area is called in Fates.Program::Measure"
    )


def test_growth_and_its_cause(visit, write, corpus):
    page = visit(write(corpus("fates-net10-v2"), "--baseline", corpus("fates-net10")), "growth")
    cause = page.locator("tbody tr").first
    expect(cause).to_contain_text(re.compile(r"Fates.Growth::Run.*Program.cs:\d+.*Regex::IsMatch"))
    expect(page.get_by_role("grid", name="another fate")).to_contain_text("RemovedInV2()compiledtrimmed")
    page.locator(ROWS, has_text="System.Text.RegularExpressions").click()
    expect(page.locator(".crumbs [aria-current]")).to_have_text("System.Text.RegularExpressions")
    cause.get_by_role("link").click()
    expect(page.get_by_label("Selection")).to_contain_text("Fates.Growth::Run(string[])")


def test_every_view_fits_a_phone_and_survives_a_wrong_link(visit, report):
    wrong = "?row=99999999&node=-1&pick=x&sort=constructor&fate=none&scope=%FF&from=9&to=1&trace=4&q=*!["
    page = visit(report, "no-such-view")
    expect(page.locator("[aria-current=page]")).to_have_text("Overview")
    page.set_viewport_size({"width": 380, "height": 700})
    for view in VIEWS:
        visit(report, view + wrong)
        expect(page.locator("[aria-current=page]")).to_have_text(view.capitalize())
        assert page.locator("main").evaluate("main => main.scrollWidth") == 380, view


def test_the_theme_follows_the_system_until_it_is_chosen(visit, report):
    page = visit(report)

    def is_dark():
        colour = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
        return int(re.search(r"\d+", colour)[0]) < 128

    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    assert is_dark()
    page.get_by_role("button", name="Light or dark").click()
    assert not is_dark()


def test_the_policy_forbids_requests(visit, report):
    page = visit(report)
    blocked = page.evaluate("""() => new Promise((resolve) => {
        addEventListener("securitypolicyviolation", (event) => resolve(event.effectiveDirective));
        fetch("other.js").catch(() => {});
    })""")
    assert blocked == "connect-src"
    page.goto("about:blank")
    visit.faults.clear()


def test_names_stay_text(visit, write, fates, tmp_path):
    hostile = {
        "WithFunclets": "</script><b>",
        "LocalFunction": "\"'<img src=x>",
        "RemovedInV2": "a\u202eb\x1b[2J&;",
    }
    data = (fates / NATIVE / "Fates.mstat").read_bytes()
    for name, replacement in hostile.items():
        assert len(replacement.encode()) == len(name)
        data = data.replace(f"\0{name}\0".encode(), f"\0{replacement}\0".encode())
    mstat, trace = tmp_path / "&amp;$style'.mstat", tmp_path / "run.nettrace"
    mstat.write_bytes(data)
    trace.write_bytes(writer.write([*writer.module(1, "<b>"), *writer.compiled(1, "T::</script><!--", 1)]))
    report = write(mstat, "--trace", trace, "--baseline", fates / NATIVE / "Fates.mstat")
    page = visit(report, "methods")
    assert page.title().startswith("&amp;$style'")
    for shown in ("</script><b>", "\"'<img src=x>", "a\\u202eb\\u001b[2J&;"):
        page.get_by_role("searchbox").fill(shown)
        page.locator(ROWS, has_text=shown).click()
        expect(page.get_by_label("Selection").get_by_role("heading", level=2)).to_contain_text(shown)
        expect(page.locator("b, img")).to_have_count(0)
    page.get_by_role("link", name="show in the treemap").click()
    expect(page.locator(".map")).to_contain_text("</script><b>")
    assert "\u202e" not in page.content()
    expect(visit(report, "timeline?pick=0").get_by_label("Selection")).to_contain_text("T::</script><!--()")
    expect(page.locator("b, img")).to_have_count(0)


def test_what_is_missing_is_explained(visit, write, corpus, tmp_path):
    [image] = corpus("fates-net10-notrace").glob("**/publish/Fates")
    report = write(shutil.copy(image, tmp_path))
    expected = {
        "overview": "nothing names its methods",
        "treemap": "[unnamed code]",
        "methods": "nothing names its methods",
        "growth": "--baseline",
        "timeline": "--trace",
        "calls": "nothing names its methods",
    }
    for view, text in expected.items():
        expect(visit(report, view).locator("main")).to_contain_text(text)


def test_a_web_api_fits_in_6_mb_with_every_method_and_few_rows_exist(visit, write, corpus):
    report = write(corpus("shop-net10"), packages=corpus("packages"))
    assert report.stat().st_size < 6_000_000
    page = visit(report, "methods?scope=all")
    grid = page.get_by_role("grid")
    count = int(grid.get_attribute("aria-rowcount"))
    assert count > 190_000
    grid.press("End")
    expect(page.locator("[aria-selected=true]")).to_have_attribute("aria-rowindex", str(count))
    expect(page.locator("[aria-selected=true]")).to_be_in_viewport()
    assert page.locator("*").count() < 600
    page.get_by_role("searchbox").fill("System.Private.Xml!XmlDocument::LoadXml")
    expect(page.locator(f"{ROWS} .fate")).to_have_text(["trimmed"])
    page.get_by_role("link", name="Treemap", exact=True).click()
    expect(page.locator(".tile").first).to_be_visible()
    assert page.locator(".tile").count() < 2000
