"""Opening an image or a symbol file of any format, and saying what a file is when it is neither."""

from enum import Enum

from ilfate.base.buffer import Buffer
from ilfate.base.errors import InputError
from ilfate.formats import pe
from ilfate.formats.native import elf, macho, msf
from ilfate.formats.native.image import NativeImage
from ilfate.formats.native.pdb import PdbSymbols
from ilfate.formats.native.pe_image import PeImage
from ilfate.formats.native.symbols import SymbolFile
from ilfate.formats.nativeformat.header import find_header

# The host of a .NET program holds the offset of its bundle, or 0, and then this hash.
_BUNDLE_MARK = bytes.fromhex("8b1202b96a612038727b930214d7a03213f5b9e6efae3318ee3b2dce24b36aae")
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
    if buffer.startswith(elf.MAGIC):
        return FileKind.IMAGE if elf.ElfFile(buffer).holds_code else FileKind.SYMBOLS
    if macho.is_macho(buffer):
        first = next(iter(macho.slices(buffer).values()))
        return FileKind.IMAGE if macho.MachFile(first).holds_code else FileKind.SYMBOLS
    if buffer.startswith(pe.MAGIC):
        return FileKind.ASSEMBLY if pe.PeFile(buffer).directory_range(pe.Directory.CLI) else FileKind.IMAGE
    if buffer.startswith(msf.MAGIC):
        return FileKind.SYMBOLS
    return FileKind.PORTABLE_PDB if buffer.startswith(b"BSJB") else FileKind.OTHER


def architectures(buffer: Buffer) -> list[str]:
    """Return the architectures of a Mach-O file, which may be several. Other files give none."""
    return list(macho.slices(buffer)) if macho.is_macho(buffer) else []


def open_image(buffer: Buffer, architecture: str | None = None) -> NativeImage:
    """Return a Native AOT image. `architecture` chooses within a universal file, and is otherwise ignored."""
    kind = sniff(buffer)
    if kind is FileKind.ASSEMBLY:
        raise InputError(buffer.name, "a managed assembly, not a Native AOT image", _PUBLISH)
    if kind is not FileKind.IMAGE:
        raise _wrong_kind(buffer, kind, "a Native AOT image", "give the published binary")
    image: NativeImage
    if buffer.startswith(pe.MAGIC):
        image = _open_pe(pe.PeFile(buffer))
        is_aot = find_header(image) is not None
    else:
        is_elf = buffer.startswith(elf.MAGIC)
        image = elf.ElfImage(elf.ElfFile(buffer)) if is_elf else macho.MachImage(_slice(buffer, architecture))
        is_aot = bool(image.managed_code)
    if not is_aot:
        raise _not_native_aot(image)
    return image


def open_symbols(buffer: Buffer, architecture: str | None = None, *, base: int = 0) -> SymbolFile:
    """Return the symbols of a `.dbg`, a PDB, a dSYM's DWARF file or an unstripped image.

    Pass the image's `base`: a PDB does not hold it, and without it gives relative addresses.
    """
    kind = sniff(buffer)
    if kind is FileKind.PORTABLE_PDB:
        cause = "a portable PDB, which describes IL, not the native image"
        raise InputError(buffer.name, cause, "give the PDB that lies beside the published binary")
    if kind is FileKind.IMAGE:
        if not open_image(buffer, architecture).has_symbols:
            raise InputError(buffer.name, "an image without symbols", "give its .dbg, .pdb or .dSYM")
    elif kind is not FileKind.SYMBOLS:
        raise _wrong_kind(buffer, kind, "a native symbol file", "give the image's .dbg, .pdb or .dSYM")
    symbols: SymbolFile
    if buffer.startswith(msf.MAGIC):
        symbols = PdbSymbols(buffer, base)
    elif buffer.startswith(elf.MAGIC):
        symbols = elf.ElfSymbols(elf.ElfFile(buffer))
    else:
        symbols = macho.MachSymbols(_slice(buffer, architecture))
    if not symbols.managed_code:
        cause = "the symbols of a program that is not Native AOT"
        raise InputError(buffer.name, cause, "give the symbol file that dotnet publish made")
    return symbols


def _open_pe(file: pe.PeFile) -> PeImage:
    exports = file.directory(pe.Directory.EXPORT)
    if exports is not None and exports.find(b"RTR_HEADER\0") is not None:
        cause = "a composite ReadyToRun image, which ilfate cannot read"
        raise InputError(file.buffer.name, cause, "publish with -p:PublishReadyToRunComposite=false")
    return PeImage(file)


def _slice(buffer: Buffer, architecture: str | None) -> macho.MachFile:
    parts = macho.slices(buffer)
    for name, part in parts.items():
        if name == architecture or len(parts) == 1:
            return macho.MachFile(part)
    choices = " or ".join(f"--rid osx-{name}" for name in parts)
    raise InputError(buffer.name, f"a universal file for {' and '.join(parts)}", f"choose with {choices}")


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
    if (mark := buffer.find(_BUNDLE_MARK, 8)) is not None:
        bundled = buffer.uint(mark - 8, 8, "the bundle's offset")
        what = "a single-file .NET program" if bundled else "the apphost that starts a .NET program"
        return InputError(buffer.name, f"{what}, not Native AOT", _PUBLISH)
    what = "a native program or library" if buffer.find(_GO_MARK) is None else "a Go program"
    return InputError(buffer.name, f"{what}, not .NET Native AOT", "give a binary published with PublishAot")
