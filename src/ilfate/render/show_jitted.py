"""The JIT's machine code of a method, tier by tier."""

from collections.abc import Iterator

from ilfate.queries.show.jitted import JittedBody, JittedCode
from ilfate.render.document import (
    Block,
    Column,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Styled,
    Table,
    View,
    rows_left_out,
)

_COLUMNS = Column("at ms", Kind.MILLISECONDS), Column("tier"), Column("bytes", Kind.BYTES)


def jitted_view(shown: JittedCode, *, code: bool) -> View:
    return View(shown, lambda rows: _blocks(shown, rows, code=code), lambda: _csv(shown))


def _blocks(shown: JittedCode, rows: int | None, *, code: bool) -> Iterator[Block]:
    for method in shown.methods[:rows]:
        yield Heading(method.method.label)
        yield Table(_COLUMNS, [(body.start_ms, _tier(body), body.native_size) for body in method.bodies])
        for body in method.bodies if code else ():
            yield Heading(f"{_tier(body)} code of {method.method}")
            if body.lines is None:
                yield Paragraph("The JIT's listing is missing.", "dim")
            else:
                lines = (line.expandtabs() for line in body.lines)
                yield Listing([[Styled(line, "dim" if line.startswith(";") else "")] for line in lines])
    yield from rows_left_out(len(shown.methods), rows)
    tiers = {body.tier for method in shown.methods for body in method.bodies}
    if "minopts" in tiers and len(tiers) == 1:
        yield Paragraph("This code is not optimised. If it is a Debug build, build with '-c Release'.")
    elif not any(tier is None or tier.is_optimized for tier in tiers):
        yield Paragraph("It did not run for long enough to be optimised; --optimize does that at once.")


def _tier(body: JittedBody) -> str:
    return body.jit_tier or body.tier or "unknown"


def _csv(shown: JittedCode) -> Table:
    rows = (
        (method.assembly, str(method.method), body.tier, body.start_ms, body.native_size, line)
        for method in shown.methods
        for body in method.bodies
        for line in body.lines or [None]
    )
    return Table([*map(Column, ("assembly", "method", "tier", "start_ms", "native_size", "text"))], rows)
