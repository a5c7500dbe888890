"""The compiler's rules for symbol names, replayed forwards. No suffix is ever parsed back."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ilfate.base.arrays import Bools, Bytes
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.signatures import (
    ASYNC_VARIANT,
    RESUME_STUB,
    Arguments,
    ArrayType,
    BodyRole,
    TypeSig,
    definition_of,
)
from ilfate.managed.identity import MethodIdentity

GENERATED_ASSEMBLY = "System.Private.CompilerGenerated"

# NUL stays, to part the texts that are translated together.
_SYMBOL_BYTES = re.sub(rb"[^\0A-Za-z0-9]", b"_", bytes(range(256)))
_LEADING_DIGIT = re.compile(rb"\0(?=[0-9])")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_SAME_IN_SHORT = "Char Int16 UInt16 Int32 UInt32 Int64 UInt64 IntPtr UIntPtr Single Double Object String"
SHORT_NAMES = {f"System.{name}": name for name in _SAME_IN_SHORT.split()} | {
    "System.Boolean": "Bool",
    "System.SByte": "Int8",
    "System.Byte": "UInt8",
}
_MADE_METHOD = (
    r"_*GetFieldHelper|GetThunk|Invoke\w*Thunk|MainMethodWrapper|StartupCodeMain|NativeLibraryStartup"
)
_MADE_NAME = re.compile(_MADE_METHOD)
_MADE_SYMBOL = re.compile(rf".*__(?:{_MADE_METHOD})(?:_[0-9]+)?")
_BATCH = 4000
_RUNTIME_ASSEMBLIES = (
    CORELIB,
    "System.Private.TypeLoader",
    "System.Private.StackTraceMetadata",
    "System.Private.Reflection.Execution",
)
# The assembly ends where a namespace starts, which is mostly with the assembly's own first word.
_PREFIX = re.compile(r"(([A-Za-z0-9]+)_(?:[A-Za-z0-9]+_){0,8}?)(?:\2|System|Microsoft|Internal|Interop)_")


def sanitise(text: str, dotnet: int | None = None) -> str:
    """Return `text` in symbol characters."""
    return sanitise_all([text], dotnet)[0]


def sanitise_all(texts: Sequence[str], dotnet: int | None = None) -> list[str]:
    """Return each text in symbol characters. Up to .NET 10, one above U+FFFF counts as two."""
    joined = "\0".join(["", *texts])
    if joined.count("\0") != len(texts):
        joined = "\0".join(["", *(text.replace("\0", "_") for text in texts)])
    if not joined.isascii() and (dotnet or 0) < 11:
        joined = _ASTRAL.sub("__", joined)
    plain = joined.encode("ascii", "replace").translate(_SYMBOL_BYTES)
    return _LEADING_DIGIT.sub(b"\0_", plain).decode().split("\0")[1:]


def assembly_prefix(assembly: str, dotnet: int | None = None) -> str:
    return sanitise(re.sub(r"^System\.Private\.", "S.P.", assembly), dotnet) + "_"


CORELIB_PREFIX = assembly_prefix(CORELIB)


def symbol_prefixes(assembly: str, dotnet: int | None = None) -> tuple[str, ...]:
    """Return what the symbols of an assembly's methods can start with."""
    short = (f"{name}__" for name in SHORT_NAMES.values() if assembly == CORELIB)
    return assembly_prefix(assembly, dotnet), *short


def type_stems(assembly: str, type_names: Sequence[str], dotnet: int | None = None) -> list[str]:
    """Return each type's symbol before it is made unique."""
    prefix, short = assembly_prefix(assembly, dotnet), SHORT_NAMES if assembly == CORELIB else {}
    stems = sanitise_all(type_names if (dotnet or 0) < 11 else list(map(_by_parts, type_names)), dotnet)
    return [short.get(name) or prefix + stem for name, stem in zip(type_names, stems, strict=True)]


def _by_parts(type_name: str) -> str:
    """From .NET 11 each part is sanitised by itself, which shows where one starts with a digit."""
    outermost, *nested = type_name.split("+")
    namespace, _, name = outermost.rpartition(".")
    return "_".join(["_" * ("0" <= part[0] <= "9") + part for part in (namespace, name, *nested) if part])


def make_unique(names: Iterable[str]) -> list[str]:
    """Return the names in order, each that is taken replaced by the first free `name_0`, `name_1`..."""
    next_suffix: dict[str, int] = {}
    for name in names:
        unique = name
        while unique in next_suffix:
            unique = f"{name}_{next_suffix[name]}"
            next_suffix[name] += 1
        next_suffix[unique] = 0
    return list(next_suffix)


def definition_keys(symbols: Sequence[str]) -> list[str]:
    """Return each symbol without its balanced `<...>` groups: the symbol of the uninstantiated definition."""
    keys = list(symbols)
    generic = [row for row, symbol in enumerate(keys) if "<" in symbol and "\0" not in symbol]
    for row in generic:
        if ASYNC_VARIANT in keys[row] and async_part(keys[row]):
            keys[row] = keys[row].partition(ASYNC_VARIANT)[2]
    for start in range(0, len(generic), _BATCH):
        rows = generic[start : start + _BATCH]
        text = "\0".join(["", *map(keys.__getitem__, rows), ""]).encode("utf-8", "replace")
        stripped = _without_groups(np.frombuffer(text, np.uint8)).tobytes().decode().split("\0")[1:-1]
        for row, key in zip(rows, stripped, strict=True):
            keys[row] = key
    return keys


def argument_groups(symbol: str) -> str:
    """Return the type arguments in a symbol, with their angle brackets."""
    depth, kept = 0, []
    for piece in re.split("([<>])", symbol.replace(ASYNC_VARIANT, "__")):
        depth += piece == "<"
        kept += [piece] * (depth > 0)
        depth -= piece == ">"
    return "".join(kept)


def mangled_arguments(arguments: Arguments, dotnet: int | None) -> str:
    """Return `argument_groups` of an instantiation, if no type in it had to be given a suffix."""

    def mangled(sig: TypeSig) -> str:
        if isinstance(sig, ArrayType):
            return f"__Array<{mangled(sig.element)}>"
        named, own = definition_of(sig)
        if named is not None and named.name == "System.__Canon":
            return "System___Canon"
        return type_stems(named.assembly or CORELIB, [named.name], dotnet)[0] + group(own) if named else ""

    def group(types: Sequence[TypeSig]) -> str:
        return f"<{'__'.join(map(mangled, types))}>" if types else ""

    return "".join(map(group, arguments))


def async_part(symbol: str) -> BodyRole | None:
    """Return what a symbol is under runtime async. It ends in that of the method which it belongs to."""
    owner, is_variant, method = symbol.removeprefix(RESUME_STUB).partition(ASYNC_VARIANT)
    if not (is_variant and method.startswith(owner.partition("<")[0])) or "__<" in method:
        return None
    return "resume_stub" if symbol.startswith(RESUME_STUB) else "async_variant"


def _without_groups(text: Bytes) -> Bytes:
    """Drop the groups from symbols that each stand between NULs. One that is not balanced stays whole."""
    marks = np.flatnonzero((text | 2 == ord(">")) | (text == 0))
    opening, closing = text[marks] == ord("<"), text[marks] == ord(">")
    depths, is_end = np.cumsum(opening.astype(np.int64) - closing), ~(opening | closing)
    floors, symbol_of = depths[is_end], np.cumsum(is_end) - 1
    balanced = np.append(floors[:-1] == floors[1:], False)[symbol_of]
    outside = (depths <= floors[symbol_of]) | ~balanced
    kept: Bools = np.repeat(outside, np.diff(marks, append=len(text)))
    kept[marks[closing & balanced]] = False
    return text[kept]


def is_compiler_made(assembly: str, name: str) -> bool:
    """Return whether a method that no IL declares is one that the compiler is known to add."""
    return assembly == GENERATED_ASSEMBLY or _MADE_NAME.fullmatch(name) is not None


def is_compiler_made_symbol(symbol: str, key: str) -> bool:
    """The same for a symbol and its definition key. A prefix in angle brackets marks a variant or thunk."""
    return (
        ("__<" in symbol and not async_part(symbol))
        or symbol.startswith(("<", "__MDArray<", "__Array<"))
        or _MADE_SYMBOL.fullmatch(key) is not None
    )


class SymbolReader:
    """Takes symbols apart where nothing else names their methods. Mangling has lost the dots."""

    def __init__(self, assemblies: Iterable[str], keys: Sequence[str]) -> None:
        seen = {found[1] for found in map(_PREFIX.match, keys) if found}
        self._assemblies = {
            prefix: re.sub("^S_P_", "System_Private_", prefix)[:-1].replace("_", ".") for prefix in seen
        }
        known = [*_RUNTIME_ASSEMBLIES, *assemblies]
        self._assemblies |= {prefix: name for name in known for prefix in symbol_prefixes(name)}
        self._assemblies["Internal_CompilerGenerated_"] = GENERATED_ASSEMBLY
        self._longest = max(map(len, self._assemblies))

    def method(self, key: str) -> MethodIdentity:
        ends = [n + 1 for n, letter in enumerate(key[: self._longest]) if letter == "_"]
        prefix = next((key[:end] for end in reversed(ends) if key[:end] in self._assemblies), "")
        assembly = self._assemblies.get(prefix)
        if assembly is not None and prefix == assembly_prefix(assembly):
            key = key[len(prefix) :]
        # A name of its own may start with an underscore, as `_ctor` does.
        found = re.fullmatch(r"(.+?)__(.+)" if "___" in key else r"(.*[^_]_?)__(.+)", key)
        return MethodIdentity(assembly, found[1] if found else key, found[2] if found else key)
