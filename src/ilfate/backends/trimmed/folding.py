"""What the trimmer took out of a method, and which conditions let it."""

import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from xml.etree import ElementTree

from msgspec import Struct

from ilfate.base.stages import stage
from ilfate.builds.properties import property_of
from ilfate.formats.ecma335.metadata import compressed_uint
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.managed.assembly import Assembly
from ilfate.managed.il_listing import IlInstruction, IlListing, list_il
from ilfate.managed.resolution import Definition, Resolver
from ilfate.managed.xrefs import xrefs

_DEFINITION = "System.Diagnostics.CodeAnalysis.FeatureSwitchDefinitionAttribute"
_GETTER, _LONGEST_WRAPPER, _DEEPEST = 2, 24, 3
_LAMBDA = re.compile(r"lambda (?:at line )?[0-9_]+")


class FoldedCondition(Struct, frozen=True):
    """Something whose value the trimmer knew. Without a `switch`, that follows from the build itself."""

    il_offset: int
    """Its place in the original IL."""
    condition: str
    switch: str | None = None
    value: str | None = None
    property: str | None = None
    """The one in MSBuild that sets the switch."""


class TrimmedIl(Struct, frozen=True):
    il: IlListing
    """As shipped."""
    removed: tuple[int, ...]
    """The offsets of the original's instructions that it lacks."""
    conditions: tuple[FoldedCondition, ...]


def trimmed_il(
    before: Definition, after: Definition, resolver: Resolver, switches: Mapping[str, str], *, is_stub: bool
) -> TrimmedIl | None:
    old, new = list_il(*before), list_il(*after)
    if old is None or new is None:
        return None
    matcher = SequenceMatcher(
        None, list(map(_key, old.instructions)), list(map(_key, new.instructions)), autojunk=False
    )
    runs = [old.instructions[start:end] for kind, start, end, *_ in matcher.get_opcodes() if kind != "equal"]
    # A call that has an instance stays, and only the branch after it goes.
    leads = [
        old.instructions[start - (start > 0 and old.instructions[start].opcode.startswith("br")) : end]
        for kind, start, end, *_ in matcher.get_opcodes()
        if kind != "equal" and start < end
    ]
    finder = _Conditions(resolver, switches)
    if own := finder.of_switch(before, 0, str(before.assembly.identity(before.rid)), 0):
        conditions = [own]
    else:
        conditions = list(
            filter(None, (next(finder.within(before, run), None) for run in leads if not is_stub))
        )
    return TrimmedIl(new, tuple(each.offset for run in runs for each in run), tuple(conditions))


def _key(instruction: IlInstruction) -> tuple[str, str | None]:
    """Branches are encoded anew, and only one side may have the names of parameters, or a lambda's line."""
    opcode, operand = instruction.opcode.removesuffix(".s"), instruction.operand or ""
    if opcode == "ldstr":
        return opcode, operand
    return opcode, None if operand.startswith("IL_") else _LAMBDA.sub("lambda", operand.partition("(")[0])


class _Conditions:
    def __init__(self, resolver: Resolver, switches: Mapping[str, str]) -> None:
        self._resolver, self._switches = resolver, switches

    def within(self, method: Definition, run: tuple[IlInstruction, ...]) -> Iterator[FoldedCondition]:
        """The first thing with a token in a run that is gone is what made the rest dead."""
        for each in [each for each in run if each.token][:1]:
            if each.opcode == "isinst":
                yield FoldedCondition(each.offset, f"no {each.operand} is ever created")
            elif each.opcode == "call" and (
                callee := self._resolver.method(method.assembly, each.token or 0)
            ):
                if found := self.of_switch(callee, each.offset, each.operand or "", _DEEPEST):
                    yield found
                elif _is_constant(callee):
                    yield FoldedCondition(each.offset, each.operand or "")

    def of_switch(self, method: Definition, offset: int, name: str, depth: int) -> FoldedCondition | None:
        """A short method may only pass a switch on."""
        assembly, rid = method
        for switch in _switches(assembly).get(
            (assembly.type_names[method.owner.rid], assembly.method_names[rid]), ()
        ):
            if switch in self._switches:
                return FoldedCondition(offset, name, switch, self._switches[switch], property_of(switch))
        body = assembly.body(rid)
        calls = xrefs(assembly).of(rid) if depth and body and len(body.code) <= _LONGEST_WRAPPER else ()
        callees = (
            self._resolver.method(assembly, each.token) for each in calls if each.opcode.name == "call"
        )
        return next(
            filter(None, (self.of_switch(each, offset, name, depth - 1) for each in callees if each)), None
        )


def _is_constant(method: Definition) -> bool:
    assembly, body = method.assembly, method.assembly.body(method.rid)
    opcodes = [each.opcode.name.partition(".")[0] for each in body.instructions()] if body else []
    name = assembly.type_names[method.owner.rid], assembly.method_names[method.rid]
    return opcodes == ["ldc", "ret"] or name in _switches(assembly)


@stage
def _switches(assembly: Assembly) -> dict[tuple[str, str], list[str]]:
    """Return the methods whose value the trimmer substitutes, each with the switches that make it."""
    found, cells = dict[tuple[str, str], list[str]](), assembly.metadata.cells
    rows = zip(
        *(cells(Table.MethodSemantics, name) for name in ("Semantics", "Association", "Method")), strict=True
    )
    getters = {owner: method for kind, owner, method in rows if kind == _GETTER}
    for owner, value in assembly.attribute_values(_DEFINITION):
        if rid := getters.get(owner):
            with assembly.file.buffer.reading("an attribute"):
                size, start = compressed_uint(value, 2)
            method = assembly.type_names[assembly.method_owners[rid & RID_MASK]], assembly.method_names[rid]
            found.setdefault(method, []).append(value[start : start + size].decode("utf-8", "replace"))
    if (resource := assembly.resources.get("ILLink.Substitutions.xml")) is None:
        return found
    try:
        root = ElementTree.fromstring(bytes(resource.view))
    except ElementTree.ParseError as error:
        raise resource.damaged(f"ILLink.Substitutions.xml: {error}") from error
    for module in root.iter("assembly"):
        for kind in module.iter("type"):
            for each in kind.iterfind("method"):
                name = each.get("signature", "").partition("(")[0].rpartition(" ")[2]
                features = filter(None, (element.get("feature") for element in (each, kind, module, root)))
                found.setdefault((kind.get("fullname", "").replace("/", "+"), name), []).extend(features)
    return found
