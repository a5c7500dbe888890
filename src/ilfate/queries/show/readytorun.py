"""The bodies of a ReadyToRun method. Its calls go through cells that name what they will hold."""

from functools import partial

from msgspec.structs import replace

from ilfate.backends.readytorun import PrecompiledBodies
from ilfate.build import Build
from ilfate.formats.readytorun.file import Body, ReadyToRun
from ilfate.formats.readytorun.signatures import MethodHandle
from ilfate.formats.signatures import Variables
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.managed.display import full_type_name, method_name
from ilfate.managed.identity import MethodIdentity
from ilfate.managed.il_listing import InstantiatedMethod, method_of_token, quoted
from ilfate.managed.statements import Statement
from ilfate.queries.show.machine_code import instructions_of
from ilfate.queries.show.results import NativeBody, Target


class ReadyToRunCode:
    def __init__(self, build: Build, index: ManagedNativeIndex, *, disassemble: bool) -> None:
        self._build, self._index, self._ownership, self._disassemble = (
            build,
            index,
            index.ownership,
            disassemble,
        )

    def bodies(self, method: int) -> list[NativeBody]:
        table = self._ownership.bodies
        assert isinstance(table, PrecompiledBodies)
        rows = [(row, table.declared[row]) for row in self._ownership.rows(method)]
        return [
            replace(self._body(*table.code[row], owner), role=self._index.role(method, row))
            for row, owner in rows
            if isinstance(owner, MethodIdentity)
        ]

    def _body(self, file: ReadyToRun, body: Body, method: MethodIdentity) -> NativeBody:
        funclets, found = tuple(file.funclets(body)), None
        if self._disassemble:
            # The map is of the IL as it was after any trimming.
            shipped = self._build.precompiled and self._build.precompiled.shipped_definition(body.method)
            pdb, rid = (shipped.assembly.lines, shipped.rid) if shipped else (None, 0)
            lines = [
                (at, Statement(None, None if il is None or pdb is None else pdb.at(rid, il)))
                for at, il in file.il_offsets(body)
            ]
            code, target = bytes(file.code(body).view), partial(self._target, file, method.variables)
            found = instructions_of(file.architecture, body.address, code, funclets, lines, target)
        name = method_name(method, body.method.type_arguments, body.method.method_arguments)
        return NativeBody(name, None, body.address, body.size, funclets=funclets, instructions=found)

    def _target(self, file: ReadyToRun, variables: Variables, address: int) -> Target:
        cell = file.import_at(address)
        if cell is None:
            return Target(address)
        subject = method = None
        if cell.method is not None and (called := self._method(cell.method)) is not None:
            subject, method = called.name(variables), called.method
        elif cell.method is not None:
            subject = f"method {cell.method.token:#010x} of {cell.method.module.name}"
        elif cell.type is not None:
            subject = full_type_name(cell.type, variables)
        elif cell.field is not None:
            subject = f"{full_type_name(cell.field.owner, variables)}::{cell.field.name}"
        elif cell.string is not None:
            subject = quoted(cell.string)
        return Target(address, " ".join(filter(None, (cell.role, subject))), method)

    def _method(self, handle: MethodHandle) -> InstantiatedMethod | None:
        if handle.module.decoder is None or self._build.precompiled is None:
            return None
        written = method_of_token(handle.module.decoder, handle.token)
        return InstantiatedMethod(
            self._build.precompiled.definition(handle) or written.method,
            handle.type_arguments or written.type_arguments,
            handle.method_arguments,
        )
