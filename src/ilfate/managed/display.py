"""How types and methods are written for people. Whatever is written here can be read back as a pattern."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

from ilfate.formats.signatures import (
    NO_VARIABLES,
    ArrayType,
    ByRefType,
    FunctionPointer,
    GenericInstance,
    ModifiedType,
    NamedType,
    PointerType,
    TypeSig,
    TypeVariable,
    Variables,
    array_suffix,
    namespace_of,
)
from ilfate.managed.generated import generic_arity, readable_type, shown_method, split_arity

if TYPE_CHECKING:
    from ilfate.managed.identity import MethodIdentity

KEYWORDS = {
    "System.Void": "void",
    "System.Boolean": "bool",
    "System.Char": "char",
    "System.SByte": "sbyte",
    "System.Byte": "byte",
    "System.Int16": "short",
    "System.UInt16": "ushort",
    "System.Int32": "int",
    "System.UInt32": "uint",
    "System.Int64": "long",
    "System.UInt64": "ulong",
    "System.IntPtr": "nint",
    "System.UIntPtr": "nuint",
    "System.Single": "float",
    "System.Double": "double",
    "System.Decimal": "decimal",
    "System.String": "string",
    "System.Object": "object",
}
NULLABLE = "System.Nullable`1"
RETURNS = " -> "
_CONVERSIONS = ("op_Implicit", "op_Explicit", "op_CheckedExplicit")


def method_name(
    method: "MethodIdentity",
    type_arguments: Sequence[TypeSig] = (),
    method_arguments: Sequence[TypeSig] = (),
    *,
    assembly: bool = False,
) -> str:
    """Return `Ns.Box<T>::Put(T)`, or with arguments `Ns.Box<int>::Put(T)`; with `assembly`, `App!` first.

    Parameters are those of the definition, so that the text still picks one overload.
    """
    owner, name = shown_method(method.type, method.name, method.signature, method.line)
    variables = method.variables
    of_type = [type_name(argument) for argument in type_arguments] or variables.of_type
    of_method = [type_name(argument) for argument in method_arguments] or variables.of_method
    shown, outer = Variables(of_type, of_method), generic_arity(owner)
    # A closure or a state machine has its method's generic parameters after its type's.
    own = [shown.name(index, False) for index in range(outer, generic_arity(method.type))]
    own += [shown.name(index, True) for index in range(len(method_arguments) or method.generic_arity or 0)]
    text = f"{_with_arguments(owner, shown)}::{name}" + (f"<{', '.join(own)}>" if own else "")
    if (signature := method.signature) is not None:
        text += f"({', '.join([type_name(parameter, variables) for parameter in signature.parameters])})"
        if method.name in _CONVERSIONS:
            text += RETURNS + type_name(signature.return_type, variables)
    return f"{method.assembly}!{text}" if assembly and method.assembly else text


def full_type_name(sig: TypeSig, variables: Variables = NO_VARIABLES) -> str:
    """Return a type as a subject in its own right: with its namespace, and `System.Int32` for `int`."""
    match sig:
        case NamedType():
            return _with_arguments(readable_type(sig.name), variables)
        case GenericInstance():
            arguments = [type_name(argument, variables) for argument in sig.arguments]
            return _with_arguments(readable_type(sig.definition.name), Variables(arguments))
        case ArrayType():
            return full_type_name(sig.element, variables) + array_suffix(sig)
        case _:
            return type_name(sig, variables)


def type_name(sig: TypeSig, variables: Variables = NO_VARIABLES) -> str:
    """Return a type as C# writes it in a parameter list: no namespace, and keywords for primitives."""
    match sig:
        case NamedType():
            return KEYWORDS.get(sig.name) or _with_arguments(_short(sig.name), variables)
        case GenericInstance():
            arguments = [type_name(argument, variables) for argument in sig.arguments]
            if sig.definition.name == NULLABLE and len(arguments) == 1:
                return f"{arguments[0]}?"
            return _with_arguments(_short(sig.definition.name), Variables(arguments))
        case TypeVariable():
            return variables.name(sig.index, sig.of_method)
        case ArrayType():
            return type_name(sig.element, variables) + array_suffix(sig)
        case ByRefType():
            return f"ref {type_name(sig.element, variables)}"
        case PointerType():
            return f"{type_name(sig.element, variables)}*"
        case ModifiedType():
            return type_name(sig.element, variables)
        case FunctionPointer():
            types = (*sig.signature.parameters, sig.signature.return_type)
            listed = ", ".join(type_name(item, variables) for item in types)
            return f"delegate*{' unmanaged' * sig.signature.unmanaged}<{listed}>"


@lru_cache(maxsize=1 << 16)
def _short(name: str) -> str:
    namespace = namespace_of(name)
    return readable_type(name)[len(namespace) + 1 if namespace else 0 :]


@lru_cache(maxsize=1 << 14)
def _segments(name: str) -> list[tuple[str, str, int]]:
    parts = ((segment, *split_arity(segment)) for segment in name.split("+"))
    return [(segment, stem, int(arity[1:] or 0)) for segment, stem, arity in parts]


def _with_arguments(name: str, variables: Variables) -> str:
    """Replace each segment's arity with its share of the type's arguments."""
    if "`" not in name:
        return name
    segments, used = [], 0
    for segment, stem, count in _segments(name):
        if count:
            listed = ", ".join([variables.name(index, False) for index in range(used, used + count)])
            segments.append(f"{stem}<{listed}>")
        else:
            segments.append(segment)
        used += count
    return "+".join(segments)
