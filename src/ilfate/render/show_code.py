"""Listings of IL and of machine code, with the source between their lines."""

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import TypeAlias

from ilfate.managed.il_listing import IlClause, IlListing, il_label
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.show.results import NativeBody
from ilfate.render.document import Styled, position_text

Line: TypeAlias = Sequence[str | Styled]

_MARGIN = "  "
_FUNCLETS = {"handler": "a catch, finally or fault block", "filter": "the 'when' of a catch"}
_CALLS = ("call", "callvirt", "calli", "newobj", "bl", "blr")
_WIDEST_OPERANDS = 30
_LONGEST_SOURCE = 160


def _source(position: SourcePosition, texts: Mapping[SourcePosition, str]) -> Line:
    text = texts.get(position, "")
    if len(text) > _LONGEST_SOURCE:
        text = f"{text[:_LONGEST_SOURCE]}..."
    return [Styled(f"// {position_text(position)}", "green"), Styled(f"  {text}" if text else "", "italic")]


def _mnemonic(text: str, width: int) -> Line:
    return [Styled(text, "bold" if text in _CALLS else ""), " " * (width - len(text))]


def il_lines(
    il: IlListing, texts: Mapping[SourcePosition, str], removed: Container[int] = ()
) -> Iterator[Line]:
    for index, name in enumerate(il.locals):
        yield [_MARGIN, Styled(f"local {index}: {name}", "dim")]
    width = max((len(one.opcode) for one in il.instructions if one.operand), default=0) + 1
    marks: dict[int, dict[str, None]] = {}
    for clause in reversed(il.clauses):
        for offset, text in _clause_marks(clause):
            marks.setdefault(offset, {})[text] = None
    shown = None
    for one in il.instructions:
        yield from ([Styled(text, "magenta")] for text in marks.get(one.offset, ()))
        if one.position not in (None, shown) and (shown := one.position):
            yield _source(shown, texts)
        operand = Styled(one.operand or "", "cyan" if one.token else "")
        head = _mnemonic(one.opcode, width if one.operand else 0)
        yield [
            Styled("- ", "bold red") if one.offset in removed else _MARGIN,
            Styled(il_label(one.offset), "dim"),
            "  ",
            *head,
            operand,
        ]


def _clause_marks(clause: IlClause) -> Iterator[tuple[int, str]]:
    yield clause.try_start, f"try (until {il_label(clause.try_end)}):"
    if clause.filter_start is not None:
        yield clause.filter_start, "filter:"
    kind = " ".join(filter(None, ("catch" if clause.kind == "filter" else clause.kind, clause.caught_type)))
    yield clause.handler_start, f"{kind} (until {il_label(clause.handler_end)}):"


def code_lines(
    body: NativeBody, texts: Mapping[SourcePosition, str], marked: int | None, *, encodings: bool
) -> Iterator[Line]:
    """`marked` is an address whose instruction is pointed out."""
    instructions = body.instructions or ()
    funclets = {
        funclet.address: f"funclet {n}: {_FUNCLETS[funclet.kind]}"
        for n, funclet in enumerate(body.funclets or (), 1)
    }
    named = [len(one.operands) for one in instructions if one.target and one.target.name]
    operands_width = min(max(named, default=0), _WIDEST_OPERANDS)
    width = max((len(one.mnemonic) for one in instructions if one.operands), default=0) + 1
    encoding_width = max((3 * len(one.encoding) + 1 for one in instructions), default=0)
    shown = inlinee = None
    for one in instructions:
        if one.address in funclets:
            shown = None
            yield [Styled(funclets[one.address], "magenta")]
        if one.inlined_from != inlinee:
            inlinee, shown = one.inlined_from, None
            yield [Styled(f"inlined from {inlinee}:" if inlinee else f"back in {body.name}:", "magenta")]
        if one.position not in (None, shown) and (shown := one.position):
            yield _source(shown, texts)
        is_marked = marked is not None and 0 <= marked - one.address < len(one.encoding)
        line: list[str | Styled] = [
            Styled("=>", "bold yellow") if is_marked else _MARGIN,
            Styled(f"{one.address:#x}", "bold yellow" if is_marked else "dim"),
            "  ",
            Styled(one.encoding.hex(" ").ljust(encoding_width) if encodings else "", "dim"),
            *_mnemonic(one.mnemonic, width if one.operands else 0),
            one.operands,
        ]
        if one.target is not None and one.target.name is not None:
            padding = " " * (operands_width - len(one.operands))
            line += [padding, Styled(f"  ; {one.target.name}", "cyan" if one.target.method else "dim")]
        yield line
