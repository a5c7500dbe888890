"""What the image can run: definitions, instantiations, and what reflection can call."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

import numpy as np

from ilfate.base.limits import MAX_NESTING
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.mstat import MstatDefinition
from ilfate.formats.signatures import CANON, NamedType, TypeSig, definition_of
from ilfate.index.labels import type_symbol
from ilfate.index.mangling import assembly_prefix, definition_keys, sanitise, type_stems
from ilfate.index.model import FATES, Fate
from ilfate.managed.display import type_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.matching import MethodKey, stable_type_name, traced_key
from ilfate.managed.resolution import Definition
from ilfate.queries.check.models import Member
from ilfate.queries.check.results import Call
from ilfate.queries.mentions import methods_mentioning, simple_name
from ilfate.queries.runs import TraceMatcher

_HASH = re.compile(r"(?<=_F)[0-9A-F]{64}(?=__)")
_UNSAFE_ACCESSOR = "System.Runtime.CompilerServices.UnsafeAccessorAttribute"
_ROOT_TYPES = {"System.Object", "System.ValueType"}
_AFTER_NAME = re.compile(r"(?:(?<=\w)<[^()]*>)?\(.*")
_ANY_ARGUMENTS = r"[\w<>,]+"


class ImageContents:
    """Methods are given by their numbers in the application's index."""

    def __init__(self, matcher: TraceMatcher) -> None:
        self._matcher, self._catalog = matcher, matcher.catalog
        self._build, self._index = matcher.build, matcher.index
        self._native = native = matcher.build.native
        codes = self._index.fates(np.arange(len(self._catalog)))
        self.fates: list[Fate] = np.array(list(Fate), object)[codes].tolist()
        logs = self._build.logs
        self.log = logs.scan or (logs.codegen if native.is_optimised is False else None)
        """One that names every body that is needed, even if it was then inlined."""
        self._reflectable, self._labels = cache(self._read_reflectable), cache(self._read_labels)

    def has_metadata(self, owner: Definition, member: Member | None = None) -> bool | None:
        """Return whether reflection finds a type, or a member of it."""
        if member is None:
            return self._has_label("Type metadata: ", owner, "")
        if member.kind == "field":
            return self._has_label("Field metadata: ", owner, f".{member.name}")
        names = (each.assembly.method_names[each.rid] for each in member.methods)
        found = {self._has_label("Method metadata: ", owner, f".{name}") for name in names}
        return True if True in found else found.pop()

    def can_use(self, member: Member) -> bool:
        """Return whether reflection is shown to be able to call, read or write a member."""
        if member.kind == "field":
            return bool(self._has_label("Reflectable field: ", member.owner, f".{member.name}"))
        return all(self.is_reflectable(each.assembly.identity(each.rid), each) for each in member.methods)

    def has_marshalling(self, owner: Definition) -> bool | None:
        if self.log is None:
            return None
        labels = self.log.labels(self.log.starting_with(["Struct marshal"]))
        return any(label.endswith(_displayed(owner)) for label in labels)

    def has_array(self, element: TypeSig) -> bool | None:
        if self._types is None:
            return None
        wanted = re.compile(f"__Array<{self._mangled(element)}>")
        return any(any(map(wanted.fullmatch, each)) for key, each in self._types.items() if "__Array" in key)

    def _has_label(self, prefix: str, owner: Definition, member: str) -> bool | None:
        known = self._labels(prefix)
        return _displayed(owner) + member in known if known else None

    def _read_labels(self, prefix: str) -> set[str]:
        labels = self.log.labels(self.log.starting_with([prefix])) if self.log else []
        return {_AFTER_NAME.sub("", label.removeprefix(prefix)) for label in labels}

    def was_reached(self, methods: Sequence[int]) -> bool:
        """Return whether a log names any of these methods, even if it cannot say what became of it."""
        return self.log is not None and bool(self._symbols_of(methods))

    def is_reflectable(self, identity: MethodIdentity, method: Definition | None) -> bool | None:
        """Return whether reflection can call a method, or a virtual one that it overrides."""
        if self._native.maps is None:
            return None
        key = traced_key(identity)
        keys, _ = self._reflectable(key.assembly)
        if key in keys or (key.signature is None and key[:3] in {other[:3] for other in keys}):
            return True
        if key.name == ".ctor" or (method is not None and not method.is_dispatch_target):
            return False
        _, owners = self._reflectable(None)
        others = owners.get(simple_name(key.name), set()) - {key.type}
        ancestors = None if method is None or not others else self._ancestors(method)
        if ancestors is None:
            return None if others else False
        return bool(others & ancestors)

    def _read_reflectable(self, assembly: str | None) -> tuple[set[MethodKey], dict[str, set[str]]]:
        """Return one assembly's reflectable methods; for all assemblies, the types that have each name."""
        assert self._native.maps is not None
        methods = self._native.maps.reflectable([assembly] if assembly else None)
        owners: dict[str, set[str]] = {}
        for method in methods:
            owners.setdefault(method.name, set()).add(stable_type_name(method.type))
        return set(map(traced_key, methods if assembly else ())), owners

    def _ancestors(self, method: Definition) -> set[str] | None:
        """Return the base types and interfaces of a method's type; None if some are not at hand."""
        supertypes = list(self._build.inputs.resolver.supertypes(method.owner))
        missing = {each.name for each in supertypes if each.definition is None and not each.is_interface}
        return None if missing - _ROOT_TYPES else {stable_type_name(each.name) for each in supertypes}

    def has_instantiation(self, call: Call, methods: Sequence[int], *, invoked: bool) -> bool | None:
        """Return whether the image has code for a call's generic arguments.

        Without a log only reflection's calls are decided: they need a symbol, even for a folded body.
        """
        if self.log is None and not (invoked and self._native.symbols):
            return None
        own = self._arguments(call.known_arguments) or (
            f"<{_ANY_ARGUMENTS}>" if call.identity.generic_arity else ""
        )
        wanted = re.compile(rf"\w+{self._arguments(call.type_arguments)}\w*{own}")
        return any(map(wanted.fullmatch, self._symbols_of(methods)))

    def has_framework_instantiation(self, call: Call) -> bool | None:
        if self.log is None:
            return None
        stem = type_stems(call.identity.assembly or "", [call.identity.type], self._native.dotnet_version)[0]
        name, own = sanitise(call.identity.name), self._arguments(call.known_arguments)
        wanted = re.compile(rf"{stem}{self._arguments(call.type_arguments)}__{name}(?:_[0-9]+)?{own}")
        return any(map(wanted.fullmatch, self.log.labels(self.log.starting_with([stem]))))

    def has_unshared_code(self, methods: Sequence[int]) -> bool:
        """Return whether a generic method has any instantiation whose own arguments are not all shared."""
        shared = re.compile(r".*<System___Canon(?:__System___Canon)*>")
        return not all(map(shared.fullmatch, self._symbols_of(methods)))

    def has_type(self, call: Call) -> bool | None:
        """Return whether the image knows a call's type with these arguments."""
        if self._types is None:
            return None
        wanted = re.compile(self._mangled(call.owner))
        stem = re.compile(self._mangled(NamedType(call.identity.type)))
        return any(
            any(map(wanted.fullmatch, each)) for key, each in self._types.items() if stem.fullmatch(key)
        )

    @cached_property
    def _types(self) -> dict[str, list[str]] | None:
        native = self._native
        if self.log is not None:
            labels = self.log.labels(self.log.starting_with(["_ZTV", "__ZTV", "??_7"]))
        elif native.mstat is not None and native.mstat.types.names is not None:
            labels = list(native.mstat.types.names)
        elif native.symbols is not None:
            labels = list(native.symbols.data_symbols.names)
        else:
            return None
        symbols = [_HASH.sub("", symbol) for symbol in filter(None, map(type_symbol, labels))]
        types: dict[str, list[str]] = {}
        for key, symbol in zip(definition_keys(symbols), symbols, strict=True):
            types.setdefault(key, []).append(symbol)
        return types or None

    def _symbols_of(self, methods: Sequence[int]) -> list[str]:
        pools = self._index.ownership.pool_of[list(methods)].tolist()
        return [symbol for pool in pools for symbol in self._symbols.get(pool, ())]

    @cached_property
    def _symbols(self) -> dict[int, list[str]]:
        """The symbols of each pool: those in the log, or else those of the image."""
        if self.log is not None:
            dotnet = self._native.dotnet_version
            prefixes = [assembly_prefix(name, dotnet) for name in self._build.inputs.application]
            labels = self.log.labels(self.log.starting_with(prefixes))
        else:
            labels = list(self._native.symbols.code_symbols.names) if self._native.symbols else []
        names = [label for label in labels if " " not in label]
        owned, found = self._index.ownership, dict[int, list[str]]()
        for symbol, method in zip(names, owned.claims.find(names).tolist(), strict=True):
            if method >= 0:
                found.setdefault(int(owned.pool_of[method]), []).append(_HASH.sub("", symbol))
        return found

    def _arguments(self, arguments: Sequence[TypeSig], depth: int = 0) -> str:
        return f"<{'__'.join(self._mangled(each, depth + 1) for each in arguments)}>" if arguments else ""

    def _mangled(self, sig: TypeSig, depth: int = 0) -> str:
        """Return an expression for a type's symbol. A trace does not say which assembly a type is from."""
        named, arguments = definition_of(sig)
        if named is None or depth > MAX_NESTING:
            return _ANY_ARGUMENTS
        if named == CANON:
            return sanitise(CANON.name)
        dotnet = self._native.dotnet_version
        name = stable_type_name(named.name)
        stem, corelib = type_stems(CORELIB, [name], dotnet)[0], assembly_prefix(CORELIB)
        if not stem.startswith(corelib):
            return stem
        homes = [
            assembly_prefix(source.assembly_name, dotnet)
            for source in self._catalog.sources
            if name in self._type_names[source.assembly_name]
        ]
        # A name without a namespace may be that of a nested type, whose enclosing ones went unreported.
        prefix = "|".join(homes) if homes and ("." in name or named.assembly) else r"\w+_"
        return rf"(?:{prefix}){stem.removeprefix(corelib)}(?:_[0-9]+)?{self._arguments(arguments, depth)}"

    @cached_property
    def _type_names(self) -> dict[str, set[str]]:
        sources = self._catalog.sources
        return {source.assembly_name: set(map(stable_type_name, source.type_names)) for source in sources}

    def available(self, call: Call, *, of_type: bool) -> tuple[str, ...] | None:
        """Return the arguments of each instantiation that has code: of a call's type, or of its method."""
        mstat = self._native.mstat
        if mstat is None:
            return None
        wanted, found = traced_key(call.identity), set()
        for token, definition in self._compiled.get(wanted.type, ()):
            if of_type or traced_key(definition) == wanted:
                method = mstat.decoder.method(token)
                found.add(definition_of(method.owner)[1] + (() if of_type else method.arguments))
        shared = {arguments for arguments in found if set(arguments) == {CANON}}
        names = sorted(", ".join(map(type_name, arguments)) for arguments in found - shared)
        return tuple(names + [", ".join(map(type_name, arguments)) for arguments in shared])

    @cached_property
    def _compiled(self) -> dict[str, list[tuple[int, MstatDefinition]]]:
        """Each type's rows of the mstat, folded ones too."""
        mstat, found = self._native.mstat, dict[str, list[tuple[int, MstatDefinition]]]()
        if mstat is not None:
            tokens = np.append(mstat.methods.tokens, mstat.fold_tokens[:, 0])
            for token, definition in zip(tokens.tolist(), mstat.definitions(tokens), strict=True):
                found.setdefault(stable_type_name(definition.type), []).append((token, definition))
        return found

    def is_unreachable(self, methods: Sequence[int], *, invoked: bool) -> bool:
        """Return whether the IL proves, without a log, that methods with no body were trimmed.

        That is so if no chain of calls leads to them from anything that could be in the image.
        """
        sources = self._catalog.sources
        assemblies = list(filter(None, (self._build.inputs.assembly(each.assembly_name) for each in sources)))
        if len(assemblies) < len(sources) or any(len(a.attribute_rows(_UNSAFE_ACCESSOR)) for a in assemblies):
            return False
        waiting, seen = list(methods), set(methods)
        for number in waiting:
            key = traced_key(self._catalog.identity(number))
            # `new T()` names no constructor.
            implicit = key.name == ".ctor" and not (key.signature and key.signature.parameters)
            if self._may_be_root(number, key) or (implicit and not (invoked and number in methods)):
                return False
            new = set(self._callers(key)) - seen
            seen |= new
            waiting += new
        return True

    def _may_be_root(self, number: int, key: MethodKey) -> bool:
        method = self._matcher.definition(number)
        if method is None or self.fates[number] is not Fate.ABSENT or key.name == ".cctor":
            return True
        reflectable = self._native.maps is None or key in self._reflectable(key.assembly)[0]
        return reflectable or method.is_dispatch_target or method.rid == method.assembly.entry_point

    def _callers(self, key: MethodKey) -> Iterator[int]:
        for source, start in self._catalog.placed():
            if assembly := self._build.inputs.assembly(source.assembly_name):
                yield from (start + rid - 1 for rid in methods_mentioning(assembly, key))


def _displayed(owner: Definition) -> str:
    return f"[{owner.assembly.name}]{owner.assembly.type_names[owner.rid]}"


class TrimmedContents(ImageContents):
    """Assemblies: the JIT makes any instantiation, and reflection finds all that is there."""

    def __init__(self, matcher: TraceMatcher) -> None:
        super().__init__(matcher)
        assert matcher.build.precompiled is not None
        self._shipped, trimming = matcher.build.precompiled.shipped, matcher.index.trimming
        fates = trimming.fates.tolist() if trimming else [FATES.index(Fate.KEPT)] * len(self.fates)
        self.fates = [Fate.TRIMMED if FATES[each] is Fate.STUBBED else FATES[each] for each in fates]

    def is_reflectable(self, identity: MethodIdentity, method: Definition | None) -> bool | None:
        assembly = self._shipped.assembly(identity.assembly or "")
        owner = assembly and assembly.type_rids.get(identity.type)
        return bool(assembly and owner and assembly.methods_named(owner, identity.name))

    def has_metadata(self, owner: Definition, member: Member | None = None) -> bool | None:
        assembly = self._shipped.assembly(owner.assembly.name)
        rid = assembly and assembly.type_rids.get(owner.assembly.type_names[owner.rid])
        if not (assembly and rid) or member is None:
            return bool(rid)
        if member.kind == "field":
            return (rid, member.name) in zip(
                assembly.decoder.field_owners, assembly.metadata.names(Table.Field), strict=True
            )
        return any(map(self._shipped.of_original, member.methods))

    def can_use(self, member: Member) -> bool:
        return bool(self.has_metadata(member.owner, member)) and all(
            map(self._shipped.of_original, member.methods)
        )

    def has_marshalling(self, owner: Definition) -> bool | None:
        return True

    def has_array(self, element: TypeSig) -> bool | None:
        return True

    def has_instantiation(self, call: Call, methods: Sequence[int], *, invoked: bool) -> bool | None:
        return True

    def has_unshared_code(self, methods: Sequence[int]) -> bool:
        return True

    def has_type(self, call: Call) -> bool | None:
        assembly = self._shipped.assembly(call.identity.assembly or "")
        return assembly is not None and call.identity.type in assembly.type_rids
