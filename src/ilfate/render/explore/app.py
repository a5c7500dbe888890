"""The application: a list above, what is known of its selection below, and a trail of what was followed."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import ClassVar, Literal, TypeVar

from msgspec.structs import replace
from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Horizontal
from textual.widgets import Input

from ilfate.base.errors import ChangedError, IlfateError, InputError, NoMatchError, UsageError
from ilfate.queries.size.levels import parse_levels
from ilfate.render.explore import keys
from ilfate.render.explore.details import Tab, sheets_of
from ilfate.render.explore.lists import GROUPINGS, Topic, outline_of
from ilfate.render.explore.outline import Node, Outline
from ilfate.render.explore.session import Asker, Builds, Watch
from ilfate.render.explore.sheets import Sheet, elided, line, message
from ilfate.render.explore.subjects import Subject, of_pattern
from ilfate.render.explore.widgets import Bar, Item, Pane

_T = TypeVar("_T")

_MOST_PANES = 4
_PAUSE_SECONDS = 0.12
"""A key that is held down, or a name that is being typed, should not start a question each time."""
_QUIET_SECONDS = 0.3
_POLL_SECONDS = 1.0
_SIDEWAYS = 12
_COLUMN = 45
_WIDE = 120
_HELP = Subject("Keys")


@dataclass
class Place:
    """All that Esc comes back to. One that was followed to has no list."""

    tab: Tab
    subject: Subject | None = None
    rows: Sheet | None = None
    asked: object = None
    """The build, grouping and search that its rows are for."""
    pages: dict[Tab, list[Sheet]] = field(default_factory=dict)
    outdated: dict[Tab, list[Sheet]] = field(default_factory=dict)
    """The pages from before a reload, for their cursors."""
    focus: int = 0
    """0 is the list, and the panes below count from 1."""


class Explorer(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    BINDINGS: ClassVar[list[BindingType]] = keys.BINDINGS
    CSS = """
    Screen, Input, Input:focus { background: ansi_default; color: ansi_default; }
    Screen { overflow: hidden hidden; }
    Bar, #prompt { height: 1; }
    #prompt { display: none; }
    #label { width: 10; }
    Input, Input:focus { width: 1fr; height: 1; border: none; padding: 0; background-tint: transparent; }
    Input > .input--cursor { background: ansi_default; color: ansi_default; text-style: reverse; }
    #list { height: 9fr; }
    #details { height: 11fr; }
    #details Pane { width: 1fr; height: 100%; }
    """

    def __init__(self, builds: Builds, reopen: Callable[[], Builds], *, by: str | None = None) -> None:
        super().__init__(ansi_color=True)
        self.builds, self._reopen, self._asker = builds, reopen, Asker()
        self._watch = Watch(builds.paths)
        self.by, self.search = by or GROUPINGS[0], ""
        self.topic = Topic.GROWTH if builds.baseline else Topic.SIZES
        # Plain ReadyToRun removes nothing, so nothing needs a reason.
        has_reasons = builds.build.manifest.deployment is None or builds.build.manifest.is_trimmed
        tabs = {Topic.METHODS: Tab.FATE, Topic.WARNINGS: Tab.WARNINGS}
        usual = Tab.WHY if has_reasons else Tab.FATE
        self._places = {topic: Place(tabs.get(topic, usual), rows=Sheet(())) for topic in Topic}
        self.trail: list[Place] = []
        self._prompting: Literal["search", "by"] | None = None
        self._tasks: dict[str, tuple[object, float]] = {}
        self._notice = ""
        self._list, self._panes = Pane("list"), [Pane(f"pane{n}") for n in range(1, _MOST_PANES + 1)]
        self._bars = {name: Bar(id=name) for name in ("topics", "tabs", "status", "keys", "label")}
        self._input = Input(select_on_focus=True)
        self._input.cursor_blink = False
        self._prompt = Horizontal(self._bars["label"], self._input, id="prompt")

    def compose(self) -> ComposeResult:
        yield from (self._bars["topics"], self._list, self._bars["tabs"])
        yield Horizontal(*self._panes, id="details")
        yield from (self._bars["status"], self._prompt, self._bars["keys"])

    def on_mount(self) -> None:
        self.set_interval(0.1, self._draw_status)
        self.set_interval(_POLL_SECONDS, self._poll)
        self._update()

    def on_unmount(self) -> None:
        self._asker.close()

    def on_resize(self) -> None:
        self.call_after_refresh(self._draw)

    @property
    def place(self) -> Place:
        return self.trail[-1] if self.trail else self._places[self.topic]

    @property
    def is_busy(self) -> bool:
        return bool(self._tasks)

    @property
    def sheets(self) -> list[Sheet]:
        return self.place.pages.get(self.place.tab) or [Sheet(())]

    @property
    def active(self) -> Pane:
        return [self._list, *self._panes][min(self.place.focus, len(self.sheets))]

    # Asking

    def _start(self, name: str, purpose: object, work: Callable[[], Awaitable[None]]) -> None:
        """Run one task of each name. Another for the same purpose is not begun."""
        if name in self._tasks and self._tasks[name][0] == purpose:
            return
        self._tasks[name] = mine = purpose, time.monotonic()

        async def run() -> None:
            await work()
            if self._tasks.get(name) is mine:
                del self._tasks[name]
            self._update()

        self.run_worker(run, group=name, exclusive=True)  # type: ignore[arg-type]

    def _stop(self, *names: str) -> None:
        for name in names:
            if self._tasks.pop(name, None):
                self.workers.cancel_group(self, name)

    async def _ask(self, question: Callable[[], _T]) -> _T | Sheet:
        """Return the answer, or else what to show in its place."""
        try:
            return await self._asker.ask(question)
        except ChangedError:
            self._watch.is_stale = True
            return message("The build is changing. It will be read again once its files are still.")
        except NoMatchError as error:
            near = [line(f"  {each}", link=of_pattern(each)) for each in error.suggestions]
            return Sheet([line(f"{error}{'; did you mean:' * bool(near)}"), *near])
        except InputError as error:
            # The build's own path would fill the pane.
            is_build = error.file == self.builds.build.location
            return message(
                f"{error.cause[:1].upper()}{error.cause[1:]}; {error.remedy}." if is_build else str(error), ""
            )
        except (IlfateError, OSError, MemoryError) as error:
            return message(str(error) or "Out of memory.", "")

    def _update(self) -> None:
        """Ask for whatever the screen lacks, the list first, and draw what there is."""
        place, wanted = self.place, self._wanted()
        if isinstance(place.rows, Outline):
            if (node := place.rows.selected).is_rest and node.parent:
                self._fetch(place.rows, node.parent)
            elif node.subject != place.subject:
                place.subject, place.pages, place.outdated = node.subject, {}, {}
        elif place.rows is not None:
            place.subject, place.pages = None, {}
        if place.rows is not None and place.asked != wanted:
            self._start("list", (self.topic, wanted), partial(self._load_list, place, self.topic, wanted))
        elif "list" in self._tasks:
            self._stop("list")
        if self._tasks.keys() - {"details"} or place.subject is None or place.tab in place.pages:
            self._stop("details")
        else:
            purpose = id(place), place.subject, place.tab, self.builds
            self._start("details", purpose, partial(self._load_page, place, place.subject, place.tab))
        self._draw()

    def _wanted(self) -> tuple[Builds, str, str]:
        return self.builds, self.by if self.topic in (Topic.SIZES, Topic.GROWTH) else "", self.search.strip()

    async def _load_list(self, place: Place, topic: Topic, wanted: tuple[Builds, str, str]) -> None:
        builds, by, search = wanted
        old, is_same = place.rows, isinstance(place.asked, tuple) and place.asked[1:] == wanted[1:]
        before = (old.open_keys(), old.selected.key, old.top) if isinstance(old, Outline) else None
        subject = place.subject

        def load() -> Sheet:
            outline = outline_of(builds, topic, by, search)
            if before and is_same:
                outline.restore(*before[:2])
                outline.top = before[2]
                if topic is Topic.METHODS and subject and subject.method:
                    outline.find_again(subject)
            elif search:
                outline.open_matches(search)
            elif before:
                # A search that is cleared leaves the cursor on what it found.
                outline.restore({before[1][:n]: 1 for n in range(len(before[1]))}, before[1])
            return outline

        await asyncio.sleep(_PAUSE_SECONDS * bool(self._prompting))
        place.rows, place.asked = await self._ask(load), wanted

    async def _load_page(self, place: Place, subject: Subject, tab: Tab) -> None:
        if subject is _HELP:
            place.pages[tab] = [keys.help_sheet()]
            return
        is_passing = place.rows is not None and not place.pages and subject.kind != "size"
        await asyncio.sleep(_PAUSE_SECONDS * is_passing)
        found = await self._ask(partial(sheets_of, self.builds, subject, tab))
        place.pages[tab] = sheets = found if isinstance(found, list) else [found]
        for sheet, old in zip(sheets, place.outdated.pop(tab, ()), strict=False):
            sheet.move_to(old.cursor)
            sheet.top, sheet.left = old.top, old.left

    def _fetch(self, outline: Outline, node: Node) -> None:
        async def fetch() -> None:
            if isinstance(page := await self._ask(node.next_page), Sheet):
                self._notice = page.current.text
                outline.move_to(outline.cursor - outline.selected.is_rest)
            else:
                node.open(page)
                outline.refresh()

        self._start("rows", node, fetch)

    async def _poll(self) -> None:
        if "reload" not in self._tasks and await asyncio.to_thread(self._watch.has_settled_anew):
            self.action_reload()

    def action_reload(self) -> None:
        async def reload() -> None:
            if isinstance(builds := await self._ask(self._reopen), Sheet):
                self._notice = f"Not read again: {builds.current.text}"
                return
            self._watch.add(builds.paths)
            self.builds, self._notice = builds, f"Read again at {time.strftime('%H:%M:%S')}."
            for place in (*self._places.values(), *self.trail):
                place.outdated, place.pages = place.outdated | place.pages, {}

        self._stop("details", "list", "rows")
        self._start("reload", None, reload)

    def action_cancel(self) -> None:
        place, cancelled = self.place, message("Cancelled. Press r to ask again.")
        if "list" in self._tasks:
            place.rows, place.asked = cancelled, self._wanted()
        elif self._tasks and place.tab not in place.pages:
            place.pages[place.tab] = [cancelled]
        if isinstance(place.rows, Outline):
            place.rows.move_to(place.rows.cursor - place.rows.selected.is_rest)
        self._stop(*self._tasks)
        self._update()

    def action_interrupt(self) -> None:
        if self.is_busy:
            self.action_cancel()
        else:
            self.exit()

    # Drawing

    def _draw(self) -> None:
        place, sheets, active = self.place, self.sheets, self.active
        self._list.display = place.rows is not None
        if place.rows is not None:
            self._list.show(place.rows, is_active=active is self._list)
        lead = sheets[max(min(place.focus, len(sheets)) - 1, 0)]
        lit = lead.current.statement
        for number, pane in enumerate(self._panes):
            pane.display = number < len(sheets)
            if pane.display:
                if lit and sheets[number] is not lead:
                    sheets[number].go_to_statement(lit)
                pane.styles.width = f"{self._weight(sheets[number], lead)}fr"
                pane.show(sheets[number], is_active=pane is active, lit=lit)
        self._prompt.display, self._bars["status"].display = bool(self._prompting), not self._prompting
        self._bars["topics"].show(list(self._topics()))
        self._bars["tabs"].show(list(self._tabs()))
        self._bars["keys"].show(list(self._hints()))
        self._draw_status()

    def _weight(self, sheet: Sheet, lead: Sheet) -> int:
        """In a narrow terminal the pane that is being read takes room from the others, if it can use it."""
        return min(sheet.widest + 6, _COLUMN * (2 if sheet is lead and self.size.width < _WIDE else 1))

    def _topics(self) -> Iterator[Item]:
        topics = [topic for topic in Topic if topic is not Topic.GROWTH or self.builds.baseline]
        items = [
            Item(f" {n} {topic.value} ", "bold reverse" * (topic is self.topic), f"topic('{topic.value}')")
            for n, topic in enumerate(topics, 1)
        ]
        room = self.size.width - sum(len(item.text) for item in items) - 2
        names = [place.subject.name for place in self.trail if place.subject]
        text = " > ".join([*(_short(name) for name in names[:-1]), *names[-1:]]) or self.builds.title
        if len(names) > 1 and len(text) > room:
            text = f"{len(names) - 1} more > {names[-1]}"
        yield from (*items, Item(f" {elided(text, room).rjust(room)}", "bold"))

    def _tabs(self) -> Iterator[Item]:
        place, used = self.place, 1
        yield Item("─", "dim")
        for tab in Tab if place.subject is not _HELP else ():
            text = f" {tab.value} {tab.name.capitalize()} "
            used += len(text)
            yield Item(text, "bold reverse" * (tab is place.tab), f"tab('{tab.value}')")
        text = " in the baseline " if place.subject and place.subject.in_baseline else ""
        yield from (
            Item("─" * (self.size.width - used - len(text) - 1), "dim"),
            Item(text, "yellow"),
            Item("─", "dim"),
        )

    def _hints(self) -> Iterator[Item]:
        if self._prompting:
            return keys.hints(("Enter", "done", "submit"), ("Esc", "leave the field", "leave"))
        in_list = self.active is self._list
        can_group = not self.trail and self.topic in (Topic.SIZES, Topic.GROWTH)
        return keys.hints(
            ("Enter", "open" if in_list else "follow →", "activate"),
            None if in_list else ("n", "next →", "next_link(1)"),
            ("Esc", "back", "leave") if self.trail or not in_list else None,
            ("Esc", "clear", "leave") if in_list and self.search else None,
            ("Tab", "pane", "next_pane(1)"),
            ("/", "search", "prompt('search')"),
            ("g", "group", "regroup") if in_list and can_group else None,
            ("?", "keys", "keys"),
            ("q", "quit", "quit"),
        )

    def _draw_status(self) -> None:
        started = min((start for _, start in self._tasks.values()), default=None)
        width, sheet = self.size.width - 2, self.active.sheet
        if started is not None and (seconds := time.monotonic() - started) > _QUIET_SECONDS:
            title, done, total = self._asker.progress or ("Working", 0, None)
            amount = f"{min(done / total, 1):.0%}" if total else f"{seconds:.0f} s"
            items = [Item(f" {title}... {amount} ", "yellow"), *keys.hints(("x", "cancel", "cancel"))]
        elif self._notice:
            items = [Item(f" {elided(self._notice, width)}", "yellow")]
        else:
            # A pane may have cut off the very part that matters.
            subject = self.place.subject
            text = sheet.current.text if sheet.overflow == "scroll" else subject.name if subject else ""
            items = [Item(f" {elided(text, width)}", "dim")]
        self._bars["status"].show(items)
        label = "by" if self._prompting == "by" else "search…" if "list" in self._tasks else "search"
        self._bars["label"].show([Item(f" {label}", "bold cyan")])

    # Keys and the mouse

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        """While a field is open, the keys are its own."""
        return not self._prompting or action in ("leave", "submit", "interrupt", "next_pane")

    def _moved(self) -> None:
        self._notice = ""
        self._update()

    def action_move(self, step: int) -> None:
        self.active.sheet.move_to(self.active.sheet.cursor + step)
        self._moved()

    def action_page(self, step: int) -> None:
        self.active.sheet.move_to(self.active.line_after(step))
        self._moved()

    def action_edge(self, is_end: bool) -> None:
        self.active.sheet.move_to(len(self.active.sheet.lines) * is_end)
        self._moved()

    def action_next_link(self, step: int) -> None:
        self.place.focus = self.place.focus or 1
        sheet = self.active.sheet
        order = ((sheet.cursor + step * n) % len(sheet.lines) for n in range(1, len(sheet.lines) + 1))
        sheet.move_to(next((index for index in order if sheet.lines[index].link), sheet.cursor))
        self._moved()

    def action_sideways(self, step: int) -> None:
        sheet = self.active.sheet
        if not isinstance(sheet, Outline):
            sheet.left = max(min(sheet.left + step * _SIDEWAYS, sheet.widest - self.active.room), 0)
        elif (node := sheet.selected).source and node.is_open == (step < 0):
            self._toggle(sheet, node)
        elif step > 0:
            sheet.move_to(sheet.cursor + node.is_open)
        elif node.parent:
            sheet.move_to(sheet.nodes.index(node.parent))
        self._moved()

    def _toggle(self, outline: Outline, node: Node) -> None:
        if node.children:
            node.is_open = not node.is_open
            outline.refresh()
        else:
            self._fetch(outline, node)

    def action_activate(self) -> None:
        place, sheet = self.place, self.active.sheet
        if isinstance(sheet, Outline):
            if (node := sheet.selected).source:
                self._toggle(sheet, node)
            elif node.subject.pattern:
                is_code = node.subject.kind == "method" and node.subject.warnings is None
                self._follow(node.subject, Tab.CODE if is_code else place.tab)
        elif link := sheet.current.link:
            in_baseline = bool(place.subject and place.subject.in_baseline)
            self._follow(
                replace(link, in_baseline=in_baseline), Tab.CODE if place.tab is Tab.WARNINGS else place.tab
            )
        self._moved()

    def action_open(self) -> None:
        if not self.trail and (subject := self.place.subject):
            self._follow(subject, self.place.tab)
            self._moved()

    def action_keys(self) -> None:
        if self.place.subject is not _HELP:
            self._follow(_HELP, self.place.tab)
            self._moved()

    def _follow(self, subject: Subject, tab: Tab) -> None:
        # A call leads from IL to IL, and from machine code to machine code.
        self.trail.append(Place(tab, subject, focus=max(self.place.focus, 1)))

    def action_leave(self) -> None:
        if self._prompting:
            self._close_prompt()
        elif self.trail:
            self.trail.pop()
        elif self.place.focus:
            self.place.focus = 0
        else:
            self.search = ""
        self._moved()

    def action_next_pane(self, step: int) -> None:
        place, first = self.place, int(self.place.rows is None)
        if self._prompting:
            self._close_prompt()
        else:
            count = len(self.sheets) + 1 - first
            place.focus = (min(place.focus, len(self.sheets)) - first + step) % count + first
        self._moved()

    def action_topic(self, name: str) -> None:
        if Topic(name) is Topic.GROWTH and not self.builds.baseline:
            self._notice = "To see growth, start with --baseline OLD."
            return
        self.topic, self.trail = Topic(name), []
        self._moved()

    def action_tab(self, key: str) -> None:
        self.place.tab = Tab(key)
        self._moved()

    def action_regroup(self) -> None:
        if not self.trail and self.topic in (Topic.SIZES, Topic.GROWTH):
            self.by = GROUPINGS[
                (GROUPINGS.index(self.by) + 1) % len(GROUPINGS) if self.by in GROUPINGS else 0
            ]
            self._moved()

    def action_copy(self) -> None:
        if subject := self.active.sheet.current.link or self.place.subject:
            self.copy_to_clipboard(text := subject.pattern or subject.name)
            self._notice = f"Sent to the terminal's clipboard: {text}"

    def action_prompt(self, what: Literal["search", "by"]) -> None:
        self._prompting, self.trail = what, []
        if what == "by" and self.topic is not Topic.GROWTH:
            self.topic = Topic.SIZES
        self.place.focus = 0
        with self.prevent(Input.Changed):
            self._input.value = self.search if what == "search" else self.by
        self._moved()
        self._input.select_all()
        self.screen.set_focus(self._input)

    def _close_prompt(self) -> None:
        self._prompting = None
        self.screen.set_focus(None)

    def action_submit(self) -> None:
        what, text = self._prompting, self._input.value
        self._close_prompt()
        self._notice = ""
        if what == "search":
            self.search = text
        elif what == "by":
            try:
                self.by = ",".join(parse_levels(text))
            except UsageError as error:
                self._notice = str(error)
        self._update()

    def on_input_submitted(self) -> None:
        self.action_submit()

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._prompting == "search":
            self.search = event.value
            self._moved()

    def on_pane_clicked(self, event: Pane.Clicked) -> None:
        self._close_prompt()
        self.place.focus = [self._list, *self._panes].index(event.pane)
        if event.index is not None:
            event.pane.sheet.move_to(event.index)
        self._moved()
        if event.activates:
            self.action_activate()


def _short(name: str) -> str:
    return name.partition("(")[0].rpartition("::")[2]
