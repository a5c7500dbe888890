"""What a Native AOT image has of a subject."""

from collections.abc import Sequence

import numpy as np

from ilfate.backends.sizes import accounted_items
from ilfate.base.arrays import NONE, Ints
from ilfate.build import Build
from ilfate.formats.signatures import GenericInstance, definition_of
from ilfate.index import labels
from ilfate.index.instantiations import Instantiation
from ilfate.index.mangling import (
    is_compiler_made,
    symbol_prefixes,
)
from ilfate.index.model import Fate
from ilfate.managed.display import full_type_name
from ilfate.managed.matching import Named
from ilfate.queries.why.nodes import (
    arguments_of,
    compiled_types,
    declared_at,
    definitions_of,
    describe,
    identity_of,
    log_of,
    method_nodes,
)
from ilfate.queries.why.reasons import SubjectNodes
from ilfate.queries.why.subjects import FEW_TYPES, Subject, type_prefixes


class CompiledContents:
    """What the image has of a subject: rows of the table of `bodies`, and of the mstat's `types`."""

    def __init__(self, build: Build, subject: Subject) -> None:
        self._build, self._subject = build, subject
        self._keys, self._methods = set(subject.types), {match.identity for match in subject.matches}
        bodies, mstat, compiled = build.bodies, build.native.mstat, compiled_types(build)
        rows = [row for key in subject.types for row in bodies.by_type.get(key, ())]
        taken = self._taken(
            [declared_at(build, row) for row in rows], [bodies.names[row] or "" for row in rows]
        )
        self.bodies = [rows[position] for position in taken]
        keys = () if subject.kind == "method" else subject.types
        self.types = [row for assembly, name in keys for row in compiled.rows.get(assembly, {}).get(name, ())]
        if subject.is_instantiation and mstat is not None:
            sigs = {row: mstat.decoder.type(compiled.tokens.item(row)) for row in self.types}
            self.types = [
                row for row in sigs if subject.pattern.matches_instantiation(definition_of(sigs[row])[1])
            ]

    def _taken(self, methods: Sequence[Named | None], texts: Sequence[str]) -> list[int]:
        """Return the positions of the subject's own among some methods with their labels."""
        found = [position for position, method in enumerate(methods) if method and self._takes(method)]
        if not self._subject.is_instantiation:
            return found
        # What was inlined or folded has only its symbol.
        pattern, runs_on = self._subject.pattern, Instantiation(self._subject.pattern, None, ()).runs_on
        pairs = zip(found, arguments_of(self._build, [texts[position] for position in found]), strict=True)
        return [n for n, arguments in pairs if pattern.matches_instantiation(*arguments) or runs_on(texts[n])]

    def _takes(self, method: Named) -> bool:
        pattern, is_listed = self._subject.pattern, (method.assembly, method.type) in self._keys
        if self._subject.kind == "method":
            return is_listed and identity_of(method) in self._methods
        return is_listed or (pattern.matches_assembly(method.assembly) and pattern.matches_type(method.type))

    @property
    def exists(self) -> bool:
        return bool(self.bodies or self.types)

    @property
    def size(self) -> int:
        """Its bytes, as `size` counts them."""
        if self._subject.kind != "method":
            items = accounted_items(self._build)
            return int(items.sizes[items.matching(self._subject.pattern)].sum())
        bodies, mstat = self._build.bodies, self._build.native.mstat
        if mstat is None:
            return int(bodies.sizes[self.bodies].clip(0).sum())
        table, rows = mstat.methods, bodies.mstat_rows[self.bodies]
        return int((table.sizes + table.gc_info_sizes + table.eh_info_sizes)[rows[rows != NONE]].sum())

    def instantiations(self) -> tuple[str, ...]:
        build, mstat = self._build, self._build.native.mstat
        if self._subject.kind != "type" or mstat is None:
            symbols = [name for row in self.bodies if "<" in (name := build.bodies.names[row] or "")]
            found = describe(build, symbols, [True] * len(symbols))
            return tuple(sorted({node.name for node in found if node.method}))
        # A static class has code but no type data.
        rows = build.bodies.mstat_rows[self.bodies]
        types = [
            mstat.decoder.method(token).owner for token in mstat.methods.tokens[rows[rows != NONE]].tolist()
        ]
        types += map(mstat.decoder.type, mstat.types.tokens[self.types].tolist())
        outermost = min((name.count("+") for _, name in self._subject.types), default=0)
        generic = (sig for sig in types if isinstance(sig, GenericInstance))
        return tuple(
            sorted({full_type_name(sig) for sig in generic if sig.definition.name.count("+") == outermost})
        )

    def nodes(self) -> SubjectNodes:
        """Return its nodes in the log."""
        build, subject, log = self._build, self._subject, log_of(self._build)
        texts = compiled_types(build).labels.texts[np.array(self.types, np.int64)]
        # The start-up code needs each module's own type, which explains nothing.
        variants = [
            label for text in texts if "__Module_" not in text for label in labels.type_variants(text)
        ]
        # A saving needs the inlined methods too, but a chain can as well end at one that has a body.
        all_compiled = all(match.fate is Fate.COMPILED for match in subject.matches)
        rows = self.bodies if all_compiled and not subject.is_instantiation and not log.is_full else []
        symbols = [build.bodies.names[row] or "?" for row in rows if _is_written(build.bodies.declared[row])]
        types, methods = np.split(log.find(variants + symbols), [len(variants)])
        if not (has_code := bool((methods != NONE).any())):
            methods, has_code = self._scanned()
        is_created = np.fromiter(map(labels.is_created_type, variants), np.bool_) & (types != NONE)
        nodes = np.append(methods, types)
        return SubjectNodes(nodes[nodes != NONE], types[is_created], has_code)

    def _scanned(self) -> tuple[Ints, bool]:
        build, types = self._build, self._subject.types
        assemblies = sorted({assembly for assembly, _ in types})
        # Each prefix costs a pass.
        if self._subject.kind in ("method", "type") and len(types) <= FEW_TYPES:
            prefixes = type_prefixes(build, types)
        else:
            prefixes = [
                each for name in assemblies for each in symbol_prefixes(name, build.native.dotnet_version)
            ]
        found = method_nodes(build, prefixes, assemblies)
        methods = [method if _is_written(method) else None for method in definitions_of(build, found.symbols)]
        rows = self._taken(methods, found.labels)
        bodies = build.bodies.rows_named([found.symbols[row] for row in rows])
        return found.nodes[rows], bool((bodies != NONE).any())


def _is_written(method: Named | None) -> bool:
    return method is not None and not is_compiler_made(method.assembly or "", method.name)
