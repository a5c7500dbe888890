"""The display names of very many methods of an assembly. Each type and parameter is written only once."""

from collections.abc import Iterable
from functools import cache

from ilfate.formats.ecma335.schema import Table, make_token
from ilfate.formats.ecma335.spelling import decoded_type, encoded_types
from ilfate.formats.signatures import NamedType, Variables
from ilfate.managed.assembly import Assembly
from ilfate.managed.display import full_type_name, method_name, type_name


def method_names(assembly: Assembly, rids: Iterable[int]) -> list[str]:
    """Return `method_name` of each method."""
    decoder, generic_parameters = assembly.decoder, assembly.generic_parameters
    names, owners = assembly.method_names, assembly.method_owners
    offsets, first = assembly.metadata.cells(Table.MethodDef, "Signature"), make_token(Table.MethodDef, 0)

    @cache
    def declaring(owner: int) -> tuple[str | None, tuple[str, ...]]:
        name, generics = (
            assembly.type_names[owner],
            generic_parameters.get(make_token(Table.TypeDef, owner), ()),
        )
        return None if "<" in name else full_type_name(NamedType(name), Variables(generics)), generics

    @cache
    def parameter(encoded: bytes, generics: tuple[str, ...]) -> str:
        found = decoded_type(decoder, encoded)
        return "" if found is None else type_name(found, Variables(generics))

    @cache
    def parameters(offset: int, generics: tuple[str, ...]) -> str | None:
        texts = [parameter(each, generics) for each in encoded_types(decoder, offset) or ()]
        return ", ".join(texts[1:]) if texts and all(texts) else None

    shown = []
    for rid in rids:
        (prefix, generics), name = declaring(owners[rid]), names[rid]
        # What the compiler made up, conversions and generic methods have more to their names.
        is_plain = prefix and not name.startswith(("<", "op_")) and first + rid not in generic_parameters
        listed = parameters(offsets[rid], generics) if is_plain else None
        shown.append(method_name(assembly.identity(rid)) if listed is None else f"{prefix}::{name}({listed})")
    return shown
