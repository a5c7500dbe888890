"""Folders on disk and folders in a zip, behind one interface. Names match in any letter case."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath, PurePosixPath

from msgspec import Struct

from ilfate.base.errors import InputError, os_error
from ilfate.base.files import DiskFile, InputFile
from ilfate.formats.binaries import architectures, open_image
from ilfate.formats.native.image import NativeImage

_MAX_DEPTH = 10
_MAX_FOLDERS = 50_000
_NEVER_BUILDS = {"node_modules", "__macosx"}


class Listing(Struct):
    files: list[str] = []
    folders: list[str] = []


class Tree(ABC):
    def __init__(self) -> None:
        self._listings: dict[PurePath, Listing] = {}
        self._opened: dict[str, InputFile] = {}
        self.image = cache(_any_architecture)

    @abstractmethod
    def listing(self, folder: PurePath) -> Listing:
        """Return what a folder holds, sorted; nothing if there is no such folder."""

    @abstractmethod
    def open(self, path: PurePath) -> InputFile:
        """Return a file that is known to exist."""

    @abstractmethod
    def head(self, path: PurePath) -> bytes:
        """Return a file's first four bytes, without making it an input."""

    @abstractmethod
    def label(self, path: PurePath) -> str: ...

    def is_link(self, folder: PurePath) -> bool:
        return False

    def folder(self, start: PurePath, *parts: str) -> PurePath | None:
        for part in parts:
            name = _pick(self.listing(start).folders, part)
            if name is None:
                return None
            start /= name
        return start

    def file(self, start: PurePath, *parts: str) -> InputFile | None:
        folder = self.folder(start, *parts[:-1])
        name = None if folder is None else _pick(self.listing(folder).files, parts[-1])
        return None if folder is None or name is None else self.open(folder / name)

    def files(self, folders: Iterable[PurePath], names: Sequence[str]) -> Iterator[InputFile]:
        """Yield those that exist, folder by folder."""
        return (file for folder in folders for name in names if (file := self.file(folder, name)))

    def walk(self, root: PurePath) -> Iterator[PurePath]:
        """Yield `root` and the folders below it that could hold a build, the shallowest first."""
        level, seen = [root], 0
        for _ in range(_MAX_DEPTH):
            yield from level
            level = [
                folder / name
                for folder in level
                for name in self.listing(folder).folders
                if not name.startswith(".") and name.lower() not in _NEVER_BUILDS and not is_dsym(name)
            ]
            if (seen := seen + len(level)) > _MAX_FOLDERS:
                raise InputError(self.label(root), "too many folders to search", "give the project's folder")


def _any_architecture(image: InputFile) -> NativeImage:
    return open_image(image, next(iter(architectures(image.buffer)), None))


def is_dsym(name: str) -> bool:
    return name.lower().endswith(".dsym")


def _pick(names: list[str], wanted: str) -> str | None:
    lower = wanted.lower()
    return wanted if wanted in names else next((name for name in names if name.lower() == lower), None)


class DiskTree(Tree):
    """Paths are absolute. With `relative`, messages give them from the current folder where they can."""

    def __init__(self, *, relative: bool = False) -> None:
        super().__init__()
        self._here = os.path.normcase(Path.cwd()).rstrip(os.sep) + os.sep if relative else None

    def listing(self, folder: PurePath) -> Listing:
        if folder not in self._listings:
            entries = self._entries(folder)
            files = sorted(entry.name for entry in entries if entry.is_file())
            self._listings[folder] = Listing(files, sorted(entry.name for entry in entries if entry.is_dir()))
        return self._listings[folder]

    def _entries(self, folder: PurePath) -> list[os.DirEntry[str]]:
        # The search passes through folders that are not the user's; one that is closed to us holds no build.
        if not os.access(folder, os.R_OK | os.X_OK):
            return []
        try:
            with os.scandir(folder) as entries:
                return [entry for entry in entries if not entry.is_symlink() or os.access(entry, os.F_OK)]
        except (PermissionError, NotADirectoryError):
            return []
        except OSError as error:
            raise os_error(self.label(folder), error, "check the folder") from error

    def is_link(self, folder: PurePath) -> bool:
        return Path(folder).is_symlink()

    def open(self, path: PurePath | str) -> InputFile:
        if (known := self._opened.get(os.path.normcase(path))) is not None:
            return known
        file = DiskFile(path)
        file.label = self.label(file.path)
        return self._opened.setdefault(os.path.normcase(file.path), file)

    def head(self, path: PurePath) -> bytes:
        try:
            with Path(path).open("rb") as stream:
                return stream.read(4)
        except OSError as error:
            remedy = "check its permissions, or name the binary itself"
            raise os_error(self.label(path), error, remedy) from error

    def label(self, path: PurePath) -> str:
        # `Path.relative_to` would take longer than all the rest of finding an assembly.
        if self._here and (os.path.normcase(path) + os.sep).startswith(self._here):
            return str(path)[len(self._here) :] or "."
        return str(path)


class ZipTree(Tree):
    """Paths start at `root`. A member is only ever looked up by name, never written under it."""

    root = PurePosixPath("/")

    def __init__(self, label: str, members: Iterable[InputFile]) -> None:
        super().__init__()
        self._label = label
        folders: set[PurePath] = set()
        for member in members:
            parts = member.path.parts[-4 * _MAX_DEPTH :]
            path = self.root.joinpath(*(part for part in parts if part.strip("/") not in ("", "..")))
            if path != self.root:
                self._opened[str(path)] = member
                self._listings.setdefault(path.parent, Listing()).files.append(path.name)
                folders.update(path.parents)
        for folder in folders - {self.root}:
            self._listings.setdefault(folder.parent, Listing()).folders.append(folder.name)
        for listing in self._listings.values():
            listing.files.sort()
            listing.folders.sort()

    def listing(self, folder: PurePath) -> Listing:
        return self._listings.get(folder, Listing())

    def open(self, path: PurePath) -> InputFile:
        return self._opened[str(path)]

    def head(self, path: PurePath) -> bytes:
        return self.open(path).buffer.peek(0, 4)

    def label(self, path: PurePath) -> str:
        return self._label + str(path).rstrip("/")
