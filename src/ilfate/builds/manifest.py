"""A build as a manifest from role to file, whether it came from a folder or from an archive."""

from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ilfate.base.files import InputFile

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
    ready_to_run: bool = False
    """Then there are no files but the assemblies, which hold their own code."""
    warnings: tuple[str, ...] = ()
    recorded: Recorded | None = None
    seal: InputFile | None = None
    predates_image: Mapping[InputFile, bool] = {}
    """For each file of which it is known, whether it was there when the image was linked."""
    named: frozenset[Role] = frozenset()
    """The files that the user gave. One of another build is refused, where one that was found is left out."""

    @property
    def inputs(self) -> list[InputFile]:
        """Every file of the build."""
        il = (file for entry in self.assemblies for file in (entry.file, *entry.pdbs))
        table = self.recorded.size_table if self.recorded else None
        return list(filter(None, (*self.files.values(), *il, self.seal, table)))

    @property
    def key(self) -> object:
        """All that a table of this build can rest on."""
        # The order of a set differs from one process to the next.
        return replace(self, named=frozenset()), sorted(self.named), [file.version for file in self.inputs]

    @property
    def paths(self) -> set[Path]:
        """The files on disk that hold them."""
        return {file.on_disk for file in self.inputs if file.on_disk}
