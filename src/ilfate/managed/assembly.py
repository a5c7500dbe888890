"""One managed assembly: its types and methods by row number, decoded when asked for."""

import uuid
from collections.abc import Sequence
from enum import IntFlag
from functools import cached_property

import numpy as np

from ilfate.base.arrays import NONE, Ints, distinct
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.base.ids import Token
from ilfate.base.stages import Stages
from ilfate.formats.ecma335.decoder import CORELIB, Decoder
from ilfate.formats.ecma335.il import MethodBody, read_body
from ilfate.formats.ecma335.metadata import Metadata, cli_header
from ilfate.formats.ecma335.schema import RID_MASK, Table, make_token
from ilfate.formats.signatures import Signature
from ilfate.formats.webcil import open_container
from ilfate.managed.frameworks import is_framework_name
from ilfate.managed.generated import written
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.patterns import Pattern
from ilfate.managed.source_lines import SourceLines

_STRIPPED_IL, _STAND_IN = 0x200, 2
_REFERENCE_ASSEMBLY = "System.Runtime.CompilerServices.ReferenceAssemblyAttribute"


class MethodFlags(IntFlag):
    """ECMA-335 II.23.1.10."""

    ACCESS_MASK = 0x0007
    STATIC = 0x0010
    FINAL = 0x0020
    VIRTUAL = 0x0040
    NEW_SLOT = 0x0100
    ABSTRACT = 0x0400
    PINVOKE = 0x2000


class ImplFlags(IntFlag):
    """ECMA-335 II.23.1.11."""

    CODE_TYPE_MASK = 0x0003
    NO_INLINING = 0x0008
    SYNCHRONIZED = 0x0020
    AGGRESSIVE_INLINING = 0x0100
    AGGRESSIVE_OPTIMIZATION = 0x0200
    ASYNC = 0x2000


def is_ready_to_run(buffer: Buffer) -> bool:
    """Return whether a managed PE file holds precompiled code too."""
    return cli_header(open_container(buffer)).uint(64, 4, "the CLI header") != 0


class Assembly:
    """Lists and columns are indexed by row number (`rid`), and so have an unused first cell."""

    def __init__(self, file: InputFile, pdbs: Sequence[InputFile] = ()) -> None:
        """`pdbs` may hold its own, if that is neither embedded nor beside it."""
        self.file, self._pdbs = file, pdbs
        self.stages = Stages(lambda: (file.on_disk, file.version))
        """For tables that rest on this file alone."""
        self.pe = open_container(file.buffer)
        self.metadata = Metadata.of(self.pe)
        if not self.metadata.count(Table.Assembly):
            raise InputError(file.label, "a module without an assembly manifest", "give the assembly itself")
        self.name = self.metadata.string(self.metadata.cells(Table.Assembly, "Name")[1])
        self.decoder = Decoder(self.metadata, self.name)
        self.method_count = self.metadata.count(Table.MethodDef)
        self._by_type: dict[str, dict[int, list[int]]] = {}
        self._methods_by_name: dict[int, dict[str, list[int]]] = {}
        self._overloads: dict[tuple[int, str], dict[Signature, int]] = {}

    def __repr__(self) -> str:
        return f"Assembly({self.file.label!r})"

    @property
    def version(self) -> str:
        return ".".join(map(str, self.metadata.version(Table.Assembly, 1)))

    @property
    def mvid(self) -> uuid.UUID | None:
        return self.metadata.guid(self.metadata.cells(Table.Module, "Mvid")[-1])

    @property
    def references(self) -> list[str]:
        """The simple names of the assemblies that this one refers to."""
        return self.metadata.names(Table.AssemblyRef)[1:]

    @property
    def entry_point(self) -> int | None:
        """The row of `Main`."""
        token = cli_header(self.pe).uint(20, 4, "the CLI header")
        return self.metadata.rid(token, Table.MethodDef) if token >> 24 == Table.MethodDef else None

    @property
    def is_reference_assembly(self) -> bool:
        """Whether this is the stand-in for compiling against, whose rows and bodies are not the real ones."""
        own = self.metadata.column(Table.CustomAttribute, "Parent") >> 24 == Table.Assembly
        constructors = self.metadata.column(Table.CustomAttribute, "Type")[own].tolist()
        return any(self._constructs(token, _REFERENCE_ASSEMBLY) for token in set(constructors))

    @property
    def is_ready_to_run(self) -> bool:
        return is_ready_to_run(self.file.buffer)

    @property
    def type_names(self) -> list[str]:
        return self.decoder.type_names

    @property
    def method_owners(self) -> list[int]:
        return self.decoder.method_owners

    @cached_property
    def method_names(self) -> list[str]:
        return self.metadata.names(Table.MethodDef)

    @cached_property
    def type_rids(self) -> dict[str, int]:
        return {name: rid for rid, name in enumerate(self.type_names) if rid}

    @cached_property
    def forwarders(self) -> dict[str, str | None]:
        """For each type that lives elsewhere now, the assembly to look in."""
        return {exported.name: exported.assembly for exported in self.decoder.exported_types[1:]}

    def base_type(self, type_rid: int) -> int | None:
        """Return the token of the class that a type extends."""
        return self.metadata.cells(Table.TypeDef, "Extends")[type_rid] or None

    def interfaces(self, type_rid: int) -> list[int]:
        """Return the tokens of the interfaces that a type itself lists."""
        return self._of_type(type_rid, Table.InterfaceImpl, "Interface")

    def method_impls(self, type_rid: int) -> list[tuple[int, int]]:
        """Return a type's explicit overrides: the token of each declaration, and that of its body."""
        declarations = self._of_type(type_rid, Table.MethodImpl, "MethodDeclaration")
        return list(zip(declarations, self._of_type(type_rid, Table.MethodImpl, "MethodBody"), strict=True))

    def _of_type(self, type_rid: int, table: Table, column: str) -> list[int]:
        groups = self._by_type.get(column)
        if groups is None:
            groups = self._by_type[column] = {}
            cells = self.metadata.cells
            for owner, cell in zip(cells(table, "Class"), cells(table, column), strict=True):
                groups.setdefault(owner, []).append(cell)
        return groups.get(type_rid, [])

    def methods_of(self, type_rid: int) -> range:
        starts = self.metadata.cells(Table.TypeDef, "MethodList")
        return range(
            starts[type_rid], starts[type_rid + 1] if type_rid + 1 < len(starts) else self.method_count + 1
        )

    def methods_named(self, type_rid: int, name: str) -> Sequence[int]:
        """Return the rows of a type's overloads of one name."""
        by_name = self._methods_by_name.get(type_rid)
        if by_name is None:
            by_name = self._methods_by_name[type_rid] = {}
            for rid in self.methods_of(type_rid):
                by_name.setdefault(self.method_names[rid], []).append(rid)
        return by_name.get(name, ())

    def method_with(self, type_rid: int, name: str, signature: Signature) -> int | None:
        """Return the row of a type's method of this name and signature."""
        rids = self.methods_named(type_rid, name)
        if len(rids) == 1:
            return rids[0] if self.signature(rids[0]) == signature else None
        if (type_rid, name) not in self._overloads:
            self._overloads[type_rid, name] = {self.signature(rid): rid for rid in reversed(rids)}
        return self._overloads[type_rid, name].get(signature)

    def is_async(self, rid: int) -> bool:
        """Return whether the code generator, and no state machine, makes a method asynchronous."""
        return bool(self.metadata.cells(Table.MethodDef, "ImplFlags")[rid] & ImplFlags.ASYNC.value)

    def signature(self, rid: int) -> Signature:
        return self.decoder.signature(self.signature_offsets[rid])

    @cached_property
    def signature_offsets(self) -> list[int]:
        return self.metadata.cells(Table.MethodDef, "Signature")

    @cached_property
    def generic_parameter_rows(self) -> dict[int, list[int]]:
        """The GenericParam rows of each TypeDef or MethodDef token that has any."""
        rows: dict[int, list[int]] = {}
        for row, owner in enumerate(self.metadata.cells(Table.GenericParam, "Owner")[1:], 1):
            rows.setdefault(owner, []).append(row)
        return rows

    @cached_property
    def generic_parameters(self) -> dict[int, tuple[str, ...]]:
        """Their names."""
        name = self.metadata.names(Table.GenericParam).__getitem__
        return {owner: tuple(map(name, rows)) for owner, rows in self.generic_parameter_rows.items()}

    @cached_property
    def lines(self) -> SourceLines:
        return SourceLines(self.file, self.pe, self._pdbs)

    @cached_property
    def has_lines(self) -> bool:
        """Whether its methods are listed with their lines. Only some copies of the framework have PDBs."""
        return not is_framework_name(self.name) and self.lines.available

    def identity(self, rid: int) -> MethodIdentity:
        owner, token = self.method_owners[rid], make_token(Table.MethodDef, rid)
        names, type_name, name = self.generic_parameters, self.type_names[owner], self.method_names[rid]
        of_type = names.get(make_token(Table.TypeDef, owner), ())
        signature = self.signature(rid).named(of_type, names.get(token, ()))
        start = self.lines.start(rid) if self._needs_line(type_name, name) and self.has_lines else None
        return MethodIdentity(
            self.name, type_name, name, signature, Token(token), start.line if start else None
        )

    def _needs_line(self, type_name: str, name: str) -> bool:
        """A lambda has no name, and the state machines of overloads have the same."""
        if (found := written(type_name, name)) is None:
            return False
        if found.part is not None:
            return found.part.kind == "lambda"
        owner = self.type_rids.get(found.type)
        return name == "MoveNext" and owner is not None and len(self.methods_named(owner, found.name)) > 1

    def select(self, pattern: Pattern) -> list[int]:
        """Return the rows of the methods that a pattern selects."""
        if not pattern.matches_assembly(self.name):
            return []
        if pattern.position:
            return self.lines.methods_at(*pattern.position)
        owners, names = self.method_owners[1:], self.method_names[1:]
        found = pattern.select_named(self.type_names, owners, names, lambda n: self.identity(n + 1))
        return [n + 1 for n in found]

    @cached_property
    def body_offsets(self) -> Ints:
        """The file offset of each method's IL header, or NONE for a method without IL."""
        rvas = self.metadata.column(Table.MethodDef, "RVA")
        is_il = self.metadata.column(Table.MethodDef, "ImplFlags") & ImplFlags.CODE_TYPE_MASK == 0
        # An RVA in no section is left past the end of the file, where reading it fails.
        offsets = np.full(len(rvas), len(self.file.buffer))
        for section in self.pe.sections:
            inside = (rvas >= section.rva) & (rvas < section.rva + section.file_size)
            offsets[inside] = rvas[inside] - section.rva + section.file_offset
        return np.where((rvas > 0) & is_il, offsets, NONE)

    def body(self, rid: int) -> MethodBody | None:
        offset = int(self.body_offsets[rid])
        body = None if offset == NONE else read_body(self.file.buffer, offset)
        return None if body and len(body.code) == _STAND_IN and self.is_il_stripped else body

    @cached_property
    def is_il_stripped(self) -> bool:
        """Whether crossgen2 left only a stand-in for the IL of each method that it compiled."""
        what, header = "the ReadyToRun header", cli_header(self.pe).uint(64, 4, "the CLI header")
        return bool(header and self.pe.at(header, None, what).uint(8, 4, what) & _STRIPPED_IL)

    @cached_property
    def has_runtime_async(self) -> bool:
        """Whether it is for .NET 11 or later, where a method that returns a task can have two signatures."""
        names = self.metadata.names(Table.AssemblyRef)
        rows = [
            (Table.AssemblyRef, row) for row, name in enumerate(names) if name in ("System.Runtime", CORELIB)
        ]
        return any(self.metadata.version(*row)[0] >= 11 for row in rows or [(Table.Assembly, 1)])

    @cached_property
    def resources(self) -> dict[str, Buffer]:
        """The embedded ones, by name."""
        table, cells, what = Table.ManifestResource, self.metadata.cells, "a resource"
        rva, size = cli_header(self.pe).unpack("<II", 24, "the CLI header")
        rows = zip(
            self.metadata.names(table), cells(table, "Offset"), cells(table, "Implementation"), strict=True
        )
        offsets = {name: offset for name, offset, elsewhere in list(rows)[1:] if not elsewhere}
        area = self.pe.at(rva, size, what) if offsets else self.file.buffer
        return {name: area.window(at + 4, area.uint(at, 4, what), what) for name, at in offsets.items()}

    def attribute_rows(self, attribute: str) -> Ints:
        """Return the CustomAttribute rows of an attribute that is neither nested nor generic."""
        constructors = self.metadata.column(Table.CustomAttribute, "Type")
        wanted = [token for token in distinct(constructors).tolist() if self._constructs(token, attribute)]
        return np.flatnonzero(np.isin(constructors, wanted))

    def _constructs(self, constructor: int, attribute: str) -> bool:
        metadata, rid = self.metadata, constructor & RID_MASK
        if constructor >> 24 == Table.MethodDef:
            return self.type_names[self.method_owners[rid]] == attribute
        parent = metadata.column(Table.MemberRef, "Class").item(rid)
        # An attribute's own row is enough, and spares decoding the name of every other type.
        return parent >> 24 == Table.TypeRef and all(
            metadata.string(metadata.column(Table.TypeRef, part).item(parent & RID_MASK)) == wanted
            for part, wanted in zip(("Name", "Namespace"), attribute.rsplit(".", 1)[::-1], strict=True)
        )

    def attribute_values(self, attribute: str) -> list[tuple[int, bytes]]:
        """Return the token of everything that bears this attribute, with its encoded arguments."""
        rows = self.attribute_rows(attribute)
        parents, values = (self.metadata.column(Table.CustomAttribute, c)[rows] for c in ("Parent", "Value"))
        return list(zip(parents.tolist(), map(self.metadata.blob, values.tolist()), strict=True))

    def attributed(self, attribute: str) -> Ints:
        """Return the tokens of everything that bears this attribute."""
        return self.metadata.column(Table.CustomAttribute, "Parent")[self.attribute_rows(attribute)]
