"""The compiler's rules for symbol names, replayed forwards. No suffix is ever parsed back."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ilfate.formats.ecma335.decoder import CORELIB

GENERATED_ASSEMBLY = "System.Private.CompilerGenerated"

_NOT_SYMBOL = re.compile(r"[^A-Za-z0-9_]")
_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_SAME_IN_SHORT = "Char Int16 UInt16 Int32 UInt32 Int64 UInt64 IntPtr UIntPtr Single Double Object String"
_SHORT_NAMES = {f"System.{name}": name for name in _SAME_IN_SHORT.split()} | {
    "System.Boolean": "Bool",
    "System.SByte": "Int8",
    "System.Byte": "UInt8",
}
_MADE_METHOD = (
    r"_*GetFieldHelper|GetThunk|Invoke\w*Thunk|MainMethodWrapper|StartupCodeMain|NativeLibraryStartup"
)
_MADE_NAME = re.compile(_MADE_METHOD)
_MADE_SYMBOL = re.compile(rf".*__(?:{_MADE_METHOD})(?:_[0-9]+)?")
_BATCH = 20_000


def sanitise(text: str, dotnet: int | None = None) -> str:
    """Return `text` in symbol characters. Up to .NET 10, one above U+FFFF counts as two."""
    if text.isascii():
        if text.isidentifier():
            return text
    elif (dotnet or 0) < 11:
        text = _ASTRAL.sub("__", text)
    return "_" * ("0" <= text[:1] <= "9") + _NOT_SYMBOL.sub("_", text)


def assembly_prefix(assembly: str, dotnet: int | None = None) -> str:
    return sanitise(re.sub(r"^System\.Private\.", "S.P.", assembly), dotnet) + "_"


CORELIB_PREFIX = assembly_prefix(CORELIB)


def symbol_prefixes(assembly: str, dotnet: int | None = None) -> tuple[str, ...]:
    """Return what the symbols of an assembly's methods can start with."""
    short = (f"{name}__" for name in _SHORT_NAMES.values() if assembly == CORELIB)
    return assembly_prefix(assembly, dotnet), *short


def type_stems(assembly: str, type_names: Iterable[str], dotnet: int | None = None) -> list[str]:
    """Return each type's symbol before it is made unique."""
    prefix, short = assembly_prefix(assembly, dotnet), _SHORT_NAMES if assembly == CORELIB else {}
    stem = _stem_by_parts if (dotnet or 0) >= 11 else sanitise
    return [short.get(name) or prefix + stem(name, dotnet) for name in type_names]


def _stem_by_parts(type_name: str, dotnet: int | None) -> str:
    outermost, *nested = type_name.split("+")
    namespace, _, name = outermost.rpartition(".")
    return "_".join(sanitise(part, dotnet) for part in (namespace, name, *nested) if part)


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
    generic = [
        row
        for row, symbol in enumerate(symbols)
        if "<" in symbol and symbol.count("<") == symbol.count(">") and "\0" not in symbol
    ]
    for start in range(0, len(generic), _BATCH):
        rows = generic[start : start + _BATCH]
        text = np.frombuffer("\0".join([keys[row] for row in rows]).encode("utf-8", "replace"), np.uint8)
        closing = text == ord(">")
        depth = np.cumsum((text == ord("<")).view(np.int8) - closing.view(np.int8), dtype=np.int32)
        stripped = text[(depth <= 0) & ~closing].tobytes().decode().split("\0")
        for row, key in zip(rows, stripped, strict=True):
            keys[row] = key
    return keys


def is_compiler_made(assembly: str, name: str) -> bool:
    """Return whether a method that no IL declares is one that the compiler is known to add."""
    return assembly == GENERATED_ASSEMBLY or _MADE_NAME.fullmatch(name) is not None


def is_compiler_made_symbol(symbol: str, key: str) -> bool:
    """The same for a symbol and its definition key. A prefix in angle brackets marks a variant or thunk."""
    return (
        "__<" in symbol
        or symbol.startswith(("<", "__MDArray<", "__Array<"))
        or _MADE_SYMBOL.fullmatch(key) is not None
    )
