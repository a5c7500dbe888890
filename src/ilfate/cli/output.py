"""The output options that commands share, and writing an answer as they ask."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, TextIO

from ilfate.base.text import inert
from ilfate.cli.console import clear_of_progress, screen_of

if TYPE_CHECKING:
    from ilfate.render.document import View
    from ilfate.render.terminal import Screen

FORMATS = ("text", "json", "csv", "markdown")
_FORMAT_OF_SUFFIX = {".json": "json", ".csv": "csv", ".md": "markdown", ".sarif": "sarif"}


def add_output_options(parser: argparse.ArgumentParser, *more_formats: str, rows: bool = True) -> None:
    """Add `--format`, `--json` and `-o`; with `rows`, `-n` too."""
    group = parser.add_argument_group("output")
    group.add_argument(
        "--format", choices=FORMATS + more_formats, help="default: text, or what -o's extension implies"
    )
    group.add_argument("--json", dest="format", action="store_const", const="json", help="--format json")
    group.add_argument("-o", "--output", metavar="FILE", help="write all rows to FILE; - is stdout")
    if rows:
        group.add_argument("-n", "--top", type=_count, metavar="N", help="show N rows; 0 shows all")


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a number of rows")
    return int(text)


def chosen_format(args: argparse.Namespace) -> str:
    """Return the format that was asked for, or that the output file's extension implies."""
    name = (args.output or "").lower()
    implied = (form for suffix, form in _FORMAT_OF_SUFFIX.items() if name.endswith(suffix))
    return str(args.format or next(implied, "text"))


def emit(
    view: "View",
    args: argparse.Namespace,
    *,
    rows: int | None = None,
    stream: TextIO | None = None,
) -> None:
    """Write an answer as the options ask. `rows` is how many to show as text where `-n` does not say."""
    from ilfate.render.terminal import Screen

    form, top = chosen_format(args), getattr(args, "top", None)
    limit = (top or None) if top is not None else rows if form == "text" and not args.output else None
    screen = Screen() if args.output else screen_of(stream or sys.stdout)
    write(_chunks(view, form, limit, screen), args.output, stream)


def _chunks(view: "View", form: str, limit: int | None, screen: "Screen") -> Iterator[str]:
    if form in ("json", "csv"):
        from ilfate.render.data import csv_chunks, json_chunks
        from ilfate.render.shapes import document_fields

        if form == "csv":
            return csv_chunks(view.table())
        return json_chunks({**dict(document_fields(view.answer)), **view.streams}.items())
    from ilfate.render.markdown import markdown_lines
    from ilfate.render.terminal import text_lines

    blocks = view.blocks(limit)
    return joined(markdown_lines(blocks) if form == "markdown" else text_lines(blocks, screen))


def joined(lines: Iterable[str]) -> Iterator[str]:
    """Yield lines in batches, each line with its end."""
    remaining = iter(lines)
    batch: Sequence[str]
    while batch := list(islice(remaining, 1000)):
        yield "\n".join(batch) + "\n"


def write(chunks: Iterable[str], path: str | None, stream: TextIO | None = None) -> None:
    """Write text to a file, whole or not at all; without a path, to `stream` or else stdout.

    No chunk may end within a name, since each is made `inert` by itself.
    """
    from ilfate.base.output import atomic_output, writing
    from ilfate.base.progress import progress

    chunks = map(inert, chunks)
    if path:
        with progress(f"Writing {path}"), atomic_output(path) as file:
            file.writelines(chunk.encode("utf-8", "backslashreplace") for chunk in chunks)
        return
    stream = stream or sys.stdout
    with writing("the output"):
        for chunk in chunks:
            with clear_of_progress():
                stream.write(chunk)
                stream.flush()
