"""The runtime's text for types and signatures, parsed into the values of `formats.signatures`.

A signature's text says less than metadata does: a nested type has only its innermost name, a generic
method has no count of type parameters, and a function pointer may not say that it is unmanaged.
`managed.matching` drops the same from a signature that came from elsewhere, so that the two compare.
"""

import re
from functools import lru_cache

from ilfate.base.limits import MAX_NESTING
from ilfate.formats.signatures import (
    ArrayType,
    ByRefType,
    FunctionPointer,
    GenericInstance,
    ModifiedType,
    NamedType,
    PointerType,
    Signature,
    TypeSig,
    TypeVariable,
)

_PRIMITIVES = {
    "void": "Void",
    "bool": "Boolean",
    "wchar": "Char",
    "int8": "SByte",
    "unsigned int8": "Byte",
    "int16": "Int16",
    "unsigned int16": "UInt16",
    "int32": "Int32",
    "unsigned int32": "UInt32",
    "int64": "Int64",
    "unsigned int64": "UInt64",
    "int": "IntPtr",
    "unsigned int": "UIntPtr",
    "float32": "Single",
    "float64": "Double",
    "refany": "TypedReference",
}
_PREFIXES = re.compile(
    r"(instance )?(generic )?(unmanaged (?:cdecl|stdcall|thiscall|fastcall) )?(?:vararg )?"
)
_TYPE_START = re.compile(
    rf"({'|'.join(_PRIMITIVES)})\b|(?:value )?(class) |(required|optional)_modifier |(fnptr) "
    r"|(!!?)([0-9]{1,3})"
)
_SUFFIX = re.compile(r"[&*]|\[(?:\*|[-0-9.,]*)\]")
_CLASS_NAME = re.compile(r"(?:[^<>,()\[\]&* ]+| (?![ (]))*")
_MODIFIER_NAME = re.compile(r"([^ ]+) ")
_REFLECTION_NAME = re.compile(r"(?:[^\\\[\],&*]+|\\.)+", re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_OPEN_PARAMETERS = re.compile(r" *\(")
_ANGLE = re.compile("[<>]")
_named = lru_cache(maxsize=1 << 13)(NamedType)


class _Parser:
    """Every method raises ValueError for text that it cannot read."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.least_arity = 1

    def take(self, expression: re.Pattern[str]) -> re.Match[str]:
        if (found := expression.match(self.text, self.position)) is None:
            raise ValueError(self.text)
        self.position = found.end()
        return found

    def skip(self, literal: str) -> bool:
        if present := self.text.startswith(literal, self.position):
            self.position += len(literal)
        return present

    def signature(self, depth: int) -> Signature:
        instance, generic, unmanaged = map(bool, self.take(_PREFIXES).groups())
        result = self.signature_type(depth)
        self.take(_OPEN_PARAMETERS)
        parameters = () if self.skip(")") else self.types(")", depth)
        return Signature(result, parameters, int(generic), instance, unmanaged)

    def types(self, closer: str, depth: int) -> tuple[TypeSig, ...]:
        read = self.reflection_type if closer == "]" else self.signature_type
        types = [read(depth + 1)]
        while self.skip(","):
            types.append(read(depth + 1))
        if not self.skip(closer):
            raise ValueError(self.text)
        return tuple(types)

    def signature_type(self, depth: int) -> TypeSig:
        _check_depth(depth)
        primitive, named, modifier, pointer, marks, index = self.take(_TYPE_START).groups()
        sig: TypeSig
        if modifier:
            name = NamedType(self.take(_MODIFIER_NAME)[1])
            return ModifiedType(self.signature_type(depth + 1), name, modifier == "required")
        if primitive:
            sig = _named(f"System.{_PRIMITIVES[primitive]}")
        elif named:
            sig = _named(self.class_name())
            if self.skip("<"):
                sig = GenericInstance(sig, self.types(">", depth))
        elif pointer:
            sig = FunctionPointer(self.signature(depth + 1))
        else:
            sig = TypeVariable(int(index), marks == "!!")
            self.least_arity = max(self.least_arity, sig.index + 1 if sig.of_method else 1)
        return self.suffixes(sig, depth)

    def class_name(self) -> str:
        start = self.position
        # An angle bracket that opens a name is the compiler's; any other opens generic arguments.
        while self.take(_CLASS_NAME)[0][-1:] in ("", ".") and self.skip("<"):
            open_angles = 1
            while open_angles:
                if (angle := _ANGLE.search(self.text, self.position)) is None:
                    raise ValueError(self.text)
                open_angles += 1 if angle[0] == "<" else -1
                self.position = angle.end()
        if start == self.position:
            raise ValueError(self.text)
        return self.text[start : self.position]

    def reflection_type(self, depth: int) -> TypeSig:
        _check_depth(depth)
        name = self.take(_REFLECTION_NAME)[0]
        sig = _named(_ESCAPE.sub(r"\1", name) if "\\" in name else name)
        if not _SUFFIX.match(self.text, self.position) and self.skip("["):
            return self.suffixes(GenericInstance(sig, self.types("]", depth)), depth)
        return self.suffixes(sig, depth)

    def suffixes(self, sig: TypeSig, depth: int) -> TypeSig:
        while found := _SUFFIX.match(self.text, self.position):
            _check_depth(depth := depth + 1)
            self.position = found.end()
            match found[0]:
                case "&":
                    sig = ByRefType(sig)
                case "*":
                    sig = PointerType(sig)
                case shape:
                    sig = ArrayType(sig, None if shape == "[]" else shape.count(",") + 1)
        return sig

    def check_end(self) -> None:
        if self.position != len(self.text):
            raise ValueError(self.text)


def _check_depth(depth: int) -> None:
    # Suffixes deepen a type without deepening the parser, so the limit is kept well inside the usual one.
    if depth > MAX_NESTING // 4:
        raise ValueError("nested too deeply")


@lru_cache(maxsize=1 << 13)
def parse_signature(text: str) -> Signature | None:
    """Return a signature such as `instance void  (!0,int32)`; None if it holds addresses, as stubs' do."""
    parser = _Parser(text)
    try:
        signature = parser.signature(0)
        parser.check_end()
    except ValueError:
        return None
    return signature.with_arity(parser.least_arity) if signature.generic_arity else signature


@lru_cache(maxsize=1 << 13)
def parse_type_argument(text: str) -> TypeSig | None:
    """Return a type that is written as reflection writes it: ``Ns.Box`1+Inner[System.Int32][]``."""
    parser = _Parser(text)
    try:
        sig = parser.reflection_type(0)
        parser.check_end()
    except ValueError:
        return None
    return sig


@lru_cache(maxsize=1 << 13)
def parse_type(text: str) -> tuple[str, tuple[TypeSig, ...]]:
    """Return a method's type as its metadata name and its generic arguments, if those can be read."""
    sig = parse_type_argument(text)
    if sig is None:
        return text.partition("[")[0], ()
    if isinstance(sig, GenericInstance):
        return sig.definition.name, sig.arguments
    return (sig.name if isinstance(sig, NamedType) else text), ()


@lru_cache(maxsize=1 << 13)
def is_exact(text: str) -> bool:
    """Return whether a signature's text surely says all that its metadata does."""
    if "generic " in text or "fnptr " in text:
        return False
    names: list[str] = []

    def note(sig: TypeSig) -> TypeSig:
        if isinstance(sig, NamedType):
            names.append(sig.name)
        return sig

    signature = parse_signature(text)
    # A nested type has no namespace, and so looks like a type of the global one.
    return bool(signature and signature.map(note)) and all("." in name.partition("<")[0] for name in names)
