"""Where in the source a method, or an offset into its IL, came from."""

import os
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from pathlib import PureWindowsPath

from ilfate.base.errors import InputError
from ilfate.base.files import DiskFile, InputFile
from ilfate.formats.ecma335.metadata import MAGIC
from ilfate.formats.pe import PeFile
from ilfate.formats.portable_pdb import PortablePdb, SequencePoint

_HEADER_LINES = 2


@dataclass(frozen=True, slots=True)
class SourcePosition:
    """`file` is the path that the compiler saw, which need not exist here."""

    file: str
    line: int


class SourceLines:
    """The positions of one assembly's methods, by MethodDef row. Without its PDB, every answer is None.

    The PDB is the embedded one, else one of `candidates` or the file beside the assembly, and only one
    whose id the assembly names. A candidate of another name or format is passed over.
    """

    def __init__(self, file: InputFile, pe: PeFile, candidates: Iterable[InputFile] = ()) -> None:
        self._file, self._pe = file, pe
        self._candidates = tuple(candidates)
        self._points: dict[int, list[SequencePoint]] = {}

    @property
    def available(self) -> bool:
        return self._pdb is not None

    @property
    def warnings(self) -> tuple[str, ...]:
        """If there are no positions, one line for each PDB that was damaged or of another build."""
        return self._search[1]

    @property
    def _pdb(self) -> PortablePdb | None:
        return self._search[0]

    @cached_property
    def _search(self) -> tuple[PortablePdb | None, tuple[str, ...]]:
        warnings = []
        for file in (None, *self._files()):
            try:
                if pdb := PortablePdb.embedded_in(self._pe) if file is None else self._open(file):
                    return pdb, ()
            except InputError as error:
                warnings.append(f"no source lines from {error}")
        return None, tuple(dict.fromkeys(warnings))

    def _files(self) -> list[InputFile]:
        own = self._file
        names = {PureWindowsPath(view.path).name for view in self._pe.codeviews()}
        folded = {name.casefold() for name in (*names, f"{own.path.stem}.pdb")}
        files = [file for file in self._candidates if file.name.casefold() in folded]
        if isinstance(own, DiskFile):
            with suppress(OSError):  # A folder that cannot be listed offers no PDB.
                beside = (
                    entry.path for entry in os.scandir(own.path.parent) if entry.name.casefold() in folded
                )
                files += map(DiskFile, sorted(beside))
        return files

    def _open(self, file: InputFile) -> PortablePdb | None:
        # A Native AOT build for Windows has a native PDB of the same name.
        if len(file.buffer) >= len(MAGIC) and not file.buffer.startswith(MAGIC):
            return None
        pdb = PortablePdb(file.buffer)
        if all(view.guid != pdb.guid for view in self._pe.codeviews()):
            cause = f"it belongs to another build of {self._file.name}"
            raise InputError(file.label, cause, "use the PDB that was built with it")
        return pdb

    def sequence_points(self, rid: int) -> list[SequencePoint]:
        """Return a method's points in order of IL offset, the hidden ones too."""
        if rid not in self._points:
            self._points[rid] = [] if self._pdb is None else self._pdb.sequence_points(rid)
        return self._points[rid]

    @property
    def documents(self) -> list[str]:
        return [] if self._pdb is None else list(self._pdb.documents)

    def checksum(self, file: str) -> tuple[str, bytes] | None:
        """Return a `hashlib` name, and the digest of the file that a position names, as it was compiled."""
        return None if self._pdb is None else self._pdb.checksum(file)

    def embedded_source(self, file: str) -> bytes | None:
        return None if self._pdb is None else self._pdb.embedded_source(file)

    def source_url(self, file: str) -> str | None:
        """Return a file's address by Source Link. Nothing is fetched."""
        return None if self._pdb is None else self._pdb.source_url(file)

    def move_next(self, rid: int) -> int | None:
        """Return the `MoveNext` that holds the code of this async or iterator method."""
        return None if self._pdb is None else self._pdb.move_nexts.get(rid)

    def start(self, rid: int) -> SourcePosition | None:
        """Return a method's first statement; for an async or iterator method, that of its `MoveNext`."""
        for method in (rid, self.move_next(rid)):
            for point in () if method is None else self.sequence_points(method):
                if point.line is not None:
                    return SourcePosition(point.file, point.line)
        return None

    def methods_at(self, file: str, line: int) -> list[int]:
        """Return the methods with a statement that starts on a line, or else the innermost one around it."""
        given = PureWindowsPath(file.casefold())

        @cache
        def is_meant(path: str) -> bool:
            # A full path may come from the log of another checkout, so only its last part must agree.
            parts = PureWindowsPath(path.casefold()).parts
            count = min(len(parts), 1 if given.anchor else len(given.parts))
            return parts[-count:] == given.parts[-count:]

        ranks = {}
        for rid in self._pdb.methods_in(is_meant) if self._pdb else ():
            points = [point for point in self.sequence_points(rid) if point.line and is_meant(point.file)]
            lines = [point.line or 0 for point in points]
            # A method's header stands a line or two before its first statement.
            if lines and min(lines) - _HEADER_LINES <= line <= max(lines):
                distance = 0 if line in lines else 1 + max(lines) - min(lines)
                shared = _shared_ending(PureWindowsPath(points[0].file.casefold()).parts, given.parts)
                ranks[rid] = -shared, line < min(lines), max(min(lines) - line, 0), distance
        best = min(ranks.values(), default=None)
        return [rid for rid, rank in ranks.items() if rank == best]

    def at(self, rid: int, il_offset: int) -> SourcePosition | None:
        """Return the last statement that begins at or before an IL offset, as a stack trace would."""
        points = self.sequence_points(rid)
        for index in reversed(range(bisect_right(points, il_offset, key=lambda point: point.il_offset))):
            if (line := points[index].line) is not None:
                return SourcePosition(points[index].file, line)
        return None


def _shared_ending(parts: Sequence[str], others: Sequence[str]) -> int:
    pairs = zip(reversed(parts), reversed(others), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
