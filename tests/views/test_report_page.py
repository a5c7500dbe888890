"""The report, driven in headless Chromium. Any console error, and any request, fails a test."""

import os
import re
import shutil
from dataclasses import replace
from importlib.resources import files
from itertools import combinations

import pytest
from playwright.sync_api import expect, sync_playwright

import ilfate
from tests.jit import writer
from tests.truth import copy_build, read_tsv

NATIVE = "App/obj/Release/net10.0/linux-x64/native"
VIEWS = ("overview", "treemap", "methods", "growth", "timeline", "calls", "inlining", "warnings")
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
    page, faults, opened = (
        browser.new_page(viewport={"width": 1400, "height": 850}, has_touch=True),
        [],
        set(),
    )
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.partition("#")[0] in opened or faults.append(request.url))

    def go(path, fragment=""):
        opened.add(path.as_uri())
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


@pytest.fixture(scope="module")
def grown(write, corpus):
    return write(corpus("fates-net10-v2"), "--baseline", corpus("fates-net10"))


@pytest.fixture(scope="module")
def till(write):
    """It has a record of the compiler's decisions."""
    return write(files("ilfate") / "demo/till.zip")


def settled(page):
    page.wait_for_function("() => document.querySelector('main').dataset.link === location.hash")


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
    detail = page.get_by_label("Selection", exact=True)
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
    expect(page.get_by_label("Selection", exact=True)).to_contain_text(MAIN)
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
    plot, detail = page.locator("canvas").bounding_box(), page.get_by_label("Selection", exact=True)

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
    # The receiver of `shape.Area()` preexists, and that of the other call with two targets does not.
    expect(page.locator("tbody tr").last.locator("td")).to_contain_text(["2", "2"])
    expect(page.locator(f"{ROWS} > :nth-child(2)")).to_have_text(["1", "1"])
    expect(page.locator("main")).to_contain_text("All 2 calls.")
    page.locator(ROWS, has_text="Shape::Area").click()
    expect(page.get_by_label("Selection", exact=True)).to_contain_text("2 targets")
    visit(report, page.url.partition("#")[2])
    page.get_by_role("link", name="Circle").click()
    expect(page.locator(".chain")).to_contain_text(
        "since Fates.Shape::Area is called in Fates.Program::Measure"
    )


def test_growth_and_its_cause(visit, grown):
    page = visit(grown, "growth")
    cause = page.locator("tbody tr").first
    expect(cause).to_contain_text(re.compile(r"Fates.Growth::Run.*Program.cs:\d+.*Regex::IsMatch"))
    expect(page.get_by_role("grid", name="another fate")).to_contain_text("RemovedInV2()compiledtrimmed")
    page.locator(ROWS, has_text="System.Text.RegularExpressions").first.click()
    expect(page.locator(".crumbs [aria-current]")).to_have_text("System.Text.RegularExpressions")
    cause.get_by_role("link").click()
    expect(page.get_by_label("Selection", exact=True)).to_contain_text("Fates.Growth::Run(string[])")


def test_every_view_fits_a_phone_and_survives_a_wrong_link(visit, report):
    wrong = "?row=99999999&node=-1&pick=x&sort=constructor&fate=none&scope=%FF&from=9&to=1"
    wrong += "&trace=4&by=type&reason=9&q=*!["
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
    page.reload()
    settled(page)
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
        expect(page.get_by_label("Selection", exact=True).get_by_role("heading", level=2)).to_contain_text(
            shown
        )
        expect(page.locator("b, img")).to_have_count(0)
    page.get_by_role("link", name="show in the treemap").click()
    expect(page.locator(".map")).to_contain_text("</script><b>")
    assert "\u202e" not in page.content()
    expect(visit(report, "timeline?pick=0").get_by_label("Selection", exact=True)).to_contain_text(
        "T::</script><!--()"
    )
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
        "inlining": "nothing names its methods",
        "warnings": "ilfate publish",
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
    assert page.locator("*").count() < 1500
    page.get_by_role("searchbox").fill("System.Private.Xml!XmlDocument::LoadXml")
    expect(page.locator(f"{ROWS} .fate")).to_have_text(["trimmed"])
    page.get_by_role("link", name="Treemap", exact=True).click()
    expect(page.locator(".tile").first).to_be_visible()
    assert page.locator(".tile").count() < 2000


def pane(page):
    return page.get_by_label("Selection", exact=True)


def test_types_are_ranked_as_size_ranks_them_and_a_sum_says_so(visit, report, fates):
    rows = [row for row in ilfate.measure_size(ilfate.open_build(fates), by="type").rows if row.assembly]
    page = visit(report)
    expect(page.locator(".card", has_text="Largest types").locator(".name").first).to_have_text(rows[0].name)
    page.get_by_role("link", name="Rank every type").click()
    expect(listed(page).filter(has_not_text="[in no type]").first).to_have_text(rows[0].name)
    visit(report, "methods?q=Box<T>::Put").locator(ROWS).click()
    pane(page).get_by_role("link", name="Box<int>").first.click()
    expect(page.locator(".crumbs")).to_contain_text(re.compile(r"Box<T> \(\d instantiations\)Box<int>"))


def test_an_instantiation_has_its_own_size_and_chain(visit, report, fates):
    lines = [line.split("\t") for line in (fates / "oracle/mstat.tsv").read_text("utf-8").splitlines()]
    sizes = {cells[5]: sum(map(int, cells[2:5])) for cells in lines if cells[0] == "Methods"}
    page = visit(report, "methods?q=Generics::Echo")
    page.locator(ROWS).click()
    for shown, mangled in (("int", "Int32"), ("double", "Double")):
        name = f"Fates.Generics::Echo<{shown}>(T)"
        pane(page).get_by_role("link", name=f"<{shown}>").click()
        [size] = [size for symbol, size in sizes.items() if symbol.endswith(f"Generics__Echo<{mangled}>")]
        expect(pane(page).get_by_role("heading", level=2)).to_have_text(name)
        expect(pane(page).locator("dd").first).to_contain_text(f"{size} bytes")
        expect(pane(page).locator(".chain li").last).to_contain_text(name)
        expect(page.get_by_role("link", name="show in the treemap")).to_have_count(0)
        page.go_back()


def test_names_are_found_as_they_were_printed(visit, report, fates):
    [outer] = [row for row in read_tsv(fates / "oracle/truth.tsv") if row["name"] == "Outer"]
    searches = {
        "Fates.Box<int>::Put(T)": "Fates.Box<T>::Put(T)",
        "Fates.Box`1.Put": "Fates.Box<T>::Put(T)",
        "Fates.Generics::Echo<double>(T)": "Fates.Generics::Echo<T>(T)",
        "Fates.Generics.Echo[T](T)": "Fates.Generics::Echo<T>(T)",
        "Overloads.Parse(Guid)": "Fates.Overloads::Parse(Guid)",
        "   at Fates.Crash.Outer(Int32) + 0x1a": OUTER,
        f"{MAIN}  [again]": MAIN,
        hex(int(outer["own"], 16) + 3): OUTER,
        "Fates_Fates_Program__Main": MAIN,
        outer["token"]: OUTER,
    }
    page = visit(report, "methods")
    for search, name in searches.items():
        page.get_by_role("searchbox").fill(search)
        settled(page)
        assert listed(page).all_text_contents() == [name], search


def test_keys_work_on_arrival_and_searching_keeps_its_place(visit, report):
    page = visit(report, "methods?q=Parse&fate=compiled")
    press, search = page.keyboard.press, page.get_by_role("searchbox")
    for view in ("Treemap", "Timeline", "Calls", "Methods"):
        page.get_by_role("link", name=view, exact=True).click()
        settled(page)
        press("ArrowDown")
        expect(page.locator("[aria-selected=true]")).to_have_count(1)
    press("2")
    settled(page)
    press("/")
    expect(search).to_be_focused()
    expect(search).to_have_value("Parse")
    expect(page.get_by_role("button", name="compiled")).to_have_attribute("aria-pressed", "true")
    press("Escape")
    expect(page.get_by_role("grid")).to_be_focused()
    expect(search).to_have_value("Parse")


def test_a_double_click_zooms_once(visit, report):
    for target in (f"{ROWS} >> nth=0", '.tile[title^="System.Private.CoreLib"]'):
        page = visit(report, "treemap")
        page.locator(target).dblclick(position={"x": 30, "y": 8}, delay=150)
        settled(page)
        expect(page.locator(".crumbs [aria-current]")).to_have_text("System.Private.CoreLib")
        expect(page.locator("[aria-selected=true]")).to_have_count(0)


@pytest.mark.parametrize("width", [390, 900, 1280])
def test_no_name_is_cut_and_a_selection_is_in_sight(visit, report, width):
    page = visit(report)
    page.set_viewport_size({"width": width, "height": 700})
    cut = """names => names.filter(name => [...name.getClientRects()].some(
        box => box.right > name.closest("td, [role=gridcell]").getBoundingClientRect().right + 1)).length"""
    for link in ("overview", "methods?q=Overloads", "treemap?by=type", "methods?q=<+,&scope=all"):
        names = visit(report, link).locator(":is(td, [role=gridcell]) :is(.name, .code)")
        assert names.count() > 5
        assert names.evaluate_all(cut) == 0, link
    selected = page.locator("[aria-selected=true]")
    for key in ("End", "PageUp", "PageUp", "Home", "PageDown", "PageDown", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
        settled(page)
        expect(selected).to_be_in_viewport()
    expect(pane(page).get_by_role("heading", level=2)).to_be_in_viewport()
    page.get_by_role("button", name="Close").click()
    expect(selected).to_have_count(0)


def test_causes_add_up_to_the_change_in_either_direction(visit, write, grown, corpus):
    old, new = corpus("fates-net10"), corpus("fates-net10-v2")
    before, after = (next(each.glob("**/publish/Fates")).stat().st_size for each in (old, new))
    for report, verb, delta in (
        (grown, "grew", after - before),
        (write(old, "--baseline", new), "shrank", before - after),
    ):
        card = visit(report, "growth").locator(".card", has_text=f"Why it {verb}")
        *parts, total = card.locator("data").evaluate_all("all => all.map(each => Number(each.value))")
        assert sum(parts) == total == delta
        assert parts[0] * delta > 0


def test_a_changed_method_leads_to_its_chain_and_back_to_the_same_place(visit, grown):
    page = visit(grown, "growth")
    for name in ("^Fates$", "Growth$", r"^Run\("):
        listed(page.get_by_role("grid", name="Changes")).filter(has_text=re.compile(name)).first.click()
        settled(page)
    expect(pane(page).locator(".verdict .fate")).to_have_text("compiled")
    link, main = pane(page).get_by_role("link", name="Main"), page.locator("main")
    link.scroll_into_view_if_needed()
    top = main.evaluate("main => main.scrollTop")
    assert top > 0
    link.click()
    expect(pane(page).get_by_role("heading", level=2)).to_have_text(MAIN)
    for step in (page.go_back, page.reload):
        step()
        expect(pane(page).get_by_role("heading", level=2)).to_have_text("Fates.Growth::Run(string[])")
        assert main.evaluate("main => main.scrollTop") == top


def test_the_timeline_zooms_on_the_selection_pans_and_sorts_from_the_top(visit, report):
    page = visit(report, "timeline?pick=2")

    def start(now):
        page.wait_for_function("was => location.hash !== was", arg="#" + now.partition("#")[2])
        settled(page)
        return float(re.search(r"from=([\d.]+)", page.url)[1])

    expect(page.locator(".totals")).to_contain_text("2 methods, 3 compilations, 45.00 ms in the JIT.")
    url = page.url
    page.keyboard.press("+")
    assert start(url) == 50
    axis, url = page.locator(".axis").bounding_box(), page.url
    x, y, tenth = axis["x"] + 20, axis["y"] + 10, axis["width"] / 10
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 2 * tenth, y)
    page.mouse.up()
    assert start(url) == pytest.approx(40, abs=0.2)
    url = page.url
    page.mouse.wheel(-tenth, 0)
    assert start(url) == pytest.approx(35, abs=0.2)
    url, finger = page.url, page.context.new_cdp_session(page)
    for kind, points in (("Start", [x]), ("Move", [x + tenth]), ("Move", [x + 2 * tenth]), ("End", [])):
        touches = [{"x": each, "y": y + 30} for each in points]
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    page.wait_for_url(re.compile(r"from=2[45]\b"))

    visit(report, "methods?scope=all").keyboard.press("ArrowDown")
    page.get_by_role("button", name="Method").click()
    settled(page)
    expect(page.locator(ROWS).first).to_have_attribute("aria-rowindex", "2")


def test_traces_stay_apart_and_have_the_figures_of_jit(visit, write, run, fates, tmp_path):
    switch = "System.Diagnostics.Tracing.EventSource::DoCommand"
    events = [*writer.module(1, "Fates"), *writer.compiled(1, "T::Traced", 1, stack=(0x8004,))]
    # By way of microseconds this would become 1.005, and then 1.01.
    events += [writer.start(2, "T::Own", 3), replace(writer.load(2, "T::Own", 3), at=4_004_800)]
    data = writer.write([*events, writer.listed(8, switch, 9, flags=0)])
    paths = [tmp_path / name / "run.nettrace" for name in ("cold", "warm")]
    for path, content in zip(paths, (data, data[:-1]), strict=True):
        path.parent.mkdir()
        path.write_bytes(content)
    report = write(next(fates.glob("**/Fates.mstat")), "--trace", paths[0], "--trace", paths[1])
    page = visit(report)
    expect(page.locator(".figure", has_text="cold/run.nettrace")).to_contain_text(
        "2.00 ms2 compilations, 1 caused"
    )
    expect(page.locator(".figure", has_text="warm/run.nettrace")).to_contain_text("incomplete")
    expect(page.locator(".gap").first).to_contain_text("warm/run.nettrace: The trace is cut off")
    visit(report, "timeline")
    expect(page.locator(f"{ROWS} .tag")).to_have_text(["tracing"])
    expect(page.locator(ROWS, has_text="T::Own").get_by_role("gridcell").nth(1)).to_have_text("1.00")
    assert re.search(r"3\.00 +tier0 +1\.00 .*T::Own", run("jit", paths[0]).out)


def test_inlining_decisions_lead_to_and_from_methods(visit, till):
    page = visit(till, "methods?q=Till.Receipt::Print()")
    page.locator(ROWS).first.click()
    expect(pane(page).locator("h3:text-is('Inlined here') + ul")).to_contain_text("Till.Money::")
    visit(till, "inlining").get_by_role("link", name="noinline per IL").click()
    page.locator(ROWS, has_text=re.compile(r"^Till.Receipt::Print\(\)")).filter(has_text="Main").click()
    for fact in (re.compile(r"Program.cs:13"), "Remove NoInlining"):
        expect(pane(page)).to_contain_text(fact)
    pane(page).get_by_role("link", name="Main").click()
    expect(pane(page).locator("h3:text-is('Calls not inlined') + ul")).to_be_visible()


def test_warnings_lead_to_and_from_methods(visit, write, fates, tmp_path):
    build = copy_build(fates, tmp_path / "build", [])
    (build / NATIVE / "Fates.ilfate.warnings").write_text(
        "/src/Program.cs(7): Trim analysis warning IL2057: Fates.Crash.Outer(Int32): Unrecognized <b>value.\n"
    )
    # That option tells that `ilfate publish` made the build, and no file may be newer than the binary.
    with (build / NATIVE / "Fates.ilc.rsp").open("a") as response:
        response.write("\n--scanfulllog\n")
    for name in ("Fates.ilc.rsp", "Fates.ilfate.warnings"):
        shutil.copystat(fates / NATIVE / "Fates.ilc.rsp", build / NATIVE / name)
    page = visit(write(build))
    page.locator(".figure", has_text="Warnings").get_by_role("link", name="1").click()
    page.locator(ROWS).click()
    expect(pane(page)).to_contain_text(re.compile("Risk.+Fix.+IL2057.+Unrecognized <b>value"))
    pane(page).get_by_role("link", name="Outer").first.click()
    expect(pane(page).locator("h3:text-is('Warnings') + ul")).to_contain_text("Program.cs:")
