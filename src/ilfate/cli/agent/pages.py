"""An answer's JSON, made short: no nulls, and long lists in pages."""

import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from ilfate.base.answers import Document
from ilfate.base.errors import UsageError
from ilfate.render.shapes import document_fields, json_schema

_INNER = 30
"""The items of a list within an item, such as a chain's steps, where the limit is lower."""
_ROOM = 12_000
"""The bytes after which a list ends early, where the limit is low."""
_ROOM_FOR_ITEM = 1_200
_PAGE = re.compile(r"([^@]+)@([0-9]{1,9})")
_MORE = {
    "type": "array",
    "description": "The lists that go on. For the next items, repeat the call with one of these as `page`.",
    "items": {"type": "object", "properties": {"page": {"type": "string"}, "total": {"type": "integer"}}},
}


def page_schema(answer: type[Document]) -> dict[str, Any]:
    """Return the schema of the command's JSON, in which any field may now be left out."""
    schema: dict[str, Any] = json_schema(answer)
    for record in (schema, *schema["$defs"].values()):
        del record["required"]
    schema["properties"]["more"] = _MORE
    return schema


def page_of(answer: Document, limit: int, page: str, left_out: Collection[str]) -> dict[str, object]:
    """Return the start of every list, or with a `page` such as `rows@10` the next part of that one."""
    fields = {name: value for name, value in document_fields(answer) if name not in (*left_out, "schema")}
    pager = _Pager(answer, limit)
    if page:
        found = _PAGE.fullmatch(page)
        try:
            short = pager.follow(fields, (), found[1].split("/"), int(found[2])) if found else None
        except (LookupError, ValueError):
            short = None
        if short is None:
            raise UsageError(f"this answer has no page '{page}'; give a page from `more`, or none")
    else:
        short = pager.cut(fields, ())
    return {**short, "more": pager.more} if pager.more else dict(short)


class _Pager:
    def __init__(self, answer: Document, limit: int) -> None:
        self._answer, self._limit = answer, limit
        self.more: list[dict[str, object]] = []

    def cut(self, value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, dict):
            # A build's files are many paths, and an answer about one build has its warnings itself.
            is_build = len(path) == 1 and path[0].endswith("build")
            unwanted = ("files", "warnings" * (path == ("build",))) if is_build else ()
            kept = (name for name in value if value[name] is not None and name not in unwanted)
            return {str(name): self.cut(value[name], (*path, name)) for name in kept}
        if isinstance(value, Iterator | list | tuple):
            return self._items(value, path, 0)
        # A path that is not UTF-8 holds lone surrogates, which the protocol cannot carry.
        return value.encode("utf-8", "backslashreplace").decode() if isinstance(value, str) else value

    def _items(self, items: Any, path: tuple[str, ...], start: int) -> list[object]:
        # Only the answer's own lists are iterators, whose items are converted as they are taken.
        total = len(getattr(self._answer, path[0]) if isinstance(items, Iterator) else items)
        limit = self._limit if len(path) == 1 else max(self._limit, _INNER)
        shown, room = [], max(_ROOM, _ROOM_FOR_ITEM * self._limit)
        for number, item in enumerate(islice(items, start, start + limit), start):
            shown.append(self.cut(item, (*path, str(number))))
            if (room := room - len(msgspec.json.encode(shown[-1]))) < 0:
                break
        if (end := start + len(shown)) < total:
            self.more.append({"page": f"{'/'.join(path)}@{end}", "total": total})
        return shown

    def follow(self, value: Any, path: tuple[str, ...], rest: list[str], start: int) -> Any:
        """Return one list from `start`, inside only the fields and items that lead to it."""
        if isinstance(value, dict):
            return {rest[0]: self.follow(value[rest[0]], (*path, rest[0]), rest[1:], start)}
        if isinstance(value, str) or not isinstance(value, Iterable):
            raise LookupError
        if not rest:
            return self._items(value, path, start)
        [item] = islice(value, int(rest[0]), int(rest[0]) + 1)
        return [self.follow(item, (*path, rest[0]), rest[1:], start)]
