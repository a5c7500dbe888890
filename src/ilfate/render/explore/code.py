"""A method's source, IL and machine code. Each line knows its statement, so that all can light the same."""

from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import PureWindowsPath

from ilfate.base.text import plural
from ilfate.managed.il_listing import IlListing, il_label
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.show.results import DecidedCall, MachineInstruction, MethodDetails, NativeBody
from ilfate.render.document import Styled
from ilfate.render.explore.sheets import Line, Sheet, dim, line
from ilfate.render.explore.subjects import Subject, of_method
from ilfate.render.methods import FATE_MEANINGS
from ilfate.render.show_code import il_lines

_MOST_BODIES = 20


def code_sheets(method: MethodDetails, name: str, notes: Sequence[str]) -> list[Sheet]:
    """`name` may be that of one instantiation, and then only its code is shown."""
    sheets = []
    if method.il is not None:
        sites = {site.il_offset: site for site in method.call_sites or ()}
        removed = set(method.trimmed.removed if method.trimmed else ())
        title = f"IL{' before trimming' * bool(method.trimmed)}, {plural(method.il.size, 'byte')}"
        sheets.append(Sheet(_il(method.il, sites, removed), title, "scroll"))
    if method.trimmed is not None:
        title = f"IL as shipped, {plural(method.trimmed.il.size, 'byte')}"
        sheets.append(Sheet(_il(method.trimmed.il, {}, ()), title, "scroll"))
    if code := list(_machine_code(method, name)):
        title = "Machine code" + " of its callers" * (not method.bodies)
        is_placed = any(each.statement for each in code)
        sheets.append(Sheet(code, title + ", lines unknown" * (not is_placed), "scroll"))
    elif method.trimming is not method.fate or not sheets:
        words = [f"None to show. Its fate is {method.fate}: {FATE_MEANINGS[method.fate]}.", *notes]
        sheets.append(Sheet([line(dim(text)) for text in words], "Machine code"))
    if source := list(_source(method, [each.statement for sheet in sheets for each in sheet.lines])):
        sheets.insert(0, Sheet(source, "Source", "scroll"))
    if first := next((each.statement for each in sheets[0].lines if each.statement), None):
        for sheet in sheets:
            sheet.go_to_statement(first)
    return sheets


def _source(method: MethodDetails, places: Sequence[SourcePosition | None]) -> Iterator[Line]:
    """Its own lines come first, and then those of what was inlined."""
    texts = dict(method.source_text)
    own = {one.position for one in method.il.instructions} if method.il else set()
    ordered = sorted(set(filter(None, places)), key=lambda at: (at not in own, at.file, at.line))
    if method.state_machine:
        yield line(
            Styled("Its statements are in its state machine", "magenta"), link=of_method(method.state_machine)
        )
    heading, width = None, max((len(str(at.line)) for at in ordered), default=0)
    for at in ordered:
        title = PureWindowsPath(at.file).name + ", of other methods" * (bool(own) and at not in own)
        if title != heading:
            heading = title
            yield line(Styled(title, "magenta"))
        text = texts[at].replace("\t", " ") if at in texts else dim("(no text)")
        yield line(dim(f"{at.line:>{width}} "), text, statement=at)


def _il(il: IlListing, sites: Mapping[int, DecidedCall], removed: Container[int]) -> Iterator[Line]:
    """The lines are those of `show`, narrower and without the source between them."""
    instructions, statement = {il_label(one.offset): one for one in il.instructions}, None
    for pieces in il_lines(il, {}):
        texts = [piece if isinstance(piece, str) else piece.text for piece in pieces]
        if one := next((instructions[text] for text in texts[:2] if text in instructions), None):
            statement, site = one.position or statement, sites.get(one.offset)
            label = (
                Styled(f"-{one.offset:04x} ", "red") if one.offset in removed else dim(f"{one.offset:04x} ")
            )
            operand = Styled(one.operand or "", "cyan" if one.token else "")
            yield line(
                label, f"{one.opcode} ", operand, link=_callee(site) if site else None, statement=statement
            )
        elif not texts[0].startswith("//"):
            yield line(*(piece for piece, text in zip(pieces, texts, strict=True) if text.strip()))


def _callee(site: DecidedCall) -> Subject | None:
    named = of_method(site.callee) if site.callee else None
    if len(site.targets) == 1 and not site.open:
        return of_method(site.targets[0])
    if not site.targets:
        return named
    name = f"The call of {named.name if named else 'a function pointer'} can reach these"
    return Subject(name + ", and maybe others" * site.open, choices=tuple(map(of_method, site.targets)))


def _machine_code(method: MethodDetails, name: str) -> Iterator[Line]:
    named = [body for body in method.bodies if body.name == name] or method.bodies
    bodies = list({body.address: body for body in named if body.instructions is not None}.values())
    for body in bodies[:_MOST_BODIES]:
        role = f", {body.role.replace('_', ' ')}" if body.role else ""
        title = f"folded into {body.folded_into}" if body.folded_into else body.name
        yield line(Styled(f"{plural(body.size or 0, 'byte')}{role}: {title}", "magenta"))
        yield from _instructions(body)
    if rest := len(bodies[_MOST_BODIES:]):
        yield line(dim(f"{plural(rest, 'more body', 'more bodies')}; search for one instantiation"))
    callers = {str(each): of_method(each) for each in method.inlined_into or ()}
    for each in () if bodies else method.inlined_code or ():
        yield line(Styled(f"inside {each.body.name}", "magenta"), link=callers.get(each.body.name))
        if not each.body.instructions:
            yield line(dim("no instruction is known to come from it"))
        elif each.is_merged:
            yield line(dim("merged with this statement:"))
        yield from _instructions(each.body)


def _instructions(body: NativeBody) -> Iterator[Line]:
    funclets, inlinee = {each.address: each.kind for each in body.funclets or ()}, None
    for one in body.instructions or ():
        if one.address in funclets:
            yield line(Styled(f"{funclets[one.address]}:", "magenta"))
        if one.inlined_from != inlinee:
            inlinee = one.inlined_from
            title = f"inlined from {inlinee}" if inlinee else f"back in {body.name}"
            yield line(
                Styled(title, "magenta"), link=of_method(inlinee) if inlinee else None, statement=one.position
            )
        yield _instruction(one)


def _instruction(one: MachineInstruction) -> Line:
    operands: list[str | Styled] = [one.operands]
    link = None
    if (target := one.target) and target.name:
        # There is little room, and a call's name says more than its address.
        is_direct = one.operands.removeprefix("#") == hex(target.address)
        operands = [] if is_direct else [one.operands, dim(" ; ")]
        operands.append(Styled(target.name, "cyan" if target.method else "dim"))
        if target.method:
            link = of_method(
                target.method, target.name.removeprefix("unboxing stub of ").partition(" (shared")[0]
            )
    return line(dim(f"{one.address:x} "), f"{one.mnemonic} ", *operands, link=link, statement=one.position)
