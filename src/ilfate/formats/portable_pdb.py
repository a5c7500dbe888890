"""Portable PDBs: documents, sequence points and state machines, in a file or embedded in the assembly."""

import uuid
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.limits import is_bomb
from ilfate.formats.ecma335.metadata import MAGIC, Metadata, compressed_int, compressed_uint
from ilfate.formats.ecma335.schema import Table
from ilfate.formats.pe import PeFile

_EMBEDDED_ENTRY, _EMBEDDED_MAGIC = 17, b"MPDB"
_HASHES = {
    uuid.UUID("406ea660-64cf-4c82-b6f0-42d48172a799"): "md5",
    uuid.UUID("ff1816ec-aa5e-4d10-87f7-6f4963833460"): "sha1",
    uuid.UUID("8829d00f-11b8-4213-878b-770e8597ac16"): "sha256",
}
_EMBEDDED_SOURCE = uuid.UUID("0e8a571b-6926-466e-b4ad-8ab04611f5fe")
_SOURCE_LINK = uuid.UUID("cc110556-a091-4d38-9fec-25ab9a351a6a")
_MAX_PATH = 1 << 15


class _SourceLink(msgspec.Struct):
    documents: dict[str, str] = {}


class SequencePoint(NamedTuple):
    """Where a statement's IL begins. A hidden point, which marks code with no source, has no line."""

    il_offset: int
    file: str
    line: int | None


class PortablePdb:
    """Methods are given by their MethodDef row in the assembly."""

    def __init__(self, buffer: Buffer) -> None:
        if not buffer.startswith(MAGIC):
            raise InputError(buffer.name, "not a portable PDB", "build with <DebugType>portable</DebugType>")
        self._metadata = Metadata(buffer)
        header = self._metadata.streams.get("#Pdb")
        if header is None:
            raise buffer.damaged("no PDB header")
        self.guid = uuid.UUID(bytes_le=header.read(0, 16, "the PDB header"))
        self._documents: dict[int, str] = {}

    @classmethod
    def embedded_in(cls, pe: PeFile) -> "PortablePdb | None":
        """Return the PDB that `<DebugType>embedded</DebugType>` puts into the assembly."""
        for entry in pe.debug_entries():
            if entry.type == _EMBEDDED_ENTRY and entry.data.startswith(_EMBEDDED_MAGIC):
                return cls(_inflate(entry.data.window(4, None, "an embedded PDB"), "an embedded PDB"))
        return None

    @cached_property
    def move_nexts(self) -> dict[int, int]:
        """For each async or iterator method, the `MoveNext` of the state machine that was made from it."""
        table, cells = Table.StateMachineMethod, self._metadata.cells
        return dict(zip(cells(table, "KickoffMethod")[1:], cells(table, "MoveNextMethod")[1:], strict=True))

    def sequence_points(self, rid: int) -> list[SequencePoint]:
        """Return a method's points, in order of IL offset."""
        metadata, table = self._metadata, Table.MethodDebugInformation
        if not 0 < rid <= metadata.count(table) or not (blob := metadata.cells(table, "SequencePoints")[rid]):
            return []
        with metadata.buffer.reading("a list of sequence points"):
            return self._decode_points(metadata.blob(blob), metadata.cells(table, "Document")[rid])

    def methods_in(self, is_wanted: Callable[[str], bool]) -> list[int]:
        """Return the methods of some source files, and those that span several."""
        with self._metadata.buffer.reading("a source path"):
            documents = enumerate(self._metadata.cells(Table.MethodDebugInformation, "Document"))
            return [rid for rid, document in documents if not document or is_wanted(self._document(document))]

    def _decode_points(self, data: bytes, document: int) -> list[SequencePoint]:
        position = compressed_uint(data, 0)[1]  # The signature of the locals.
        if not document:
            document, position = compressed_uint(data, position)
        points: list[SequencePoint] = []
        il_offset, line = 0, None
        while position < len(data):
            advance, position = compressed_uint(data, position)
            if points and not advance:
                document, position = compressed_uint(data, position)
                continue
            il_offset += advance
            # Signed and unsigned numbers have the same length, and the same zero.
            height, position = compressed_uint(data, position)
            width, position = compressed_uint(data, position)
            if not (height or width):
                points.append(SequencePoint(il_offset, self._document(document), None))
                continue
            step, position = (compressed_uint if line is None else compressed_int)(data, position)
            line = (line or 0) + step
            position = compressed_uint(data, position)[1]  # The column.
            points.append(SequencePoint(il_offset, self._document(document), line))
        return points

    @cached_property
    def documents(self) -> dict[str, int]:
        """The row of each source file."""
        with self._metadata.buffer.reading("a source path"):
            return {self._document(n): n for n in range(self._metadata.count(Table.Document), 0, -1)}

    def checksum(self, file: str) -> tuple[str, bytes] | None:
        """Return the name of a hash function, and its digest of a source file as it was compiled."""
        metadata, table, rid = self._metadata, Table.Document, self.documents.get(file)
        algorithm = None if rid is None else metadata.guid(metadata.cells(table, "HashAlgorithm")[rid])
        if rid is None or algorithm not in _HASHES:
            return None
        return _HASHES[algorithm], metadata.blob(metadata.cells(table, "Hash")[rid])

    def embedded_source(self, file: str) -> bytes | None:
        """Return a source file that `<EmbedAllSources>` or a generator put into the PDB."""
        data = self._custom(Table.Document, self.documents.get(file, 0), _EMBEDDED_SOURCE)
        if data is None:
            return None
        blob = Buffer(data, self._metadata.buffer.name)
        return bytes(_inflate(blob, "an embedded source").view) if any(data[:4]) else data[4:]

    def source_url(self, file: str) -> str | None:
        """Return where Source Link says that a file is. The longest pattern that fits counts."""
        for pattern, url in sorted(self._source_link.items(), key=lambda pair: -len(pair[0])):
            start = pattern.removesuffix("*")
            if (file[: len(start)] if start != pattern else file).lower() == start.lower():
                return url.replace("*", quote(file[len(start) :].replace("\\", "/")))
        return None

    @cached_property
    def _source_link(self) -> dict[str, str]:
        data = self._custom(Table.Module, 1, _SOURCE_LINK) or b"{}"
        try:
            return msgspec.json.decode(data.decode("utf-8-sig"), type=_SourceLink).documents
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self._metadata.buffer.damaged("Source Link is malformed") from error

    def _custom(self, parent: Table, rid: int, kind: uuid.UUID) -> bytes | None:
        metadata, table, wanted = self._metadata, Table.CustomDebugInformation, parent << 24 | rid
        for row, owner in enumerate(metadata.cells(table, "Parent")):
            if row and owner == wanted and metadata.guid(metadata.cells(table, "Kind")[row]) == kind:
                return metadata.blob(metadata.cells(table, "Value")[row])
        return None

    def _document(self, rid: int) -> str:
        if rid not in self._documents:
            metadata = self._metadata
            data = metadata.blob(metadata.cells(Table.Document, "Name")[rid])
            separator, parts, position, size = bytes([data[0]]).strip(b"\0"), [], 1, 0
            while position < len(data):
                part, position = compressed_uint(data, position)
                parts.append(metadata.blob(part))
                if (size := size + len(parts[-1]) + 1) > _MAX_PATH:
                    raise metadata.buffer.damaged("a source path of impossible length")
            self._documents[rid] = separator.join(parts).decode("utf-8", "replace")
        return self._documents[rid]


def _inflate(entry: Buffer, what: str) -> Buffer:
    size = entry.uint(0, 4, what)
    if not size or is_bomb(len(entry), size):
        raise entry.damaged(f"{what} of impossible size")
    try:
        return Buffer(zlib.decompressobj(-zlib.MAX_WBITS).decompress(entry.view[4:], size), entry.name)
    except zlib.error as error:
        raise entry.damaged(f"{what} cannot be unpacked") from error
