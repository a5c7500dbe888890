"""A build as a manifest from role to file, whether it came from a folder or from an archive."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct
from msgspec.structs import replace

from ilfate.base.files import InputFile

Size: TypeAlias = Annotated[int, Meta(ge=0, lt=1 << 40)]

IL_FOLDER = "il"
"""Where `ilfate publish` and `ilfate pack` keep the assemblies that were compiled."""


class Role(StrEnum):
    IMAGE = "image"
    SYMBOLS = "symbols"
    MSTAT = "mstat"
    SCAN_LOG = "scan_log"
    CODEGEN_LOG = "codegen_log"
    RESPONSE = "response"
    RECORD = "record"
    LINKER_LOG = "linker_log"
    WARNINGS = "warnings"


class Origin(StrEnum):
    """Whose an assembly is. The first two are the application."""

    PROJECT = "project"
    """The project itself, or one that it references."""
    PACKAGE = "package"
    """A NuGet package, or another library that was built elsewhere."""
    FRAMEWORK = "framework"


class AssemblyEntry(Struct, frozen=True):
    """One input of the compiler. `file` is None if it is known only by name."""

    name: str
    origin: Origin
    file: InputFile | None
    pdbs: tuple[InputFile, ...] = ()
    """Portable PDBs that may be its own."""
    in_response: bool = False
    """Whether the response file names it."""
    package: str | None = None
    package_version: str | None = None
    shipped: InputFile | None = None
    """In a `Deployment`, what became of `file`, or that very file. None if the trimmer removed it."""


Form: TypeAlias = Literal["ready_to_run", "folder", "single_file", "blazor", "package"]
"""Of the first, only the assemblies count."""
Content: TypeAlias = Literal["assembly", "composite", "host", "native", "satellite", "symbols", "other"]


class ShippedFile(Struct, frozen=True, omit_defaults=True):
    name: str
    """Its path in the build, without a fingerprint."""
    content: Content
    size: Size
    stored: Size
    """The bytes that it takes in a single file or a package, and otherwise its size."""
    download: Size | None = None
    """As Brotli."""
    assembly: str | None = None


class Deployment(Struct, frozen=True):
    """A build that is assemblies, for a runtime that has a JIT or an interpreter."""

    form: Form
    files: tuple[ShippedFile, ...] = ()
    is_trimmed: bool = False
    is_precompiled: bool = True
    switches: dict[str, str] = {}
    """The feature switches, and `TrimMode` where it is known."""
    frameworks: dict[str, str] = {}
    """The shared ones that it runs on, with their versions."""
    unlisted: tuple[str, ...] = ()
    """Assemblies that were trimmed and shipped, and that the host will not load, as deps.json lacks them."""

    @property
    def stored_share(self) -> float:
        """The bytes of the build that a byte of an assembly takes: less than one if it is compressed."""
        assemblies = [file for file in self.files if file.assembly and file.size]
        if not assemblies:
            return 1
        return sum(file.stored for file in assemblies) / sum(file.size for file in assemblies)

    @property
    def download_size(self) -> int | None:
        """A file that has no Brotli copy is sent as it is."""
        if all(file.download is None for file in self.files):
            return None
        return sum(file.size if file.download is None else file.download for file in self.files)


class Recorded(Struct, frozen=True):
    """What an archive says of its build, which the files that it keeps may no longer tell."""

    contents: str
    app_version: str | None
    sdk_version: str | None
    file_size: int | None
    sections: tuple[tuple[str, int], ...]
    scopes: tuple[list[str], list[str]] | None = None
    """The assemblies that define types, and their namespaces."""
    size_table: InputFile | None = None


class Manifest(Struct, frozen=True):
    name: str
    """The main assembly's name, or failing that the stem of the file that was given."""
    location: str
    """What messages call the build."""
    files: Mapping[Role, InputFile]
    assemblies: tuple[AssemblyEntry, ...] = ()
    rid: str | None = None
    configuration: str | None = None
    target_framework: str | None = None
    deployment: Deployment | None = None
    """None for Native AOT."""
    warnings: tuple[str, ...] = ()
    recorded: Recorded | None = None
    seal: InputFile | None = None
    predates_image: Mapping[InputFile, bool] = {}
    """For each file of which it is known, whether it was there when the image was linked."""
    named: frozenset[Role] = frozenset()
    """The files that the user gave. One of another build is refused, where one that was found is left out."""

    composites: tuple[InputFile, ...] = ()
    """The composite ReadyToRun images."""

    @property
    def is_trimmed(self) -> bool:
        """Whether ILLink made it."""
        return self.deployment is not None and self.deployment.is_trimmed

    @property
    def inputs(self) -> list[InputFile]:
        """Every file of the build."""
        il = (
            file
            for entry in self.assemblies
            for file in dict.fromkeys((entry.file, entry.shipped, *entry.pdbs))
        )
        table = self.recorded.size_table if self.recorded else None
        return list(filter(None, (*self.files.values(), *il, *self.composites, self.seal, table)))

    @property
    def key(self) -> object:
        """All that a table of this build can rest on."""
        # The order of a set differs from one process to the next.
        return replace(self, named=frozenset()), sorted(self.named), [file.version for file in self.inputs]

    @property
    def paths(self) -> set[Path]:
        """The files on disk that hold them."""
        return {file.on_disk for file in self.inputs if file.on_disk}
