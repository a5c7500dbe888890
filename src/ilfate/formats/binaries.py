"""Opening an image or a symbol file, and saying what a file is when it is neither.

Only the format that is met is imported. Given a file rather than its buffer, the cache keeps its tables.
"""

from enum import Enum

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.base.files import InputFile
from ilfate.base.stages import Stages
from ilfate.formats.bundle import manifest_offset
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.sections import Binary
from ilfate.formats.native.symbols import SymbolFile
from ilfate.formats.nativeformat.header import find_header

_ELF, _PE, _MSF = b"\x7fELF", b"MZ", b"Microsoft C/C++ MSF 7.00\r\n\x1aDS\0\0\0"
_MACH_O, _UNIVERSAL = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe"), (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
MAGICS = (_ELF, _PE, _MSF[:4], _MACH_O[0], *_UNIVERSAL)
"""The first four bytes of an image or a symbol file start with one of these."""
# A Java class has a universal file's magic, and then a version of at least 45 where the count is.
_MAX_SLICES = 44

_GO_MARK = b"\xff Go buildinf:"
_PUBLISH = "publish with -p:PublishAot=true and give that binary"


class FileKind(Enum):
    IMAGE = "a native image"
    SYMBOLS = "a native symbol file"
    PORTABLE_PDB = "a portable PDB"
    ASSEMBLY = "a managed assembly"
    OTHER = "not an ELF, PE, Mach-O or PDB file"


def sniff(buffer: Buffer) -> FileKind:
    """Return what kind of file this is, from its headers alone. An image need not be Native AOT.

    Raises `InputError` if the headers are damaged, or are for a machine that we do not read.
    """
    if buffer.startswith(_PE):
        from ilfate.formats.pe import Directory, PeFile

        return FileKind.ASSEMBLY if PeFile(buffer).directory_range(Directory.CLI) else FileKind.IMAGE
    if buffer.startswith(_MSF):
        return FileKind.SYMBOLS
    if buffer.startswith(_ELF) or architectures(buffer):
        binary = _read(buffer, next(iter(architectures(buffer)), None))
        return FileKind.IMAGE if binary.holds_code else FileKind.SYMBOLS
    return FileKind.PORTABLE_PDB if buffer.startswith(b"BSJB") else FileKind.OTHER


def architectures(buffer: Buffer) -> list[str]:
    """Return the architectures of a Mach-O file, which may be several. Other files give none."""
    head = buffer.read(0, min(len(buffer), 8), "the start")
    if head[:4] in _MACH_O or (head[:4] in _UNIVERSAL and 0 < int.from_bytes(head[4:], "big") <= _MAX_SLICES):
        from ilfate.formats.native.macho import slices

        return list(slices(buffer))
    return []


def open_image(source: InputFile | Buffer, architecture: str | None = None) -> NativeImage:
    """Return a Native AOT image. `architecture` chooses within a universal file, and is otherwise ignored."""
    buffer = source if isinstance(source, Buffer) else source.buffer
    kind = sniff(buffer)
    if kind is FileKind.ASSEMBLY:
        raise InputError(buffer.name, "a managed assembly, not a Native AOT image", _PUBLISH)
    if kind is not FileKind.IMAGE:
        raise _wrong_kind(buffer, kind, "a Native AOT image", "give the published binary")
    image = _read(source, architecture)
    assert isinstance(image, NativeImage)
    if not (find_header(image) is not None if image.format == "PE" else image.managed_code):
        raise _not_native_aot(image)
    return image


def open_symbols(source: InputFile | Buffer, architecture: str | None = None, *, base: int = 0) -> SymbolFile:
    """Return the symbols of a `.dbg`, a PDB, a dSYM's DWARF file or an unstripped image.

    Pass the image's `base`: a PDB does not hold it, and without it gives relative addresses.
    """
    buffer = source if isinstance(source, Buffer) else source.buffer
    kind = sniff(buffer)
    if kind is FileKind.PORTABLE_PDB:
        cause = "a portable PDB, which describes IL, not the native image"
        raise InputError(buffer.name, cause, "give the PDB that lies beside the published binary")
    if kind is FileKind.IMAGE:
        if not open_image(source, architecture).has_symbols:
            raise InputError(buffer.name, "an image without symbols", "give its .dbg, .pdb or .dSYM")
    elif kind is not FileKind.SYMBOLS:
        raise _wrong_kind(buffer, kind, "a native symbol file", "give the image's .dbg, .pdb or .dSYM")
    symbols = _read(source, architecture, base)
    assert isinstance(symbols, SymbolFile)
    if not symbols.managed_code:
        cause = "the symbols of a program that is not Native AOT"
        raise InputError(buffer.name, cause, "give the symbol file that dotnet publish made")
    return symbols


def _read(source: InputFile | Buffer, architecture: str | None, base: int = 0) -> Binary:
    if isinstance(source, Buffer):
        buffer, stages = source, Stages()
    else:
        buffer, stages = source.buffer, Stages(lambda: (source.label, source.version, architecture, base))
    if buffer.startswith(_ELF):
        from ilfate.formats.native.elf import ElfFile

        return ElfFile(buffer, stages)
    if buffer.startswith(_PE):
        from ilfate.formats.native.pe_image import PeImage

        return PeImage(buffer, stages)
    if buffer.startswith(_MSF):
        from ilfate.formats.native.pdb import PdbFile

        return PdbFile(buffer, stages, base)
    from ilfate.formats.native.macho import MachFile

    return MachFile(buffer, stages, architecture)


def _wrong_kind(buffer: Buffer, kind: FileKind, wanted: str, remedy: str) -> InputError:
    if not len(buffer):
        return InputError(buffer.name, "the file is empty", "copy or publish it again")
    return InputError(
        buffer.name, kind.value if kind is FileKind.OTHER else f"{kind.value}, not {wanted}", remedy
    )


def _not_native_aot(image: NativeImage) -> InputError:
    buffer = image.buffer
    if not image.sections:
        return InputError(
            buffer.name, "its section headers were removed", "give the binary as it was published"
        )
    if (bundled := manifest_offset(buffer)) is not None:
        what = "a single-file .NET program" if bundled else "the apphost that starts a .NET program"
        return InputError(buffer.name, f"{what}, not Native AOT", _PUBLISH)
    what = "a native program or library" if buffer.find(_GO_MARK) is None else "a Go program"
    return InputError(buffer.name, f"{what}, not .NET Native AOT", "give a binary published with PublishAot")
