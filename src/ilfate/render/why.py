"""An explanation of why something is in the image."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise, takewhile

from ilfate.base.text import plural
from ilfate.index.model import Fate
from ilfate.managed.source_lines import SourcePosition
from ilfate.queries.why.answers import Explanation, Explanations, Match, Saving, Step
from ilfate.queries.why.graph import HOW_TO_GET_FULL_GRAPH
from ilfate.render.document import (
    Block,
    Cell,
    Column,
    Heading,
    Kind,
    Listing,
    Paragraph,
    Styled,
    Table,
    View,
    position_text,
    rows_left_out,
    size_text,
)

_VERBS = {
    "call": "calls",
    "callvirt": "calls",
    "newobj": "creates",
    "newarr": "creates",
    "Box": "boxes",
    "ldftn": "points to",
    "ldvirtftn": "points to",
    "ldtoken": "names",
    "ldsfld": "uses statics",
    "ldsflda": "uses statics",
    "stsfld": "uses statics",
    "IsInst/CastClass": "casts to",
    "Virtual method": "keeps",
    "Interface method": "keeps",
    "Interface method use": "calls",
    "Body of a reflectable method": "reflects on",
    "Reflectable type": "reflects on",
    **dict.fromkeys(("DirectCall", "VirtualCall"), "calls"),
    **dict.fromkeys(("Newobj", "InstantiatedByCtor"), "creates"),
    **dict.fromkeys(("Ldftn", "Ldvirtftn"), "points to"),
    **dict.fromkeys(
        ("Override", "OverrideOnInstantiatedType", "XmlDescriptor", "MemberOfType", "TypePreserve"), "keeps"
    ),
    **dict.fromkeys(("CctorForField", "CctorForType", "TriggersCctorThroughFieldAccess"), "uses statics"),
    **dict.fromkeys(
        ("AccessedViaReflection", "DynamicallyAccessedMember", "DynamicallyAccessedMemberOnType"),
        "reflects on",
    ),
    "Ldtoken": "names",
    "BaseType": "extends",
    "BaseMethod": "overrides",
    "InterfaceImplementation": "implements",
    "CustomAttribute": "has attribute",
    "DynamicDependency": "[DynamicDependency]",
    "descriptor": "descriptor",
}
_PLAIN = (Fate.COMPILED, Fate.KEPT)
_ENDS = 2
_ASYNC_PLUMBING = re.compile(
    r"System\.(Runtime\.CompilerServices\.(\w*Async\w*Builder|IAsyncStateMachine)|Threading\.ExecutionContext::Run)"
)
_STEP_COLUMNS = (Column("How", Kind.PROSE), Column("What", Kind.NAME))


def fate_text(subject: Step | Match) -> str:
    return f"probably {subject.probably}" if subject.probably else str(subject.fate)


def why_view(result: Explanations, *, raw_reasons: bool = False) -> View:
    answers = result.answers
    return View(
        answers[0] if len(answers) == 1 else result,
        lambda limit: (block for answer in answers for block in _blocks(answer, limit, raw_reasons)),
        lambda: _table(answers),
    )


def _blocks(answer: Explanation, limit: int | None, raw_reasons: bool) -> Iterator[Block]:
    yield Paragraph(_verdict(answer), "bold")
    yield from (Paragraph(note) for note in answer.notes)
    if answer.saving is not None:
        yield Paragraph(_saving_text(answer.saving))
    if lines := list(dict.fromkeys(filter(None, map(_own_line, answer.paths)))):
        yield Listing(
            [[Styled("Kept in by  " if not n else " " * 12, "dim"), line] for n, line in enumerate(lines)]
        )
    if len(answer.matches) > 1:
        rows = [(fate_text(match), str(match.identity)) for match in answer.matches]
        yield from _listed((Column("Fate"), Column("Method", Kind.NAME)), rows, limit)
    elif answer.matches and answer.instantiations is None and answer.matches[0].fate not in _PLAIN:
        yield Paragraph(_evidence(answer.matches[0]))
    if answer.instantiations is not None:
        yield from _instantiations(answer.instantiations, limit)
    for number, path in enumerate(answer.paths, 1):
        yield Heading(f"Path {number}" if len(answer.paths) > 1 else "Path")
        yield chain_table(path, raw_reasons=raw_reasons)
    if answer.saving is not None:
        yield from _other_users(answer.saving)
    if answer.graph == "codegen" or answer.full_graph is False:
        yield Paragraph(_basis(answer), "dim")


def _verdict(answer: Explanation) -> str:
    several = len(answer.matches) > 1
    subject = f"The {answer.kind} {answer.name}" if answer.kind != "method" else answer.name
    if answer.instantiations is not None:
        return f"{subject}: the image has no such instantiation."
    if several:
        return f"{subject} matches {len(answer.matches):,} methods, which have {size_text(answer.size)}."
    if answer.matches and answer.matches[0].fate not in _PLAIN:
        where = "is in the image" if answer.in_image else "has no code of its own in the image"
        return f"{subject} {where}: its fate is {fate_text(answer.matches[0])}."
    if not answer.in_image:
        return f"{subject} is not in the image."
    return f"{subject} is in the image" + (
        f", with {size_text(answer.size)} of its own." if answer.size else "."
    )


def _evidence(match: Match) -> str:
    shared = "" if match.folded_into is None else f" It shares the body of {match.folded_into}."
    return f"Evidence: {match.evidence}.{shared}"


def _listed(columns: Sequence[Column], rows: Sequence[Sequence[Cell]], limit: int | None) -> Iterator[Block]:
    yield Table(columns, rows[:limit], header=False)
    yield from rows_left_out(len(rows), limit)


def _instantiations(names: Sequence[str], limit: int | None) -> Iterator[Block]:
    if not names:
        yield Paragraph("It has no other instantiation either.")
        return
    yield Heading(f"It has {plural(len(names), 'instantiation')}")
    yield from _listed([Column("Instantiation", Kind.NAME)], [(f"  {name}",) for name in names], limit)
    if any("__Canon" in name for name in names):
        yield Paragraph("__Canon stands for every reference type: those share one body.", "dim")


def step_mark(step: Step) -> str | None:
    if step.fate is Fate.ABSENT:
        return "no body"
    return None if step.fate in (None, Fate.COMPILED, Fate.KEPT, Fate.JIT, Fate.BODILESS) else fate_text(step)


def step_verb(step: Step, first: bool) -> str:
    if step.reason.startswith("Startup Code Main Method"):
        return "entry point"
    if step.reason.lower() == "newobj" and step.kind == "method":
        return "calls"
    verb = _VERBS.get(step.reason, step.reason if first else "needs")
    return "needs" if verb == "calls" and step.kind == "type" else verb


def chain_table(path: Sequence[Step], *, raw_reasons: bool = False) -> Table:
    return Table(_STEP_COLUMNS, list(_step_rows(path, raw_reasons)), header=False)


def _step_rows(path: Sequence[Step], raw_reasons: bool) -> Iterator[Sequence[Cell]]:
    plumbing = _plumbing(path)
    hidden = set() if raw_reasons else _folded(path, plumbing)
    for number, step in enumerate(path):
        if number in hidden:
            count = len(list(takewhile(hidden.__contains__, range(number, len(path)))))
            if number - 1 not in hidden and not plumbing.issuperset(range(number, number + count)):
                yield (
                    Styled("  ...", "dim"),
                    Styled(f"{plural(count, 'step')} in libraries; --all-nodes shows them", "dim"),
                )
            continue
        mark = step_mark(step)
        is_body = not raw_reasons and _is_async_body(step)
        verb = step.reason if raw_reasons else "calls" if is_body else step_verb(step, number == 0)
        name = _placed(step.name, step.position) + (f"  [{mark}]" if mark else "")
        yield Styled(f"  {verb}", "dim"), Styled(name, "bold" if step.own else "")
        if step.also is not None and not is_body:
            yield Styled("    since", "dim"), _placed(step.also, step.also_position)


def _is_async_body(step: Step) -> bool:
    """The trimmer keeps one as an override of its state machine's interface."""
    return "{async" in step.name and _ASYNC_PLUMBING.match(step.also or "") is not None


def _plumbing(path: Sequence[Step]) -> set[int]:
    return {
        number
        for number, (step, following) in enumerate(pairwise(path))
        if (not step.own and _ASYNC_PLUMBING.match(step.name))
        or (step.kind == "type" and _is_async_body(following))
    }


def _folded(path: Sequence[Step], plumbing: set[int]) -> set[int]:
    """Return the steps to leave out: the machinery of `await`, and the middle of a long run in libraries."""
    hidden = set(plumbing)
    shown = (number for number in range(len(path)) if number not in hidden)
    for is_own, run in groupby(shown, key=lambda number: path[number].own):
        middle = list(run)[_ENDS:-_ENDS]
        hidden.update(middle if len(middle) > 1 and not is_own else ())
    return hidden


def _own_line(path: Sequence[Step]) -> str | None:
    """Return the last of the user's lines on a chain, and what it uses."""
    for step, used in reversed(list(pairwise(path))):
        if step.own and step.position:
            return f"{position_text(step.position)}, where {step.name} {step_verb(used, False)} {used.name}"
    return None


def _placed(text: str, position: SourcePosition | None) -> str:
    return text if position is None else f"{text}  at {position_text(position)}"


def _saving_text(saving: Saving) -> str:
    if saving.itemised:
        return f"Dropping it would save about {size_text(saving.estimate)}."
    return "Dropping it would free no method, type or data."


def _other_users(saving: Saving) -> Iterator[Block]:
    if saving.also_kept_by:
        yield Heading("The rest of what it needs would stay")
        columns = Column("Size", Kind.SIZE), Column("Reason"), Column("Method", Kind.NAME)
        rows = [(one.size, "also kept by", _placed(one.name, one.position)) for one in saving.also_kept_by]
        yield Table(columns, rows, header=False)


def _basis(answer: Explanation) -> str:
    if answer.full_graph:
        return "This is from the codegen log, which leaves out inlined methods."
    remedy = f"For more paths and the saving, {HOW_TO_GET_FULL_GRAPH}."
    return f"This build's log has only one reason for each thing. {remedy}"


def _table(answers: Sequence[Explanation]) -> Table:
    titles = "path", "step", "name", "reason", "also", "fate", "file", "line", "subject"
    rows = [
        (number, place, step.name, step.reason, step.also, step.fate, step.file, step.line, answer.name)
        for answer in answers
        for number, path in enumerate(answer.paths, 1)
        for place, step in enumerate(path, 1)
    ]
    return Table([Column(title) for title in titles], rows)
