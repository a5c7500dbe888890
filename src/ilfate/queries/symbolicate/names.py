"""Which methods a body belongs to, and which bodies a printed name can mean."""

import re
from collections.abc import Sequence
from functools import cache, cached_property

import numpy as np
from msgspec import Struct

from ilfate.base.arrays import NONE
from ilfate.base.stages import stored
from ilfate.build import Build
from ilfate.builds.manifest import Origin
from ilfate.formats import signatures as sigs
from ilfate.formats.nativeformat.maps import ImageMethod
from ilfate.formats.signatures import namespace_of
from ilfate.index.mangling import definition_keys, is_compiler_made
from ilfate.index.sources import declared_info
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import Named

# A jump, and the padding after it where its symbol has no size.
_MAX_STUB_SPAN = 64
# Brackets that are the whole name, as in `Program.<Main>`, hold no generic parameters.
_GENERICS = r"(?<=[^.])[\[<]([^\[\]<>]+)[\]>]\Z"


class PrintedMethod(Struct, frozen=True):
    """A method as the runtime prints it: ``Ns.Outer`1.Inner.M[V](List`1, V& name)``.

    That has no assembly, return type or type arguments, so it may fit several methods. Without `parameters`,
    `name` is the method's own name and nothing else is known.
    """

    name: str
    generic_arity: int
    parameters: str | None

    @classmethod
    def parse(cls, text: str) -> "PrintedMethod":
        name, parameters = text, None
        if text.endswith(")"):
            name, _, parameters = text[:-1].rpartition("(")
        generics = re.search(_GENERICS, name)
        if generics is None:
            return cls(name, 0, parameters)
        return cls(name[: generics.start()], generics[1].count(",") + 1, parameters)

    def fits(self, method: MethodIdentity) -> bool:
        """Return whether a method of this name has these parameters."""
        if self.parameters is None or method.signature is None:
            return True
        types = (_pattern(parameter, method) for parameter in method.signature.parameters)
        # Only methods with reflection metadata have names for their parameters.
        pattern = ", ".join(f"{text}(?: [^ ,]*)?" for text in types)
        return self.generic_arity == method.generic_arity and bool(re.fullmatch(pattern, self.parameters))


def _pattern(sig: sigs.TypeSig, method: MethodIdentity) -> str:
    match sig:
        case sigs.NamedType():
            *outer, inner = sig.name[len(namespace_of(sig.name)) :].lstrip(".").split("+")
            return f"(?:{re.escape(''.join(f'{name}.' for name in outer))})?" * bool(outer) + re.escape(inner)
        case sigs.GenericInstance():
            return _pattern(sig.definition, method)
        case sigs.TypeVariable():
            names = method.variables[sig.of_method]
            return re.escape(names[sig.index]) if sig.index < len(names) else r"\w++"
        case sigs.ArrayType():
            return _pattern(sig.element, method) + re.escape(sigs.array_suffix(sig))
        case sigs.ByRefType():
            return _pattern(sig.element, method) + "&"
        case sigs.PointerType():
            return _pattern(sig.element, method) + r"\*"
        case sigs.ModifiedType():
            return f"(?:{_pattern(sig.element, method)})?"
        case sigs.FunctionPointer():
            return ""


class BodyMethods(Struct, frozen=True):
    """`candidates` is empty for a body of one known method. If `shared`, all of them run it."""

    method: MethodIdentity | None = None
    candidates: tuple[MethodIdentity, ...] = ()
    shared: bool = False


class MethodNames:
    """The image's own maps come first: they need no IL, and have the names of generic parameters."""

    def __init__(self, build: Build, framework_tokens: bool) -> None:
        """Finding the tokens of the framework's methods means opening its assemblies."""
        self._build, self._inputs, self._framework_tokens = build, build.inputs, framework_tokens
        self._maps = build.native.maps
        self.from_image = self._maps is not None and self._maps.has_stack_traces
        """Whether the image names its own methods, and so prints them by name."""
        self._has_bodies = self.from_image or build.native.has_symbols
        self.at, self._has_il = cache(self._at), cache(self._look_for_il)

    def _at(self, start: int, symbol: str | None) -> BodyMethods:
        """Return the methods of the body that starts here."""
        bearers = _distinct(self._bearers(start, symbol))
        everyone = (
            _distinct(bearers + self._folded_into(start, symbol, bearers)) if self._may_fold else bearers
        )
        if not everyone:
            return BodyMethods(candidates=self._pool(start, symbol))
        method = bearers[0] if len(bearers) == 1 else None
        return BodyMethods(method) if everyone == [method] else BodyMethods(method, tuple(everyone), True)

    def starts(self, printed: PrintedMethod) -> list[int]:
        """Return the start of each body that the runtime would print like this."""
        if printed.parameters is None:
            named = [(rows, printed.name) for rows in self._by_type.values()]
        else:
            named = [
                (self._by_type[owner], printed.name[len(owner) + 1 :]) for owner in self._types_of(printed)
            ]
        methods = ((row, self._method(row), name) for rows, name in named for row in rows)
        fitting = [
            row for row, each, name in methods if each.name == name and printed.fits(self._identity(each))
        ]
        return sorted({self._build.bodies.addresses.item(row) for row in fitting})

    def has_type_of(self, printed: PrintedMethod) -> bool:
        """Return whether a method would be the application's. Any module has the framework's types."""
        rows = (row for owner in self._types_of(printed) for row in self._by_type[owner])
        return any(not is_framework_name(self._method(row).assembly or "") for row in rows)

    def _types_of(self, printed: PrintedMethod) -> list[str]:
        """A method's own name may have dots too."""
        starts = (printed.name[:end] for end, character in enumerate(printed.name) if character == ".")
        return [start for start in starts if start in self._by_type]

    @cached_property
    def _by_type(self) -> dict[str, list[int]]:
        """The rows of the bodies that have an address, by their type as the runtime prints it."""
        found: dict[str, list[int]] = {}
        if self._has_bodies:
            is_placed = (self._build.bodies.addresses != NONE).tolist()
            groups = [(name, rows) for (_, name), rows in self._build.bodies.by_type.items()]
            for name, rows in groups + [
                (method.type, [row]) for row, method in self._named_by_symbol.items()
            ]:
                if placed := [row for row in rows if is_placed[row]]:
                    found.setdefault(name.replace("+", "."), []).extend(placed)
        return found

    @cached_property
    def _named_by_symbol(self) -> dict[int, MethodIdentity]:
        """The method of each body that only its symbol and the IL name."""
        table = self._build.bodies.table
        rows = np.flatnonzero((table.definitions == NONE) & (not self.from_image))
        located = self._inputs.locate_symbols(list(table.symbols[rows]))
        return {row: found.identity for row, found in zip(rows.tolist(), located, strict=True) if found}

    def _method(self, row: int) -> Named:
        return self._build.bodies.declared[row] or self._named_by_symbol[row]

    def _rows_at(self, start: int) -> list[int]:
        return np.flatnonzero(self._build.bodies.addresses == start).tolist() if self._has_bodies else []

    def _identity(self, method: Named) -> MethodIdentity:
        if isinstance(method, MethodIdentity):
            return method
        if isinstance(method, ImageMethod) and not self._has_il(method.assembly):
            return declared_info(method).identity(method.assembly)
        return self._inputs.identity(method)

    def _look_for_il(self, assembly: str) -> bool:
        is_wanted = self._framework_tokens or self._inputs.entry(assembly).origin is not Origin.FRAMEWORK
        return is_wanted and self._inputs.assembly(assembly) is not None

    def _bearers(self, start: int, symbol: str | None) -> list[MethodIdentity]:
        """Return the methods that a body is named for."""
        declared: Sequence[Named | None]
        if self.from_image and self._maps is not None:
            declared = self._maps.methods_at(start)
        else:
            declared = [self._build.bodies.declared[row] for row in self._rows_at(start)]
        methods = [self._identity(method) for method in declared if method is not None]
        # The symbol may tell apart overloads that differ only in modifiers, which the image drops.
        tokenless = len(methods) == 1 and methods[0].token is None and self._has_il(methods[0].assembly or "")
        return (symbol and (tokenless or len(methods) < len(declared)) and self._located([symbol])) or methods

    def _located(self, symbols: Sequence[str]) -> list[MethodIdentity]:
        return [found.identity for found in self._inputs.locate_symbols(symbols) if found]

    def _pool(self, start: int, symbol: str | None) -> tuple[MethodIdentity, ...]:
        """Return the overloads that could bear a body's symbol, where nothing proves which does."""
        if self.from_image or symbol is None or not (rows := self._rows_at(start)):
            return ()
        index = self._build.index_of(self._inputs.assemblies_of_symbol(symbol))
        members = index.ownership.holder_of == index.ownership.holders[rows[0]]
        return tuple(map(index.catalog.identity, np.flatnonzero(members).tolist()))

    @cached_property
    def _may_fold(self) -> bool:
        return self._has_bodies and self._build.native.folds_unrelated_methods is not False

    def _folded_into(
        self, start: int, symbol: str | None, bearers: list[MethodIdentity]
    ) -> list[MethodIdentity]:
        # A call that can never succeed goes through a stub too, to a helper that throws.
        if "BodyRemoved" in (symbol or ""):
            return []
        losers: list[Named] = []
        if folds := self._build.folds:
            rows = (
                self._rows_at(start)
                if symbol
                else [row for each in bearers for row in self._mstat_rows(each)]
            )
            losers += (fold.loser for row in rows for fold in folds.into(row))
        found = list(map(self._identity, [*losers, *(self._maps.folded_into(start) if self._maps else ())]))
        if symbol and not folds and (stubs := _jump_stubs(self._build).get(start)):
            # Most are the survivor's own other instantiations.
            own, *others = definition_keys([symbol, *stubs])
            found += self._located([key for key in dict.fromkeys(others) if key != own])
        return found

    def _mstat_rows(self, method: MethodIdentity) -> list[int]:
        """Without symbols, nothing but its method ties a body to the mstat's rows."""
        rows = self._build.bodies.by_type.get((method.assembly or "", method.type), ())
        namesakes = (row for row in rows if self._method(row).name == method.name)
        return [row for row in namesakes if self._identity(self._method(row)).key == method.key]


@stored
def _jump_stubs(build: Build) -> dict[int, list[str]]:
    """Return the symbols that are only a jump, by their target."""
    image, symbols, found = build.native.image, build.native.symbols, dict[int, list[str]]()
    if image is not None and symbols is not None:
        code = symbols.code_symbols
        for row in np.flatnonzero(~code.managed & (code.spans <= _MAX_STUB_SPAN)).tolist():
            if (target := image.jump_target(code.addresses.item(row))) and target in image.managed_code:
                found.setdefault(target, []).append(code.names[row])
    return found


def _distinct(methods: list[MethodIdentity]) -> list[MethodIdentity]:
    """Return each method once, without the compiler's own, which have only their symbols."""
    written = [m for m in methods if m.token or not is_compiler_made(m.assembly or "", m.name)]
    return written if len(written) < 2 else list({method.key: method for method in written}.values())
