"""The two widgets. They draw only the rows that are on screen, and keep no state of the reader's."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from ilfate.base.text import printable
from ilfate.managed.source_lines import SourcePosition
from ilfate.render.document import Styled
from ilfate.render.explore.sheets import Sheet, dim, elided

# The terminal's own colours suit its background, but for yellow on white and blue on black.
_LEGIBLE = {"yellow": "color(136)", "blue": "color(33)"}
_LIT = "color(16) on color(229)"
_GUTTER = 2
_WHEEL = 3


@cache
def _style(text: str) -> Style:
    return Style.parse(" ".join(_LEGIBLE.get(word, word) for word in text.split()) or "none")


def _strip(pieces: Iterable[Styled], width: int, base: Style, fill: str = "") -> Strip:
    segments = [Segment(text, base + _style(style)) for text, style in pieces]
    return Strip(segments).adjust_cell_length(width, base + _style(fill))


class Item(NamedTuple):
    text: str
    style: str = ""
    action: str | None = None


class Bar(Widget):
    """One line, of which each part may be clicked."""

    ALLOW_SELECT = False
    items: Sequence[Item] = ()

    def show(self, items: Sequence[Item]) -> None:
        if items != self.items:
            self.items = items
            self.refresh()

    def render_line(self, y: int) -> Strip:
        pieces = (Styled(printable(item.text), item.style) for item in self.items)
        return _strip(pieces, self.size.width, self.rich_style)

    async def on_click(self, event: events.Click) -> None:
        end = 0
        for item in self.items:
            if event.x < (end := end + cell_len(printable(item.text))):
                if item.action:
                    await self.app.run_action(item.action)
                return


class Pane(Widget):
    """A sheet, under its title if it has one."""

    ALLOW_SELECT = False

    class Clicked(Message):
        def __init__(self, pane: "Pane", index: int | None, *, activates: bool) -> None:
            super().__init__()
            self.pane, self.index, self.activates = pane, index, activates

    def __init__(self, name: str) -> None:
        super().__init__(id=name)
        self.sheet, self.is_active = Sheet(()), False
        self.lit: SourcePosition | None = None
        self._drawn: object = None
        self._was_plain = False

    def show(self, sheet: Sheet, *, is_active: bool, lit: SourcePosition | None = None) -> None:
        self.sheet, self.is_active, self.lit = sheet, is_active, lit
        state = sheet, id(sheet.lines), len(sheet.lines), sheet.cursor, sheet.left, is_active, lit
        if state != self._drawn:
            self._drawn = state
            self._reveal()

    @property
    def page(self) -> int:
        return max(self.size.height - bool(self.sheet.title), 1)

    @property
    def room(self) -> int:
        return self.size.width - _GUTTER - 1

    def _reveal(self) -> None:
        sheet = self.sheet
        if self.size.height:
            rows = sheet.rows_of(sheet.cursor, self.room)
            # What follows the cursor matters too: a row's children, or the rest of a statement.
            below = self.page * 3 // 4 - 1 if self.lit and not self.is_active else self.page // 4
            self._scroll_rows(min(max(sheet.top, rows.stop + max(below, 0) - self.page), rows.start))

    def _scroll_rows(self, top: int) -> None:
        self.sheet.top = max(min(top, self.sheet.row_count(self.room) - self.page), 0)
        self.refresh()

    def line_after(self, pages: int) -> int:
        """Return the line that is some screens from the cursor."""
        sheet = self.sheet
        row = sheet.rows_of(sheet.cursor, self.room).start + pages * self.page
        return sheet.row(max(min(row, sheet.row_count(self.room) - 1), 0), self.room)[0] if sheet.lines else 0

    def render_line(self, y: int) -> Strip:
        sheet, width, base = self.sheet, self.size.width, self.rich_style
        if sheet.title and y == 0:
            title = Styled(elided(f"  {sheet.title}", width), "bold" if self.is_active else "dim")
            return _strip([title], width, base)
        y, count = y - bool(sheet.title), sheet.row_count(self.room)
        if sheet.top + y >= count:
            return _strip([], width, base)
        index, pieces = sheet.row(sheet.top + y, self.room)
        shown, is_cursor = sheet.lines[index], index == sheet.cursor
        is_lit = self.lit is not None and shown.statement == self.lit
        is_first = sheet.rows_of(index, self.room).start == sheet.top + y
        gutter = [
            Styled("▌" if is_lit or (is_cursor and sheet.overflow == "elide") else " ", "yellow"),
            Styled("→" if shown.link and is_first else " ", "cyan"),
        ]
        fill = "reverse" if is_cursor and self.is_active else _LIT if is_lit else ""
        pieces = [Styled(text, fill) for text, _ in pieces] if fill else pieces
        body = _strip([*gutter, *pieces], width - 1, base, fill)
        return Strip.join([body, _strip([self._thumb(y, count)], 1, base)])

    def _thumb(self, y: int, count: int) -> Styled:
        if count <= self.page:
            return dim(" ")
        length = max(self.page * self.page // count, 1)
        start = round((self.page - length) * self.sheet.top / (count - self.page))
        return dim("┃" if start <= y < start + length else "│")

    def on_resize(self) -> None:
        self._reveal()

    def on_mouse_scroll_down(self) -> None:
        self._scroll_rows(self.sheet.top + _WHEEL)

    def on_mouse_scroll_up(self) -> None:
        self._scroll_rows(self.sheet.top - _WHEEL)

    def on_click(self, event: events.Click) -> None:
        sheet, y = self.sheet, event.y - bool(self.sheet.title)
        count = sheet.row_count(self.room)
        if event.x == self.size.width - 1 and y >= 0:
            self._scroll_rows((count - self.page) * y // max(self.page - 1, 1))
        elif event.chain > 1:
            # The first click selected the line, and may have scrolled it away from the pointer.
            if event.chain == 2 and self._was_plain:
                self.post_message(self.Clicked(self, None, activates=True))
        else:
            index = sheet.row(sheet.top + y, self.room)[0] if y >= 0 and sheet.top + y < count else None
            on_handle = self.render_line(event.y).crop(event.x, event.x + 1).text in ("►", "▼", "→")
            self._was_plain = index is not None and not on_handle
            self.post_message(self.Clicked(self, index, activates=on_handle))
