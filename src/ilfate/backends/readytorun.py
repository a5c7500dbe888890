"""The precompiled code of a ReadyToRun build, as rows of the one table of bodies."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.base.arrays import NONE, Bools
from ilfate.base.stages import stage
from ilfate.formats.ecma335.decoder import CORELIB, Decoder
from ilfate.formats.ecma335.schema import RID_MASK, Table
from ilfate.formats.readytorun.file import Body, ReadyToRun
from ilfate.formats.readytorun.layout import byte_counts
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

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self.stages = inputs, inputs.stages

    @stage
    def file(self, name: str) -> ReadyToRun | None:
        """Return an assembly's precompiled side; None if it is only IL, or not in the build."""
        assembly = self._inputs.assembly(name)
        if assembly is None or not assembly.is_ready_to_run:
            return None
        return ReadyToRun(assembly.pe, Module(assembly.name, assembly.decoder), self._decoder)

    def _decoder(self, name: str) -> Decoder | None:
        assembly = self._inputs.assembly(name)
        return None if assembly is None else assembly.decoder

    def _files_of(self, names: Iterable[str]) -> list[ReadyToRun]:
        return [file for file in map(self.file, names) if file is not None]

    @property
    def rid(self) -> str | None:
        files = map(self.file, self._inputs.application)
        return next((f"{file.operating_system}-{file.architecture}" for file in files if file), None)

    def definition(self, method: MethodHandle) -> MethodIdentity | None:
        """Return the definition behind a handle, with its token, if its assembly is at hand."""
        assembly = self._inputs.assembly(method.module.name)
        if assembly is None or method.module.decoder is not assembly.decoder:
            return None
        if method.token >> 24 == Table.MethodDef:
            return assembly.identity(method.token & RID_MASK)
        found = self._inputs.resolver.method(assembly, method.token)
        return None if found is None else found.assembly.identity(found.rid)

    def bodies(self, names: Iterable[str]) -> PrecompiledBodies:
        """Return the code in the files of some assemblies."""
        return self._bodies(*names)

    @stage
    def _bodies(self, *names: str) -> PrecompiledBodies:
        code = [(file, body) for file in self._files_of(names) for body in file.bodies]
        return PrecompiledBodies(code, [self.definition(body.method) for _, body in code])

    def byte_counts(self, name: str) -> dict[str, int]:
        """Return what the bytes of an assembly's file are for. They add up to its size."""
        assembly = self._inputs.assembly(name)
        if assembly is None:
            return {}
        return byte_counts(assembly.pe, assembly.body_offsets[assembly.body_offsets != NONE], self.file(name))

    def observe(self, owned: Ownership, asked: Bools) -> Observations:
        return Observations(owned.catalog.has_il, ready_to_run=True)

    def inliners(self, owned: Ownership) -> Inliners | None:
        # The application may have inlined the framework, but never the other way round.
        names = [*self._inputs.application, *owned.catalog.assemblies]
        found: dict[int, dict[tuple[str | None, int | None], MethodIdentity]] = {}
        for file in self._files_of(dict.fromkeys(names)):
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
                method = None if handle is None else owned.catalog.by_token(handle.module.name, handle.token)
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
