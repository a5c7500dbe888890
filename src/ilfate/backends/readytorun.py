"""The precompiled code of a ReadyToRun build, as rows of the one table of bodies."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ilfate.backends.shipped import ShippedAssemblies
from ilfate.base.arrays import Bools
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.base.stages import stage
from ilfate.formats.ecma335.decoder import CORELIB, Decoder
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.pe import PeFile
from ilfate.formats.readytorun.file import Body, ReadyToRun, component_mvids, composite_name
from ilfate.formats.readytorun.signatures import MethodHandle, Module
from ilfate.formats.signatures import Arguments, BodyRole, definition_of
from ilfate.index.bodies import ListedBodies
from ilfate.index.catalog import Catalog
from ilfate.index.correlations import Backend, Inliners
from ilfate.index.fates import Observations
from ilfate.index.model import NativeSymbol
from ilfate.index.ownership import Ownership
from ilfate.index.sources import AssemblySource
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.resolution import Definition, Resolver

_NON_VERSIONABLE = "System.Runtime.Versioning.NonVersionableAttribute"


class PrecompiledBodies(ListedBodies):
    """Each file counts its addresses from its own start, so one address may lie in several rows."""

    def __init__(self, code: Sequence[tuple[ReadyToRun, Body]], methods: list[MethodIdentity | None]) -> None:
        ranges = [NativeSymbol(None, body.address, body.size) for _, body in code]
        super().__init__(ranges, methods, provenance="ready_to_run")
        self.code = code
        """For each row, the file that holds it and the body, whose `method` has the type arguments."""

    def arguments(self, row: int) -> Arguments:
        method = self.code[row][1].method
        return definition_of(method.owner)[1] if method.owner else (), method.method_arguments

    def async_part(self, row: int) -> BodyRole | None:
        return "async_variant" if self.code[row][1].method.is_async_variant else None

    def rows_at(self, address: int) -> list[int]:
        if not 0 <= address < 1 << 32:
            return []
        rows: list[int] = np.flatnonzero(
            (self.addresses <= address) & (address < self.addresses + self.sizes)
        ).tolist()
        return rows

    def row_at(self, address: int) -> int | None:
        """Return the row whose range holds an address, if no other file has code there too."""
        rows = self.rows_at(address)
        return rows[0] if len(rows) == 1 else None


class Precompiled(Backend):
    """The assemblies of a build, each read when it is first asked about."""

    def __init__(self, shipped: ShippedAssemblies, composites: Sequence[InputFile]) -> None:
        self.shipped, self._inputs, self.stages = shipped, shipped.inputs, shipped.stages
        self._composites = {file.name: file for file in composites}

    @stage
    def file(self, name: str) -> ReadyToRun | None:
        """Return what holds an assembly's code; None if it is only IL, or not in the build."""
        assembly = self.shipped.assembly(name)
        if assembly is None or not assembly.is_ready_to_run:
            return None
        if (image := composite_name(assembly.pe)) is None:
            return ReadyToRun(assembly.pe, Module(assembly.name, assembly.decoder), self._decoder)
        if image not in self._composites:
            raise InputError(
                assembly.file.label, f"its code is in {image}, which is missing", "give the publish folder"
            )
        if assembly.mvid not in component_mvids(self.image(image).pe):
            raise InputError(
                assembly.file.label, f"of another build than {image}", "use the files of one publish"
            )
        return self.image(image)

    @stage
    def image(self, file_name: str) -> ReadyToRun:
        self.stages.notes.files[self._composites[file_name].label] = None
        return ReadyToRun(PeFile(self._composites[file_name].buffer), None, self._decoder)

    def _decoder(self, name: str) -> Decoder | None:
        assembly = self.shipped.assembly(name)
        return None if assembly is None else assembly.decoder

    def _files_of(self, names: Iterable[str]) -> list[ReadyToRun]:
        return [file for file in dict.fromkeys(map(self.file, names)) if file is not None]

    @property
    def rid(self) -> str | None:
        files = map(self.file, self._inputs.application)
        return next((f"{file.operating_system}-{file.architecture}" for file in files if file), None)

    def shipped_definition(self, method: MethodHandle) -> Definition | None:
        assembly = self.shipped.assembly(method.module.name)
        if assembly is None or method.module.decoder is not assembly.decoder:
            return None
        if method.token >> 24 == Table.MethodDef:
            return Definition(assembly, method.token & RID_MASK)
        return self._resolver.method(assembly, method.token)

    @property
    @stage
    def _resolver(self) -> Resolver:
        return Resolver(self.shipped.assembly)

    def definition(self, method: MethodHandle) -> MethodIdentity | None:
        """Return the definition behind a handle, with its token in the original, if that is at hand."""
        if (found := self.shipped_definition(method)) is None:
            return None
        assembly, rid = self.shipped.original(found)
        return assembly.identity(rid)

    def bodies(self, names: Iterable[str]) -> PrecompiledBodies:
        """Return the code in the files of some assemblies. Of a composite image, that is their own."""
        return self._bodies(*names)

    @stage
    def _bodies(self, *names: str) -> PrecompiledBodies:
        code = [
            (file, body) for name in names if (file := self.file(name)) for body in self.code_of(file, name)
        ]
        return PrecompiledBodies(code, [self.definition(body.method) for _, body in code])

    def code_of(self, file: ReadyToRun, name: str) -> Sequence[Body]:
        return self._by_assembly(file).get(name, ()) if file.is_composite else file.bodies

    @stage
    def _by_assembly(self, image: ReadyToRun) -> dict[str, list[Body]]:
        """An instantiation of a generic from outside the image counts for the image's main assembly."""
        inside, found = (
            [image.module_at(number).name for number, _ in image.components],
            dict[str, list[Body]](),
        )
        main = next((name for name in self.shipped.names if name in inside), "")
        for body in image.bodies:
            name = body.method.module.name
            found.setdefault(name if name in inside and self.shipped.assembly(name) else main, []).append(
                body
            )
        return found

    def observe(self, owned: Ownership, asked: Bools) -> Observations:
        return Observations(owned.catalog.has_il, ready_to_run=True)

    def inliners(self, owned: Ownership) -> Inliners | None:
        # The application may have inlined the framework, but never the other way round.
        names = [*self._inputs.application, *owned.catalog.assemblies]
        found: dict[int, dict[tuple[str | None, int | None], MethodIdentity]] = {}
        if not (files := self._files_of(dict.fromkeys(names))):
            return None
        for file in files:
            if not file.has_inlining_data:
                self.stages.warn(
                    f"{file.buffer.name}: its inlining data was stripped, so inliners are unknown"
                )
                return None
            for inlinee, rows, complete in file.inliner_lists:
                if not complete:
                    self.stages.warn(
                        f"{file.buffer.name}: inlining across version bubbles is left out of the inliners"
                    )
                handle = None if inlinee is None else file.method_at(inlinee)
                known = (
                    self.definition(handle) if handle and owned.catalog.named(handle.module.name) else None
                )
                method = owned.catalog.by_token(known.assembly, known.token or 0) if known else None
                if method is not None:
                    inliners = filter(None, (self.definition(file.method_at(row)) for row in rows))
                    found.setdefault(method, {}).update(
                        {(each.assembly, each.token): each for each in inliners}
                    )
        lists = {method: tuple(inliners.values()) for method, inliners in found.items()}
        return {**lists, **dict.fromkeys(_unrecorded(owned.catalog))}


def _unrecorded(catalog: Catalog) -> Iterator[int]:
    """Yield the methods that promise never to change, so that nobody keeps track of who inlined them."""
    for source, start in catalog.named(CORELIB):
        if isinstance(source, AssemblySource):
            positions = map(source.position, source.assembly.attributed(_NON_VERSIONABLE).tolist())
            yield from (start + position for position in positions if position is not None)
