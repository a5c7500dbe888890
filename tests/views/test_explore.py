"""The terminal application, driven by keys and the mouse. Expected names and lines are the samples' own.

ILFATE_UPDATE_GOLDEN=1 writes the snapshots anew. They pin the layout only.
"""

import asyncio
import os
import random
import re
import shutil
import sys
import threading
import time
from functools import wraps
from pathlib import Path

import pytest
from rich.cells import cell_len

import ilfate
import ilfate.demo
from ilfate.base.progress import progress
from ilfate.render.explore import app as application
from ilfate.render.explore.app import Explorer
from ilfate.render.explore.details import Tab, sheets_of
from ilfate.render.explore.lists import GROUPINGS, Topic, outline_of
from ilfate.render.explore.outline import PAGE
from ilfate.render.explore.session import Builds, Watch
from ilfate.render.explore.sheets import Sheet, elided, line
from ilfate.render.explore.subjects import of_pattern
from tests.conftest import ROOT

SNAPSHOTS = Path(__file__).with_name("explore")
TILL = Path(ilfate.demo.__file__).with_name("till.zip")

pytestmark = pytest.mark.usefixtures("bare_machine")


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(application, "_PAUSE_SECONDS", 0)
    monkeypatch.setattr(application, "_POLL_SECONDS", 0.05)
    monkeypatch.delenv("NO_COLOR", raising=False)


def piloted(test):
    @wraps(test)
    def run(**fixtures):
        async def main():
            async with asyncio.timeout(300):
                await test(**fixtures)

        asyncio.run(main())

    return run


class Reader:
    """Someone at the terminal, who waits for each answer."""

    def __init__(self, path, baseline=None, *, size=(80, 24), log=None, by=None):
        def reopen():
            return Builds(
                ilfate.open_build(path, strict=False), baseline and ilfate.open_build(baseline), log
            )

        self.app = Explorer(reopen(), reopen, by=by)
        self._running = self.app.run_test(size=size)

    async def __aenter__(self):
        self.pilot = await self._running.__aenter__()
        await self.wait()
        return self

    async def __aexit__(self, *error):
        await self._running.__aexit__(*error)

    async def wait(self, until=None):
        await self.pilot.pause(0)
        while not (until() if until else not self.app.is_busy):
            assert self.app.is_running
            await asyncio.sleep(0.01)
        await self.pilot.pause(0)

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.wait()

    async def enter(self, key, text):
        await self.press(key)
        self.app.query_one("Input").value = text
        await self.press("enter")

    async def go_to(self, text):
        """Move down to the line with this text."""
        await self.press("home")
        sheet = self.app.active.sheet
        self.app.action_move(next(n for n, each in enumerate(sheet.lines) if text in each.text))
        await self.wait()

    async def click(self, text, times=1):
        [(x, y), *_] = [(row.index(text), y) for y, row in enumerate(self.rows) if text in row]
        await self.pilot.click(offset=(x, y), times=times)
        await self.wait()

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def rows(self):
        return [strip.text.rstrip() for strip in self.strips]

    @property
    def screen(self):
        return "\n".join(self.rows) + "\n"

    @property
    def details(self):
        """With what is scrolled out of sight."""
        return "\n".join(
            each.text for sheet in self.app.place.pages[self.app.place.tab] for each in sheet.lines
        )

    def lit(self, pane):
        widget = self.app.query_one(f"#pane{pane}")
        rows = [widget.render_line(y).text for y in range(widget.size.height)]
        return "\n".join(row for row in rows if row.startswith("▌"))

    def assert_snapshot(self, name):
        path = SNAPSHOTS / f"{name}.txt"
        if os.environ.get("ILFATE_UPDATE_GOLDEN"):
            SNAPSHOTS.mkdir(exist_ok=True)
            path.write_text(self.screen, "utf-8")
        assert self.screen == path.read_text("utf-8")


@piloted
async def test_a_chain_is_followed_and_escape_comes_back():
    async with Reader(TILL) as reader:
        reader.assert_snapshot("sizes")
        await reader.press("slash", *"Tax.I", "enter")
        assert reader.app.place.subject.name == "Till.Tax::Include(Money, int)"
        assert re.search(r"Program::Main.*:13\n.*Receipt::Print\(\).*:52\n.*Tax::Include", reader.details)
        assert "would save" in reader.screen
        reader.assert_snapshot("why")
        await reader.press("n", "n")
        before = reader.screen
        await reader.press("enter")
        assert reader.rows[0].endswith("Till.Receipt::Print()")
        await reader.press("i")
        assert "inlined Till.Money::Plus(Money)" in reader.details
        await reader.go_to("Money::Plus")
        await reader.press("enter", "c")
        assert "inside Till.Receipt::Print()" in reader.details
        await reader.press("escape", "escape")
        assert reader.screen == before
        await reader.press("escape", "escape")
        assert "All of Till" in reader.app.place.rows.lines[0].text
        assert reader.app.place.subject.name == "Till.Tax::Include(Money, int)"


@piloted
async def test_one_statement_is_lit_in_source_il_and_machine_code(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/till/Program.cs", tmp_path)
    async with Reader(shutil.copy(TILL, tmp_path), size=(150, 24)) as reader:
        await reader.enter("slash", "Program.Main")
        await reader.press("enter")
        await reader.go_to("receipt.Print();")
        assert "13 receipt.Print();" in reader.lit(1)
        for pane in (2, 3):
            assert "Till.Receipt::Print()" in reader.lit(pane)
            assert "Receipt::Add" not in reader.lit(pane)
        reader.assert_snapshot("code")
        await reader.press("tab", "tab")
        await reader.go_to("Receipt::Add(int")
        assert "12 receipt.Add(1, new Money(10));" in reader.lit(1)
        await reader.press("enter")
        assert "if (count <= 0)" in reader.screen
        assert reader.app.active.sheet.title == "Machine code"


@piloted
async def test_a_virtual_call_offers_its_targets():
    async with Reader(TILL) as reader:
        await reader.enter("slash", "Receipt::Print()")
        await reader.press("enter", "tab")
        await reader.go_to("Discount::Apply")
        await reader.press("enter")
        # Nothing creates a StaffDiscount.
        assert sorted(reader.details.split("\n")) == [
            f"Till.{n}Discount::Apply(Money)" for n in ("Bulk", "No")
        ]


@piloted
async def test_methods_by_fate_with_the_mouse():
    async with Reader(TILL) as reader:
        await reader.click("2 Methods")
        await reader.click("trimmed:", times=2)
        assert "▼ trimmed" in reader.screen
        await reader.go_to("Money::Minus")
        assert "trimmed: not reachable" in reader.details
        reader.assert_snapshot("methods")
        await reader.click("c Code")
        assert "sub" in reader.details
        await reader.click("? keys")
        reader.assert_snapshot("keys")
        await reader.click("Esc back")
        assert reader.app.place.subject.name == "Till.Money::Minus(Money)"


@piloted
async def test_groupings_and_a_long_list():
    async with Reader(TILL, by="method") as reader:
        await reader.press("end", "end")
        assert len(reader.app.place.rows.root.children) == 3 * PAGE
        await reader.press("g")
        assert "Generic / method" in reader.screen
        await reader.enter("G", "kind, assembly")
        assert "Kind / assembly" in reader.screen
        await reader.enter("G", "colour")
        assert "cannot group by 'colour'" in reader.screen
        await reader.enter("slash", "Reciept")
        assert "did you mean" in reader.screen
        await reader.enter("slash", "[b]a::::(")
        assert "bad pattern '[b]a::::('" in reader.screen


@piloted
async def test_growth_leads_to_its_cause(corpus):
    async with Reader(corpus("fates-net10-v2"), corpus("fates-net10")) as reader:
        assert re.search(r"added +► System.Text.RegularExpressions", reader.screen)
        reader.assert_snapshot("growth")
        await reader.press("tab")
        await reader.go_to("Fates.Growth::Run")
        await reader.press("enter")
        assert "Fates.Program::Main" in reader.details
        await reader.enter("slash", "RemovedInV2")
        assert "in the baseline" in reader.screen
        assert "Fates.Program::Main" in reader.details


@piloted
async def test_warnings_from_a_log(bundled, tmp_path):
    log = tmp_path / "publish.log"
    log.write_text(
        "/src/Program.cs(34): Trim analysis warning IL2075: Plugins.Program.Invoke(Object,String,Object[]): "
        "'this' argument \x1b]0;x does not satisfy [bold]it.\r\n",
        "utf-16",
    )
    async with Reader(bundled("plugins"), log=log) as reader:
        await reader.press("3", "down", "right")
        assert "Program.cs:34" in reader.screen
        assert r"\u001b]0;x does not satisfy [bold]it" in reader.details
        reader.assert_snapshot("warnings")
        await reader.press("1", "a")
        await reader.enter("slash", "Program.Invoke")
        assert "IL2075" in reader.details
        await reader.enter("slash", "Banner.Print")
        assert "No warning" in reader.details


@piloted
async def test_readytorun_says_what_it_cannot_tell(corpus):
    async with Reader(corpus("fates-net10-r2r")) as reader:
        await reader.enter("slash", "Plain.Compiled")
        assert "compiled: has a body" in reader.details
        await reader.press("c")
        assert reader.details.lower().count("0x5eed0101") >= 2
        await reader.press("w")
        assert "ReadyToRun records no reasons" in reader.screen
        await reader.press("2", "i")
        await reader.enter("slash", "Plain::Inlined()")
        assert "Fates.Program::Main" in reader.details


@piloted
async def test_a_new_publish_is_read_and_the_place_is_kept(corpus, tmp_path):
    folder = shutil.copytree(corpus("fates-net10"), tmp_path / "app")
    async with Reader(folder) as reader:
        await reader.press("2")
        await reader.enter("slash", "RemovedInV2")
        assert "compiled: has a body" in reader.details
        shutil.rmtree(folder)
        await reader.wait(lambda: "Not read again" in reader.screen)
        shutil.copytree(corpus("fates-net10-v2"), folder)
        await reader.wait(lambda: "trimmed: not reachable" in reader.screen and not reader.app.is_busy)
        assert reader.app.place.subject.name == "Fates.Plain::RemovedInV2()"


def test_a_change_counts_once_the_files_are_still(tmp_path):
    watch = Watch([file := tmp_path / "App"])
    assert not watch.has_settled_anew()
    for size in (1, 2):
        file.write_bytes(bytes(size))
        assert not watch.has_settled_anew()
    assert [watch.has_settled_anew() for _ in range(2)] == [True, False]


@piloted
async def test_long_work_shows_progress_and_can_be_cancelled(monkeypatch):
    stopped = threading.Event()

    def endless(*_):
        try:
            with progress("Counting", 4) as advance:
                advance(1)
                while True:
                    time.sleep(0.01)
                    advance(0)
        finally:
            stopped.set()

    async with Reader(TILL) as reader:
        with monkeypatch.context() as patch:
            patch.setattr(application, "sheets_of", endless)
            await reader.pilot.press("down")
            await reader.wait(lambda: "Counting... 25%" in reader.screen)
            await reader.press("x")
            await reader.wait(stopped.is_set)
        assert "Cancelled" in reader.screen
        await reader.press("r")
        assert "System.Private.CoreLib" in reader.details


@piloted
async def test_no_run_of_keys_breaks_it():
    keys = [key.key for key in Explorer.BINDINGS if key.key not in ("q", "ctrl+c", "r")]
    chosen = random.Random(21).choices([*keys, *["down", "enter"] * 6], k=120)
    async with Reader(TILL) as reader:
        for number, key in enumerate(chosen):
            if number % 40 == 20:
                await reader.pilot.resize_terminal(*[(12, 4), (200, 50), (80, 24)][number // 40])
            reader.app.simulate_key(key)
            await asyncio.sleep(0.005)
        await reader.press("escape", "1")
        assert "q quit" in reader.rows[-1]
        # Light and dark terminals alike keep their own background.
        assert all(each.style.bgcolor.is_default for strip in reader.strips[:3] for each in strip)
        await reader.pilot.press("q")
    assert reader.app.return_code == 0


@pytest.mark.parametrize("by", GROUPINGS)
def test_every_row_of_the_application_can_be_asked_about(by, till):
    waiting, asked = [outline_of(till, Topic.SIZES, by, "Till!*").root], set()
    for node in waiting:
        waiting += node.source
        if node.subject.kind == "method" and node.subject.name.startswith("Till.") and len(asked) < 3:
            asked.add(node.subject.name)
            [sheet] = sheets_of(till, node.subject, Tab.FATE)
            assert sheet.lines[0].text.startswith("Fate")
    assert asked or "method" not in by


@pytest.fixture(scope="module")
def till():
    return Builds(ilfate.open_build(TILL))


def test_an_instantiation_shows_its_own_code(corpus):
    builds = Builds(ilfate.open_build(corpus("fates-net10")))
    rows = outline_of(builds, Topic.SIZES, "method", "Generics.Echo").root.children
    assert len(rows) > 1
    for row in rows:
        code = sheets_of(builds, row.subject, Tab.CODE)[-1]
        assert [each.text.partition("bytes: ")[2] for each in code.lines if "bytes: " in each.text] == [
            row.subject.name
        ]


def test_an_address_finds_its_method(corpus):
    folder = corpus("fates-net10")
    truth = (folder / "oracle/truth.tsv").read_text("utf-8").splitlines()
    [row] = [each for each in truth if "5eed0101" in each.lower()]
    address = re.findall(r"\b0x(?!5eed)[0-9a-f]+\b", row.lower())[-1]
    outline = outline_of(Builds(ilfate.open_build(folder)), Topic.SIZES, "method", address)
    assert [node.subject.name for node in outline.root.children] == ["Fates.Plain::Compiled()"]


def test_a_long_search_for_callers_waits_to_be_asked_for(corpus, monkeypatch):
    monkeypatch.setattr("ilfate.render.explore.details._QUICK_SEARCH", 0)
    builds = Builds(ilfate.open_build(corpus("fates-net10")))
    [sheet] = sheets_of(builds, of_pattern("Fates.Plain::Inlined()"), Tab.FATE)
    [thorough] = sheets_of(builds, sheet.lines[0].link, Tab.FATE)
    callers = [[each.link.name for each in one.lines if each.link] for one in (sheet, thorough)]
    assert ["Fates.Program::Main(string[])" in names for names in callers] == [False, True]


def test_text_fits_and_loses_nothing():
    chance = random.Random(1)
    for _ in range(300):
        text = "".join(chance.choices(["a", "Bc", " ", "::", ".", "(", "计算", "ö"], k=chance.randrange(60)))
        width, sheet = chance.randrange(8, 50), Sheet([line(text[:9], text[9:], hang=chance.randrange(30))])
        rows = [
            "".join(piece.text for piece in sheet.row(n, width)[1]) for n in range(sheet.row_count(width))
        ]
        assert max(map(cell_len, [*rows, elided(text, width)])) <= width
        assert "".join(rows).replace(" ", "") == text.replace(" ", "")
    assert elided("Shop.Overloads::Parse(int, long)", 20).endswith("nt, long)")


def test_bad_input_gets_one_line(run, tmp_path):
    assert "needs a terminal" in run("explore", TILL).refusal()
    assert "cannot group by" in run("explore", TILL, "--by", "colour").refusal()
    assert "none" in run("explore", tmp_path / "none").refusal()
    assert "none" in run("explore", TILL, "--baseline", tmp_path / "none").refusal()


@pytest.mark.posix
def test_the_command_in_a_terminal():
    import pty
    import subprocess

    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "ilfate", "explore", TILL]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, env=os.environ | {"COLUMNS": "80", "LINES": "24"}, **streams) as process:
        os.close(theirs)
        try:
            seen = b""
            while b"All of Till" not in seen:
                seen += (more := os.read(ours, 1 << 16))
                assert more, seen
            os.write(ours, b"q")
            # It has given the screen back.
            while b"\x1b[?1049l" not in seen:
                seen += (more := os.read(ours, 1 << 16))
                assert more, seen
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
