"""What ILLink's log calls a method or a type: a kind, and the full name that Mono.Cecil gives it."""

import re
from collections.abc import Iterator
from functools import cache

from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.ecma335.spelling import decoded_type, encoded_types
from ilfate.formats.signatures import FunctionPointer, NamedType, TypeSig, TypeVariable, rewrite, type_text
from ilfate.managed.assembly import Assembly

_PUBLIC, _NESTED_PUBLIC, _VISIBILITY = 1, 2, 7
_VARIABLE = re.compile("\0([01])([0-9]+)\0")


def plain_label(label: str) -> str:
    """Return a label without the bounds of arrays, which no signature here keeps."""
    return label.replace("0...", "") if "..." in label else label


def _marked_public(assembly: Assembly) -> list[bool]:
    cells = assembly.metadata.cells(Table.TypeDef, "Flags")
    return [flags & _VISIBILITY in (_PUBLIC, _NESTED_PUBLIC) for flags in cells]


def public_types(assembly: Assembly) -> list[bool]:
    own = _marked_public(assembly)
    for rid, outer in enumerate(assembly.decoder.enclosing_types):
        own[rid] &= not outer or own[outer]
    return own


def owner_labels(assembly: Assembly) -> Iterator[tuple[str, int]]:
    """Yield each label with its owner, as `managed/footprint.py` numbers those. Several may share one."""
    module = assembly.metadata.names(Table.Module)[-1]
    yield from ((f"Module:{module}", 0), (f"Assembly:{assembly.name}", 0))
    types = [name.replace("+", "/") for name in assembly.type_names]
    for rid, (name, is_public) in enumerate(zip(types[1:], _marked_public(assembly)[1:], strict=True), 1):
        yield f"TypeDef:{name}:{module}", assembly.method_count + rid
        if is_public:
            yield f"TypeDef:{name}", assembly.method_count + rid
    decoder, variables = assembly.decoder, assembly.generic_parameters

    @cache
    def piece(encoded: bytes) -> str:
        found = decoded_type(decoder, encoded)
        return "" if found is None else _text(found)

    @cache
    def signature(offset: int) -> tuple[str, str]:
        pieces = encoded_types(decoder, offset)
        if not (pieces and all(texts := list(map(piece, pieces)))):
            texts = list(
                map(_text, (decoder.signature(offset).return_type, *decoder.signature(offset).parameters))
            )
        return texts[0], ",".join(texts[1:])

    rows = zip(assembly.method_owners, assembly.method_names, assembly.signature_offsets, strict=True)
    for rid, (owner, name, offset) in list(enumerate(rows))[1:]:
        returned, parameters = signature(offset)
        label = f"Method:{returned} {types[owner]}::{name}({parameters})"
        if "\0" in label:
            names = (
                variables.get(make_token(Table.TypeDef, owner), ()),
                variables.get(make_token(Table.MethodDef, rid), ()),
            )
            label = _with_variables(label, names)
        yield label, rid


def _with_variables(label: str, names: tuple[tuple[str, ...], tuple[str, ...]]) -> str:
    return _VARIABLE.sub(lambda found: "".join(names[int(found[1])][int(found[2]) :][:1]), label)


def _text(sig: TypeSig) -> str:
    return type_text(rewrite(sig, _part))


def _part(sig: TypeSig) -> TypeSig:
    match sig:
        case NamedType():
            return NamedType(sig.name.replace("+", "/"))
        case TypeVariable():
            return NamedType(f"\0{sig.of_method:d}{sig.index}\0")
        case FunctionPointer(inner):
            return NamedType(
                f"method {type_text(inner.return_type)} *({','.join(map(type_text, inner.parameters))})"
            )
    return sig
