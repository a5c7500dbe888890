"""A table of items as a baseline stores it: names and sizes, with no code. See docs/archives.md."""

from functools import cache
from typing import Annotated, TypeAlias

import msgspec

from ilfate.base.files import InputFile
from ilfate.base.limits import MAX_NESTING
from ilfate.formats import signatures as sigs
from ilfate.index.items import Basis, DeclaringType, Item, ItemKind, Items, tabulate

_Small: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)]


class _Type(msgspec.Struct, array_like=True, frozen=True, gc=False):
    form: str
    values: tuple[str | bool | _Small | None, ...]
    parts: tuple["_Type", ...]


class _Item(msgspec.Struct, array_like=True, gc=False):
    size: Annotated[int, msgspec.Meta(gt=-(1 << 40), lt=1 << 40)]
    kind: ItemKind
    type: DeclaringType
    owner: _Type | None
    name: str | None
    signature: _Type | None
    arguments: list[_Type]
    symbol: str | None
    section: str
    variables: tuple[tuple[str, ...], tuple[str, ...]] = ((), ())


class _Table(msgspec.Struct):
    basis: Basis
    caveats: tuple[str, ...]
    versions: dict[str, str]
    items: list[_Item]


def encode_table(items: Items) -> bytes:
    rows = []
    for row, symbol in enumerate(items.symbols):
        owner, signature = items.owner(row), items.signature(row)
        of_type, of_method = signature.variables if signature else sigs.NO_VARIABLES
        rows.append(
            _Item(
                items.sizes.item(row),
                ItemKind(items.kinds.item(row)),
                items.type(row),
                _encoded(owner) if owner else None,
                items.name(row) or None,
                _encoded(sigs.FunctionPointer(signature)) if signature else None,
                list(map(_encoded, items.instantiation(row)[1])),
                symbol or None,
                items.section(row),
                (tuple(of_type), tuple(of_method)),
            )
        )
    return msgspec.json.encode(_Table(items.basis, items.caveats, items.versions, rows))


def _encoded(sig: sigs.TypeSig) -> _Type:
    def node(form: str, values: tuple[str | int | None, ...], *parts: sigs.TypeSig) -> _Type:
        return _Type(form, values, tuple(map(_encoded, parts)))

    match sig:
        case sigs.NamedType(name, assembly):
            return node("named", (name, assembly))
        case sigs.GenericInstance(definition, arguments):
            return node("generic", (), definition, *arguments)
        case sigs.TypeVariable(index, of_method):
            return node("variable", (index, of_method))
        case sigs.ArrayType(element, rank):
            return node("array", (rank,), element)
        case sigs.ByRefType(element):
            return node("byref", (), element)
        case sigs.PointerType(element):
            return node("pointer", (), element)
        case sigs.ModifiedType(element, modifier, required):
            return node("modified", (required,), element, modifier)
        case sigs.FunctionPointer(method):
            values = method.generic_arity, method.has_this, method.unmanaged
            return node("method", values, method.return_type, *method.parameters)


def read_table(file: InputFile) -> Items:
    @cache
    def decoded(node: _Type, depth: int = 0) -> sigs.TypeSig:
        if depth > MAX_NESTING:
            raise file.buffer.damaged("a type is nested too deeply")
        match node.form, node.values, [decoded(part, depth + 1) for part in node.parts]:
            case "named", [str(name), str() | None as assembly], []:
                return sigs.NamedType(name, assembly)
            case "generic", [], [sigs.NamedType() as definition, *arguments]:
                return sigs.GenericInstance(definition, tuple(arguments))
            case "variable", [int(index), int(of_method)], []:
                return sigs.TypeVariable(index, bool(of_method))
            case "array", [int() | None as rank], [element]:
                return sigs.ArrayType(element, rank)
            case "byref", [], [element]:
                return sigs.ByRefType(element)
            case "pointer", [], [element]:
                return sigs.PointerType(element)
            case "modified", [int(required)], [element, modifier]:
                return sigs.ModifiedType(element, modifier, bool(required))
            case "method", [int(arity), int(has_this), int(unmanaged)], [result, *parameters]:
                flags = bool(has_this), bool(unmanaged)
                return sigs.FunctionPointer(sigs.Signature(result, tuple(parameters), arity, *flags))
        raise file.buffer.damaged("a type has no known form")

    def row(item: _Item) -> Item:
        method = item.signature and decoded(item.signature)
        signature = (
            method.signature.named(*item.variables) if isinstance(method, sigs.FunctionPointer) else None
        )
        owner, arguments = decoded(item.owner) if item.owner else None, tuple(map(decoded, item.arguments))
        name, symbol = item.name or "", item.symbol or ""
        return Item(item.size, item.kind, item.type, owner, name, signature, arguments, symbol, item.section)

    try:
        table = msgspec.json.decode(file.buffer.view, type=_Table)
        return tabulate(table.basis, list(map(row, table.items)), table.caveats, table.versions)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise file.buffer.damaged(str(error)) from error
