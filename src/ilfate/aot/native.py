"""A build's files other than its IL. Each is opened when first needed, and checked against the others."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from ilfate.aot.mangling import CORELIB_PREFIX
from ilfate.aot.manifest import Manifest, Role
from ilfate.base.arrays import NONE, Bools, Ints, flags
from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.formats.dgml import Dgml, Wanted
from ilfate.formats.ecma335.decoder import CORELIB
from ilfate.formats.mstat import Mstat
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.open import open_image, open_symbols
from ilfate.formats.native.symbols import SymbolFile, Symbols
from ilfate.formats.nativeformat.header import UnknownVersionError
from ilfate.formats.nativeformat.maps import RuntimeMaps
from ilfate.formats.rsp import ResponseFile, parse_response_file

SAME_PUBLISH = "use the files of one publish, or publish again"


class NativeFiles:
    """A file that the build lacks is None."""

    def __init__(self, manifest: Manifest, warn: Callable[[str], None]) -> None:
        self.manifest = manifest
        self._warn = warn
        self._symbol_rows: dict[Mstat, Ints] = {}
        self.used: dict[Role, InputFile] = {}
        """The files that have been read so far."""

    def _file(self, role: Role) -> InputFile | None:
        file = self.manifest.files.get(role)
        if file is not None:
            self.used[role] = file
        return file

    def _buffer(self, role: Role) -> Buffer | None:
        file = self._file(role)
        return None if file is None else file.buffer

    @property
    def _architecture(self) -> str | None:
        return self.manifest.rid and self.manifest.rid.rpartition("-")[2]

    @cached_property
    def response(self) -> ResponseFile | None:
        file = self._file(Role.RESPONSE)
        return None if file is None else parse_response_file(file.text(), file.label)

    @cached_property
    def image(self) -> NativeImage | None:
        buffer = self._buffer(Role.IMAGE)
        return None if buffer is None else open_image(buffer, self._architecture)

    @cached_property
    def maps(self) -> RuntimeMaps | None:
        """What the image says about its own methods."""
        if self.image is None:
            return None
        try:
            return RuntimeMaps(self.image)
        except UnknownVersionError as error:
            if not self.has_symbols:
                raise
            self._warn(f"{error.file}: {error.cause}, so its IL is not checked by MVID; upgrade ilfate")
            return None

    @property
    def has_symbols(self) -> bool:
        return Role.SYMBOLS in self.manifest.files or (self.image is not None and self.image.has_symbols)

    @cached_property
    def symbols(self) -> SymbolFile | None:
        image, buffer = self.image, self._buffer(Role.SYMBOLS)
        if image is None:
            alone = None if buffer is None else open_symbols(buffer, self._architecture)
            if alone is not None and alone.operating_system == "win":
                self._warn("no binary, and a PDB does not hold its base address, so addresses are relative")
            return alone
        own = open_symbols(image.buffer, image.architecture, base=image.base) if image.has_symbols else None
        symbols = own if buffer is None else open_symbols(buffer, image.architecture, base=image.base)
        # Where the linker wrote no id, the place of the code has to do.
        if symbols and (symbols.build_id or symbols.managed_code) != (image.build_id or image.managed_code):
            ids = (
                f"its id is {symbols.build_id or 'missing'}, and the image's is {image.build_id or 'missing'}"
            )
            cause = f"from another build than {image.buffer.name}: {ids}"
            raise InputError(symbols.buffer.name, cause, SAME_PUBLISH)
        return symbols

    @cached_property
    def mstat(self) -> Mstat | None:
        buffer = self._buffer(Role.MSTAT)
        if buffer is None:
            return None
        mstat = Mstat(buffer)
        if mismatch := self._mismatch_with_symbols(mstat) or self._mismatch_with_image(mstat):
            raise InputError(buffer.name, f"from another build: {mismatch}", SAME_PUBLISH)
        return mstat

    def symbol_rows(self, mstat: Mstat) -> Ints:
        """Return the row of `symbols.code_symbols` that is the body of each mstat row, or NONE."""
        if mstat not in self._symbol_rows and self.symbols is not None:
            self._symbol_rows[mstat] = _rows_by_name(self.symbols.code_symbols, mstat.methods.names or [])
        return self._symbol_rows[mstat]

    def _mismatch_with_symbols(self, mstat: Mstat) -> str | None:
        names, sizes = mstat.methods.names, mstat.methods.sizes
        if self.symbols is None or names is None:
            return None
        code, where = self.symbols.code_symbols, self.symbols.buffer.name
        rows = self.symbol_rows(mstat)
        self.symbols.buffer.release()
        for row in np.flatnonzero(rows == NONE)[:1]:
            return f"its method {names[row]} has no symbol in {where}"
        known = code.sizes[rows]
        for row in np.flatnonzero((known != NONE) & (known != sizes) | (sizes > code.spans[rows]))[:1]:
            return f"{names[row]} has {sizes[row]} bytes in it, but {code.spans[rows[row]]} in {where}"
        for row in np.flatnonzero(code.managed & ~_at_any_of(code.addresses, rows))[:1]:
            return f"it has no row for {code.names[row]} of {where}"
        return None

    def _mismatch_with_image(self, mstat: Mstat) -> str | None:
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

    @cached_property
    def no_inlining_mstat(self) -> Mstat | None:
        buffer = self._buffer(Role.NO_INLINING_MSTAT)
        return None if buffer is None else Mstat(buffer)

    @cached_property
    def scan_log(self) -> Dgml | None:
        # The scanner misses a runtime helper that code generation adds.
        return self._log(Role.SCAN_LOG, tolerated=2)

    @cached_property
    def codegen_log(self) -> Dgml | None:
        return self._log(Role.CODEGEN_LOG, tolerated=0)

    def forget_log(self, role: Role) -> None:
        """Free a log's columns. Whoever asks for it again has it read again."""
        vars(self).pop(role.value, None)

    def _log(self, role: Role, tolerated: int) -> Dgml | None:
        buffer = self._buffer(role)
        if buffer is None:
            return None
        log, names = Dgml(buffer), self._body_names
        missing = [names[row] for row in log.lacking(self._body_labels).tolist()]
        unexcused = [name for name in missing if not name.startswith(CORELIB_PREFIX)]
        if unexcused or len(missing) > tolerated + tolerated * len(names) // 1000:
            cause = f"from another build: it lacks the compiled method {(unexcused or missing)[0]}"
            raise InputError(buffer.name, cause, SAME_PUBLISH)
        return log

    @cached_property
    def _body_labels(self) -> Wanted:
        return Wanted(self._body_names)

    @cached_property
    def _body_names(self) -> list[str]:
        if self.mstat is not None and self.mstat.methods.names is not None:
            return self.mstat.methods.names
        if self.symbols is None:
            return []
        code = self.symbols.code_symbols
        return list(code.names[np.flatnonzero(code.managed)])

    @cached_property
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


def _rows_by_name(code: Symbols, names: list[str]) -> Ints:
    # The compiler writes both in one order, and the linker seldom changes it.
    rows = np.flatnonzero(code.managed)
    if len(rows) == len(names) and list(code.names[rows]) == names:
        return rows
    # Where the linker folded, later names at an address count as aliases, yet each has an mstat row.
    rows = np.flatnonzero(_at_any_of(code.addresses, code.managed))
    found = dict(zip(code.names[rows], rows.tolist(), strict=True))
    return np.array([found.get(name, NONE) for name in names], np.int64)


def _at_any_of(rising_addresses: Ints, rows: Ints | Bools) -> Bools:
    """Return which symbols share an address with one of these."""
    firsts = np.searchsorted(rising_addresses, rising_addresses)
    return flags(firsts[rows], len(firsts))[firsts]
