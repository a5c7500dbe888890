"""What the cache holds."""

from collections.abc import Iterator

from ilfate.base.cache import CacheStatus
from ilfate.base.text import plural
from ilfate.render.document import Block, Column, Listing, Paragraph, Table, View, size_text


def cache_view(status: CacheStatus) -> View:
    titles = "folder", "tables", "size", "limit", "freed"
    table = Table(list(map(Column, titles)), [[getattr(status, title) for title in titles]])
    return View(status, lambda _: _blocks(status), lambda: table)


def _blocks(status: CacheStatus) -> Iterator[Block]:
    if status.folder is None:
        yield Paragraph("The cache is off, since ILFATE_CACHE says so.")
        return
    freed = "" if status.freed is None else f"Freed {size_text(status.freed)}. "
    held = f"{plural(status.tables, 'table')}, {size_text(status.size)} of {size_text(status.limit)}"
    yield Listing([f"{freed}The cache holds {held}, in", status.folder])
    yield from map(Paragraph, status.warnings)
