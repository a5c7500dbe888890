"""A build's binary, symbols and mstat. Each is opened when first needed, and used only if it belongs.

A reader is imported with its file, since a question that stored tables can answer opens none.
"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ilfate.base.arrays import NONE, Bools, Ints, flags
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.base.stages import Stages, stage, stored
from ilfate.base.texts import Texts
from ilfate.builds.manifest import Manifest, Role
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.rsp import ResponseFile, parse_response_file

if TYPE_CHECKING:
    from ilfate.builds.seal import Seal
    from ilfate.formats.dgml import Dgml
    from ilfate.formats.mstat import Mstat
    from ilfate.formats.native.image import NativeImage
    from ilfate.formats.native.symbols import SymbolFile, Symbols
    from ilfate.formats.nativeformat.maps import RuntimeMaps


class NativeFiles:
    """A file that the build lacks, or that is not shown to belong to its image, is None."""

    def __init__(self, manifest: Manifest, stages: Stages) -> None:
        self.manifest, self.stages = manifest, stages

    @property
    def used(self) -> dict[Role, InputFile]:
        """The files that the answer rests on so far."""
        labels = self.stages.notes.files.keys() - self.stages.notes.left_out.keys()
        return {role: file for role, file in self.manifest.files.items() if file.label in labels}

    @property
    def left_out(self) -> dict[Role, InputError]:
        causes, files = self.stages.notes.left_out, self.manifest.files
        return {
            role: _foreign(file, causes[file.label]) for role, file in files.items() if file.label in causes
        }

    @stage
    def has(self, role: Role) -> bool:
        """Return whether the build has a binary, symbol file, mstat or response file that belongs."""
        return role in self.manifest.files and self.admit(role, self._objection(role))

    def admit(self, role: Role, objection: str | None) -> bool:
        """Every file comes through here. One of another build is left out, or refused if it was named."""
        file, notes = self.manifest.files[role], self.stages.notes
        if objection is None:
            notes.files[file.label] = None
        elif role in self.manifest.named:
            raise _foreign(file, objection)
        else:
            notes.left_out[file.label] = objection
            self.stages.warn(f"ignored {_foreign(file, objection)}")
        return objection is None

    @stored
    def _objection(self, role: Role) -> str | None:
        if role is Role.IMAGE:
            return None
        if role is Role.SYMBOLS:
            # Its id settles the matter.
            image, symbols = self.image, self._symbol_file()
            return _symbols_mismatch(symbols, image) if image else None
        # A file that an interrupted publish cut short is ruled out before it is read.
        if (doubt := self.doubt(role)) or role in (Role.RESPONSE, Role.WARNINGS):
            return doubt
        mstat = self._unchecked_mstat()
        return self._mismatch_with_symbols(mstat) or self._mismatch_with_image(mstat)

    def doubt(self, role: Role) -> str | None:
        """Return what speaks against a file, other than its contents."""
        file, mstat = self.manifest.files[role], self.manifest.files.get(Role.MSTAT)
        if self.manifest.predates_image.get(file) is False:
            return "a later publish wrote it, and did not replace this binary"
        is_orphan = role in (Role.SCAN_LOG, Role.CODEGEN_LOG) and not self.has(Role.MSTAT)
        if is_orphan and mstat and self.manifest.seal is None and file.path.parent == mstat.path.parent:
            return f"it was written together with {mstat.name}"
        return self.breaks_seal(file)

    def breaks_seal(self, file: InputFile) -> str | None:
        """Return why using a file would mix a sealed set with another."""
        if self._seal is None or (file in self._seal) == self.is_sealed:
            return None
        if self.is_sealed:
            return f"its digest is not in {self._seal.name}"
        return f"{self._seal.name} seals it with another binary"

    @cached_property
    def _seal(self) -> "Seal | None":
        if self.manifest.seal is None:
            return None
        from ilfate.builds.seal import Seal

        return Seal(self.manifest.seal)

    @property
    @stored
    def is_sealed(self) -> bool:
        """Whether the image is the sealed one. If it was signed since, its symbol file still shows that."""
        seal, files = self._seal, self.manifest.files
        if seal is None:
            return False
        if Role.IMAGE not in files or files[Role.IMAGE] in seal:
            return True
        return self.has(Role.SYMBOLS) and files[Role.SYMBOLS] in seal

    @property
    def _architecture(self) -> str | None:
        return self.manifest.rid and self.manifest.rid.rpartition("-")[2]

    @property
    @stage
    def response(self) -> ResponseFile | None:
        file = self.manifest.files[Role.RESPONSE] if self.has(Role.RESPONSE) else None
        return parse_response_file(file.text(), file.label) if file else None

    @property
    @stored
    def is_optimised(self) -> bool | None:
        return self.response and self.response.is_optimised

    @property
    @stage
    def image(self) -> "NativeImage | None":
        if not self.has(Role.IMAGE):
            return None
        from ilfate.formats.binaries import open_image

        return open_image(self.manifest.files[Role.IMAGE], self._architecture)

    @property
    @stage
    def maps(self) -> "RuntimeMaps | None":
        """What the image says about its own methods."""
        from ilfate.formats.nativeformat.header import UnknownVersionError
        from ilfate.formats.nativeformat.maps import RuntimeMaps

        try:
            return RuntimeMaps(self.image) if self.image else None
        except UnknownVersionError as error:
            if not self.has_symbols:
                raise
            self.stages.warn(f"{error.file}: {error.cause}, so its IL is not checked by MVID; upgrade ilfate")
            return None

    @property
    @stored
    def mvids(self) -> dict[str, str]:
        """The MVID of each assembly of which the image records one."""
        return {name: str(mvid) for name, mvid in self.maps.mvids.items()} if self.maps else {}

    @property
    def has_symbols(self) -> bool:
        return self.has(Role.SYMBOLS) or (self.image is not None and self.image.has_symbols)

    @property
    @stage
    def symbols(self) -> "SymbolFile | None":
        """The symbol file, or else the image's own symbols."""
        from ilfate.formats.binaries import open_symbols

        image = self.image
        if not self.has(Role.SYMBOLS):
            if image is None or not image.has_symbols:
                return None
            return open_symbols(self.manifest.files[Role.IMAGE], image.architecture, base=image.base)
        if image is None and self._symbol_file().operating_system == "win":
            self.stages.warn("no binary, and a PDB does not hold its base address, so addresses are relative")
        return self._symbol_file()

    @stage
    def _symbol_file(self) -> "SymbolFile":
        from ilfate.formats.binaries import open_symbols

        if (image := self.image) is None:
            return open_symbols(self.manifest.files[Role.SYMBOLS], self._architecture)
        return open_symbols(self.manifest.files[Role.SYMBOLS], image.architecture, base=image.base)

    @property
    @stage
    def mstat(self) -> "Mstat | None":
        return self._unchecked_mstat() if self.has(Role.MSTAT) else None

    @stage
    def _unchecked_mstat(self) -> "Mstat":
        from ilfate.formats.mstat import Mstat

        return Mstat(self.manifest.files[Role.MSTAT].buffer, self.stages)

    @stage
    def unchecked_log(self, role: Role) -> "Dgml":
        """Only for the checks themselves; see `Logs`."""
        from ilfate.formats.dgml import Dgml

        return Dgml(self.manifest.files[role].buffer, self.stages)

    def mstat_addresses(self) -> Ints:
        """Return the address of each method of an mstat that names them, from the symbols."""
        assert self.symbols is not None
        return self.symbols.code_symbols.addresses.take(self._symbol_rows())

    @stage
    def _symbol_rows(self) -> Ints:
        """Return the row of `symbols.code_symbols` that is the body of each mstat row, or NONE."""
        names = self._unchecked_mstat().methods.names
        assert self.symbols is not None and names is not None
        return _rows_by_name(self.symbols.code_symbols, names)

    def _mismatch_with_symbols(self, mstat: "Mstat") -> str | None:
        names, sizes = mstat.methods.names, mstat.methods.sizes
        if self.symbols is None or names is None:
            return None
        code, where, rows = self.symbols.code_symbols, self.symbols.buffer.name, self._symbol_rows()
        self.symbols.buffer.release()
        for row in np.flatnonzero(rows == NONE)[:1]:
            return f"its method {names[row]} has no symbol in {where}"
        known = code.sizes[rows]
        for row in np.flatnonzero((known != NONE) & (known != sizes) | (sizes > code.spans[rows]))[:1]:
            return f"{names[row]} has {sizes[row]} bytes in it, but {code.spans[rows[row]]} in {where}"
        for row in np.flatnonzero(code.managed & ~_at_any_of(code.addresses, rows))[:1]:
            return f"it has no row for {code.names[row]} of {where}"
        return None

    def _mismatch_with_image(self, mstat: "Mstat") -> str | None:
        if self.image is None or (self.symbols is not None and mstat.methods.names is not None):
            return None
        extents, sizes, where = self.image.extents, mstat.methods.sizes, self.image.buffer.name
        # Only the linker of .NET 8 and before can leave fewer bodies than rows.
        fewer = len(extents.starts) < len(sizes) and (mstat.dotnet_version or 0) <= 8
        if len(extents.starts) != len(sizes) and not fewer:
            return f"it has {len(sizes):,} methods, but {where} has {len(extents.starts):,}"
        arrange = np.unique if fewer else np.sort
        if extents.exact and not np.array_equal(arrange(extents.sizes), arrange(sizes)):
            return f"its methods' sizes differ from those in {where}"
        return None

    @property
    def body_names(self) -> Texts:
        if self.mstat is not None and self.mstat.methods.names is not None:
            return self.mstat.methods.names
        if self.symbols is None:
            return Texts.of([])
        code = self.symbols.code_symbols
        return code.names[np.flatnonzero(code.managed)]

    @property
    @stored
    def dotnet_version(self) -> int | None:
        """The major version of the framework that was compiled in."""
        if self.maps is not None:
            return self.maps.dotnet_version
        if self.mstat is not None:
            return self.mstat.dotnet_version
        versions = (entry.package_version for entry in self.manifest.assemblies if entry.name == CORELIB)
        return next((int(version.partition(".")[0]) for version in versions if version), None)

    @property
    def folds_unrelated_methods(self) -> bool | None:
        """Whether the compiler was told to fold more than the instantiations of one definition."""
        mode = self.response and self.response.value("--methodbodyfolding")
        return None if self.response is None else mode in ("", "all")


def _foreign(file: InputFile, cause: str) -> InputError:
    remedy = "use the files of one publish, or publish again"
    return InputError(file.label, f"from another build: {cause}", remedy)


def _symbols_mismatch(symbols: "SymbolFile", image: "NativeImage") -> str | None:
    # Where the linker wrote no id, the place of the code has to do.
    if (symbols.build_id or symbols.managed_code) == (image.build_id or image.managed_code):
        return None
    ours, theirs = symbols.build_id or "missing", image.build_id or "missing"
    return f"its id is {ours}, and that of {image.buffer.name} is {theirs}"


def _rows_by_name(code: "Symbols", names: Texts) -> Ints:
    # The compiler writes both in one order, and the linker seldom changes it.
    rows = np.flatnonzero(code.managed)
    if len(rows) == len(names) and code.names[rows].joined() == names.joined():
        return rows
    # Where the linker folded, later names at an address count as aliases, yet each has an mstat row.
    rows = np.flatnonzero(_at_any_of(code.addresses, code.managed))
    found = dict(zip(code.names[rows], rows.tolist(), strict=True))
    return np.array([found.get(name, NONE) for name in names], np.int64)


def _at_any_of(rising_addresses: Ints, rows: Ints | Bools) -> Bools:
    """Return which symbols share an address with one of these."""
    firsts = np.searchsorted(rising_addresses, rising_addresses)
    return flags(firsts[rows], len(firsts))[firsts]
