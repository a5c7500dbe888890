"""Compilations: a line for each, and the summary."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby

from ilfate.base.text import plural, printable
from ilfate.formats.signatures import type_text
from ilfate.jit.compilations import Compilation
from ilfate.jit.summary import JitSummary, Share
from ilfate.queries.jit import JitReport, ListedCompilation
from ilfate.render.document import (
    Block,
    Cell,
    Column,
    Heading,
    Kind,
    Paragraph,
    Styled,
    Table,
    View,
    cell_text,
    is_numeric,
    rows_left_out,
)
from ilfate.render.jit_groups import caller_blocks, caller_table, generic_blocks, generic_table
from ilfate.render.shapes import plain
from ilfate.render.terminal import Screen, styled_line, text_lines

_ASSEMBLIES = _GENERICS = 10
_XML_ESCAPES = str.maketrans({"<": "&lt;", ">": "&gt;", "&": "&amp;", '"': "&quot;"})
_UNKNOWN = "[unknown]"
_COLUMNS = (
    Column("at ms", Kind.MILLISECONDS),
    Column("tier"),
    Column("JIT ms", Kind.MILLISECONDS),
    Column("IL", Kind.BYTES),
    Column("code", Kind.BYTES),
    Column("thread"),
    Column("method", Kind.NAME),
)
_CSV_TITLES = """assembly token type name signature type_arguments tier first start_ms duration_ms process
    thread il_size native_size background replaces_code caused_by_tracing"""
_VERDICTS = {True: Styled("passed", "green"), False: Styled("FAILED", "bold red")}
_LIVE_WIDTHS = (8, 18, 6, 5, 6, 6, 0)


def _marks(compilation: Compilation) -> str:
    marks = {
        (compilation.traced.role or "").replace("_", " "): compilation.traced.role,
        "tracing": compilation.caused_by_tracing,
        "again": not compilation.first,
        "was precompiled": compilation.first and compilation.replaces_code,
    }
    return "".join(f"  [{mark}]" for mark, present in marks.items() if present)


def _cells(compilation: Compilation) -> list[Cell]:
    name = compilation.traced.label + _marks(compilation)
    return [
        compilation.start_ms,
        compilation.tier,
        compilation.duration_ms,
        compilation.il_size,
        compilation.native_size,
        str(compilation.thread),
        Styled(name, "dim" if compilation.caused_by_tracing else ""),
    ]


class LiveLines:
    """The lines of a run that is still going on. Their columns do not depend on the rows to come."""

    def __init__(self, screen: Screen, limit: int | None, *, as_mda: bool) -> None:
        self._screen, self._limit, self._as_mda = screen, limit, as_mda
        self._count = 0

    def of(self, compilation: Compilation) -> Iterator[str]:
        if self._count != self._limit:
            if not (self._count or self._as_mda):
                yield self._row([Styled(column.title, "bold") for column in _COLUMNS])
            yield mda_line(compilation) if self._as_mda else self._row(_cells(compilation))
            self._count += 1

    def end(self) -> list[str]:
        return [""] if self._count and not self._as_mda else []

    def summary(self, report: JitReport) -> Iterable[str]:
        return () if self._as_mda else text_lines(_blocks(report, self._limit), self._screen)

    def _row(self, cells: Sequence[Cell]) -> str:
        pieces: list[str | Styled] = []
        for cell, column, width in zip(cells, _COLUMNS, _LIVE_WIDTHS, strict=True):
            text = cell_text(cell, column.kind)
            text = text.rjust(width) if is_numeric(column.kind) else text.ljust(width)
            pieces += [Styled(text, cell.style if isinstance(cell, Styled) else ""), "  "]
        return styled_line(pieces[:-1], self._screen)


def mda_line(compilation: Compilation) -> str:
    """Return the assistant's own line. It was an XML attribute, and is escaped as one."""
    method = compilation.traced
    name = f"{f'{method.assembly}!' if method.assembly else ''}{method.type}::{method.name}"
    return printable(f'method name="{name.translate(_XML_ESCAPES)}"')


def jit_view(report: JitReport, by: Collection[str] = ()) -> View:
    """With `by`, those groups are the answer, and the other breakdowns are left out."""
    return View(report, lambda rows: _blocks(report, rows, by), lambda: _csv(report, by))


def _blocks(report: JitReport, rows: int | None, by: Collection[str] = ()) -> Iterator[Block]:
    if shown := report.compilations[:rows]:
        yield Table(_COLUMNS, (row for compilation in shown for row in _rows(compilation)))
    yield from rows_left_out(len(report.compilations), rows, "--match chooses")
    yield from _summary(report, rows, by)


def _rows(compilation: ListedCompilation) -> Iterator[list[Cell]]:
    yield _cells(compilation)
    blank: list[Cell] = [None] * (len(_COLUMNS) - 1)
    if cause := compilation.jit_cause:
        yield [*blank, Styled(f"  {cause.code or 'unknown'}: {cause.meaning}", "yellow")]
    for frame, run in groupby(compilation.callers or ()):
        count = len(list(run))
        text = frame.label if frame else f"[{plural(count, 'frame')} without a name]"
        yield [*blank, Styled(f"  from {text}{f' ({count} times)' if frame and count > 1 else ''}", "dim")]


def _summary(report: JitReport, limit: int | None, by: Collection[str]) -> Iterator[Block]:
    summary = report.summary
    if summary.compilations:
        yield from _totals(report)
        if report.by_caller is not None:
            yield from caller_blocks(report.by_caller, summary.time_ms, limit)
        if not by:
            yield from _breakdown(summary)
        if report.causes:
            counts = report.causes.items()
            columns = [Column("methods", Kind.COUNT), Column("precompiled"), Column("why", Kind.PROSE)]
            yield Table(columns, [(count, cause.code or "unknown", cause.meaning) for cause, count in counts])
        if report.by_generic and "generic" in by:
            yield from generic_blocks(report.by_generic, limit)
        elif report.by_generic and report.by_generic.compilations and not by:
            yield from generic_blocks(report.by_generic, _GENERICS, "--by generic -n 0 shows all")
    elif report.baseline:
        yield Paragraph(f"Nothing was compiled that {report.baseline} did not compile.")
    elif report.truncated:
        yield Paragraph("No compilation to report in the part of the trace that is there.")
    else:
        yield Paragraph("No compilation to report.")
    if report.budgets:
        rows = [(_VERDICTS[item.passed], item.budget, item.detail) for item in report.budgets]
        yield Heading("Budgets")
        yield Table([Column("result"), Column("budget"), Column("measured", Kind.PROSE)], rows, header=False)


def _totals(report: JitReport) -> Iterator[Block]:
    summary, tracing = report.summary, report.summary.caused_by_tracing
    yield Heading(f"Newly compiled since {report.baseline}" if report.baseline else "Summary")
    text = f"{plural(summary.methods, 'method')}, {plural(summary.compilations, 'compilation')}"
    text += (
        ". The trace has no times." if summary.time_ms is None else f", {summary.time_ms:,.2f} ms in the JIT."
    )
    if tracing.compilations and tracing.time_ms is not None:
        text += f" Tracing itself caused {tracing.compilations:,} of them ({tracing.time_ms:,.2f} ms)."
    if summary.unfinished:
        text += f" The trace lacks the end, and so the time, of {summary.unfinished:,}."
    yield Paragraph(text)


def _breakdown(summary: JitSummary) -> Iterator[Block]:
    assemblies: list[tuple[str, Share]] = [(each.assembly or _UNKNOWN, each) for each in summary.assemblies]
    if len(rest := summary.assemblies[_ASSEMBLIES:]) > 1:
        assemblies[_ASSEMBLIES:] = [(f"[{len(rest)} others]", Share.total(rest))]
    groups: dict[str, list[tuple[str, Share]]] = {
        "assembly": assemblies,
        "tier": [(each.tier or _UNKNOWN, each) for each in summary.tiers],
        "thread": [("foreground", summary.foreground), ("background", summary.background)],
    }
    for title, shares in groups.items():
        columns = [Column("JIT ms", Kind.MILLISECONDS), Column("share", Kind.SHARE), Column("", Kind.BAR)]
        columns += [Column("compilations", Kind.COUNT), Column(title, Kind.NAME)]
        if summary.time_ms is None:
            yield Table(columns[3:], [(share.compilations, name) for name, share in shares])
            continue
        parts = [(name, share, (share.time_ms or 0) / (summary.time_ms or 1)) for name, share in shares]
        yield Table(
            columns, [(each.time_ms, part, part, each.compilations, name) for name, each, part in parts]
        )
    if summary.slowest:
        columns = [_COLUMNS[2], _COLUMNS[1], Column("slowest", Kind.NAME)]
        yield Table(columns, [(cells[2], cells[1], cells[-1]) for cells in map(_cells, summary.slowest)])


def _csv(report: JitReport, by: Collection[str]) -> Table:
    if report.by_caller is not None:
        return caller_table(report.by_caller)
    if by and report.by_generic:
        return generic_table(report.by_generic)
    titles = _CSV_TITLES.split() + ["callers"] * report.has_callers
    titles += ["precompiled", "cause"] * (report.causes is not None)

    def row(compilation: ListedCompilation) -> list[Cell]:
        fields = plain(compilation)
        fields["type_arguments"] = ",".join(map(type_text, compilation.traced.type_arguments))
        fields["callers"] = " <- ".join(str(frame or _UNKNOWN) for frame in compilation.callers or ())
        return [_csv_cell(fields[title]) for title in titles]

    return Table([*map(Column, titles)], map(row, report.compilations))


def _csv_cell(value: object) -> Cell:
    if isinstance(value, bool):
        return str(value).lower()
    return value if isinstance(value, str | int | float) else None
