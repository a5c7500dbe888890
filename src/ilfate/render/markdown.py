"""Blocks as GitHub-flavoured Markdown, in which names from the input stay text."""

import re
from collections.abc import Iterable, Iterator

from ilfate.base.text import printable
from ilfate.render.document import (
    Block,
    Cell,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Table,
    cell_text,
    is_numeric,
)
from ilfate.render.terminal import Screen, styled_line

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$@]")
# GitHub makes a mention, a reference or a link of these even when they are escaped, but not in code.
_LINKED = re.compile(r"((?<![a-z0-9])(?:@[\w/-]|#[0-9]|https?://|www\.)[\w@#:./-]*)", re.IGNORECASE)


def markdown_lines(blocks: Iterable[Block]) -> Iterator[str]:
    for index, block in enumerate(blocks):
        if index:
            yield ""
        match block:
            case Heading():
                yield f"### {_escaped(block.text)}"
            case Paragraph():
                yield _escaped(block.text)
            case Listing():
                lines = [styled_line(line, Screen()) for line in block.lines]
                fence = _fence("\n".join(lines), 3)
                yield from (f"{fence}text", *lines, fence)
            case Table():
                yield from _table_lines(block)


def _escaped(text: str) -> str:
    pieces = enumerate(_LINKED.split(printable(text)))
    return "".join(f"`{piece}`" if n % 2 else _MARKUP.sub(r"\\\g<0>", piece) for n, piece in pieces)


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _cell(cell: Cell, kind: Kind) -> str:
    text = cell_text(cell, kind)
    content = text.lstrip(" ")
    indent = "&nbsp;" * (len(text) - len(content))
    if kind is not Kind.NAME or not content:
        return indent + _escaped(content)
    fence = _fence(content, 1)
    padding = " " * (len(fence) > 1)
    # A table splits at a pipe even inside code, and a backslash before the pipe would undo its escape.
    code = printable(content).replace("\\|", "\\u005c|").replace("|", "\\|")
    return f"{indent}{fence}{padding}{code}{padding}{fence}"


def _table_lines(table: Table) -> Iterator[str]:
    shown = [(index, column) for index, column in enumerate(table.columns) if column.kind is not Kind.BAR]
    yield _row(_escaped(column.title) for _, column in shown)
    yield _row("---:" if is_numeric(column.kind) else "---" for _, column in shown)
    for row in table.rows:
        yield _row(_cell(row[index], column.kind) for index, column in shown)


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
