"""One opened build: the entry point of every question about an ahead-of-time compilation."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from ilfate.backends.nativeaot.backend import NativeAot
from ilfate.backends.nativeaot.bodies import native_bodies
from ilfate.backends.nativeaot.files import NativeFiles
from ilfate.backends.nativeaot.folds import Folds
from ilfate.backends.nativeaot.inputs import Inputs
from ilfate.backends.nativeaot.logs import Logs
from ilfate.base.answers import Answer
from ilfate.base.errors import InputError, UsageError
from ilfate.base.files import StrPath
from ilfate.base.stages import Stages, stage
from ilfate.builds.discovery import Overrides, find_build
from ilfate.builds.manifest import Manifest, Origin, Role
from ilfate.index.bodies import Bodies
from ilfate.index.correlations import ManagedNativeIndex
from ilfate.index.model import Overloads
from ilfate.index.ownership import Ownership

if TYPE_CHECKING:
    from ilfate.backends.nativeaot.record import CodegenRecord
    from ilfate.backends.readytorun import Precompiled
    from ilfate.backends.trimmed.backend import Trimmed
    from ilfate.backends.trimmed.graph import LinkerGraph

_P = ParamSpec("_P")
_T = TypeVar("_T")

_SWITCH = "publish with 'ilfate publish' or -p:{}=true"
_OF_TRIMMER = (Role.LINKER_LOG, Role.WARNINGS)
_REMEDIES = {
    Role.IMAGE: ("binary", "give the publish folder"),
    Role.SYMBOLS: (
        "symbol file",
        "keep the .dbg, .pdb or .dSYM (DebugType must not be none), or pass --symbols",
    ),
    Role.MSTAT: ("mstat", _SWITCH.format("IlcGenerateMstatFile")),
    Role.SCAN_LOG: ("scan log", _SWITCH.format("IlcGenerateDgmlFile")),
    Role.CODEGEN_LOG: ("codegen log", _SWITCH.format("IlcGenerateDgmlFile")),
    Role.RECORD: ("record", "publish with 'ilfate publish'"),
    Role.WARNINGS: ("list of warnings", "publish with 'ilfate publish', or pass a build log with --log"),
    Role.LINKER_LOG: ("log of the trimmer", "publish with 'ilfate publish'"),
}


class BuildInfo(Struct, frozen=True):
    """Which build an answer is about."""

    name: str
    location: str
    """Its folder, file or archive."""
    rid: str | None
    """The runtime identifier, as in `linux-x64`."""
    configuration: str | None
    target_framework: str | None
    files: dict[str, str]
    """The path of each file that was found, by its role."""
    warnings: tuple[str, ...]


class Build:
    """A published build of any kind. Nothing is read until an answer needs it.

    Public: `name`, `location`, `rid`, `files`, `warnings`, `index` and `close`. The rest is ilfate's own.
    """

    def __init__(
        self,
        manifest: Manifest,
        *,
        framework: bool = False,
        overloads: Overloads = "prove",
        strict: bool = True,
    ) -> None:
        self.manifest = manifest
        self.name = manifest.name
        self.location = manifest.location
        self.framework = framework
        self._overloads = overloads
        self.stages = Stages(lambda: (manifest.key, overloads, strict))
        self._strict, self._is_closed = strict, False
        self._forget()

    def _forget(self) -> None:
        self.stages.results.clear()
        self.native = NativeFiles(self.manifest, self.stages.within())
        self.inputs = Inputs(self.native, strict=self._strict)
        self.logs = Logs(self.native, self.inputs)
        self.folds = Folds(self.native)
        self.precompiled: Precompiled | None = None
        self.trimmed: Trimmed | None = None
        if deployment := self.manifest.deployment:
            from ilfate.backends import readytorun, shipped
            from ilfate.backends.trimmed import backend

            self.precompiled = readytorun.Precompiled(
                shipped.ShippedAssemblies(self.inputs), self.manifest.composites
            )
            if deployment.is_trimmed:
                self.trimmed = backend.Trimmed(self.precompiled, is_precompiled=deployment.is_precompiled)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the tables and of what was read. Answers that were already given stay usable."""
        self._is_closed = True
        self._forget()
        for file in self.manifest.inputs:
            file.release()

    def check_open(self) -> None:
        """Refuse a question once the build is closed, or a file that it rests on has changed."""
        if self._is_closed:
            raise UsageError(f"the build {self.name} is closed; open it again")
        notes = self.stages.notes
        for file in self.manifest.inputs:
            if file.is_read or file.label in notes.files or file.label in notes.left_out:
                file.check_unchanged()

    def __repr__(self) -> str:
        return f"<Build {self.name} in {self.location}>"

    @property
    def rid(self) -> str | None:
        """The target, as in `linux-x64`."""
        known = self.manifest.rid or (self.precompiled.rid if self.precompiled else None)
        binary = None if known else self.native.image or self.native.symbols
        return known if binary is None else f"{binary.operating_system}-{binary.architecture}"

    @property
    def files(self) -> dict[str, str]:
        """The file for each role (`image`, `symbols`, `mstat`, `scan_log`...), less those left out."""
        left_out = self.native.left_out
        roles = (role for role in Role if role in self.manifest.files and role not in left_out)
        return {role.value: self.manifest.files[role].label for role in roles}

    def accepted(self, roles: Iterable[Role]) -> list[Role]:
        """Return those of the roles whose files pass every check."""
        from ilfate.backends.nativeaot.observations import find_folded, generated_methods

        def belongs(role: Role) -> bool:
            if role is Role.LINKER_LOG:
                return self.linker_graph is not None
            is_log = role in (Role.SCAN_LOG, Role.CODEGEN_LOG)
            return (
                bool(self.record) if role is Role.RECORD else (self.logs if is_log else self.native).has(role)
            )

        found = list(filter(belongs, roles))
        if Role.CODEGEN_LOG in found and not self.native.is_sealed and (codegen := self.logs.codegen):
            # Only the join shows code that was neither compiled nor folded.
            owned = self.application_index.ownership
            generated_methods(self.native, codegen, owned, find_folded(self.native, owned, self.inputs)[0])
        self.logs.release()
        return [role for role in found if role not in self.native.left_out]

    @property
    def warnings(self) -> tuple[str, ...]:
        """What was ignored or missing, among the files that have been looked at so far."""
        return (*self.manifest.warnings, *self.stages.notes.warnings)

    def warn(self, text: str) -> None:
        self.stages.warn(text)

    def info(self) -> BuildInfo:
        """Return the `build` of an answer. Ask last, when all its warnings are known."""
        kind = self.rid, self.manifest.configuration, self.manifest.target_framework
        return BuildInfo(self.name, self.location, *kind, self.files, self.warnings)

    def note_missing(self, role: Role, consequence: str) -> None:
        """If the build lacks a file, warn what that costs and which property would produce it."""
        present = role in self.manifest.files or (role is Role.SYMBOLS and self.native.has_symbols)
        if role in self.native.left_out:
            self.warn(f"without {self.manifest.files[role].name}, {consequence}")
        elif not present and (role in _OF_TRIMMER or not self.manifest.deployment):
            title, remedy = _REMEDIES[role]
            self.warn(f"no {title}, so {consequence}; {remedy}")

    def lacks(self, role: Role, need: str) -> InputError:
        """Return the error for a question that cannot be answered without a file."""
        title, remedy = _REMEDIES[role]
        if self.manifest.deployment and role not in _OF_TRIMMER:
            remedy = "give a Native AOT build"
        return self.native.left_out.get(role) or InputError(
            self.location, f"no {title}, which {need}", remedy
        )

    @property
    @stage
    def record(self) -> "CodegenRecord | None":
        """What the code generator decided, if `ilfate publish` kept that."""
        if Role.RECORD not in self.manifest.files:
            return None
        from ilfate.backends.nativeaot.record import CodegenRecord

        return record if (record := CodegenRecord(self.native, self.inputs)).belongs() else None

    @property
    @stage
    def linker_graph(self) -> "LinkerGraph | None":
        """Why ILLink kept each thing, if its log is at hand."""
        if self.precompiled is None or Role.LINKER_LOG not in self.manifest.files:
            return None
        from ilfate.backends.trimmed.graph import read_graph

        graph, objection = read_graph(self.precompiled.shipped, self.manifest.files[Role.LINKER_LOG])
        return graph if self.native.admit(Role.LINKER_LOG, objection) else None

    @property
    def switches(self) -> Mapping[str, str] | None:
        """The feature switches that it was published with."""
        if self.manifest.deployment:
            return self.manifest.deployment.switches
        given = self.native.response and self.native.response.settings("--feature")
        return None if given is None else {name: value.lower() for name, value in given.items()}

    @property
    def bodies(self) -> Bodies:
        """Every compiled body, the framework's too."""
        if self.precompiled is not None:
            return self.precompiled.bodies(entry.name for entry in self.inputs.entries)
        return native_bodies(self.native)

    @property
    def index(self) -> ManagedNativeIndex:
        """The application's methods, or with `framework=True` all, joined to their code."""
        index = None if self._is_closed else self.whole_index if self.framework else self.application_index
        self.check_open()
        assert index is not None
        return index

    @property
    def application_index(self) -> ManagedNativeIndex:
        return self.index_of(self.inputs.application)

    @property
    def whole_index(self) -> ManagedNativeIndex:
        return self.index_of(entry.name for entry in self.inputs.entries)

    def index_of(self, assemblies: Iterable[str]) -> ManagedNativeIndex:
        """Return the index of some assemblies. It sees no static constructor of any other."""
        return self._index(*assemblies)

    @stage
    def _index(self, *names: str) -> ManagedNativeIndex:
        catalog = self.inputs.catalog(*names)
        self._note_missing_il(names)
        bodies = self.precompiled.bodies(names) if self.precompiled else self.bodies
        owned = Ownership(catalog, bodies, self._overloads, self.stages.within(*names))
        return ManagedNativeIndex(
            owned,
            self.trimmed or self.precompiled or NativeAot(self.native, self.inputs, self.logs, self.record),
        )

    def _note_missing_il(self, names: Sequence[str]) -> None:
        missing = [entry for entry in map(self.inputs.entry, names) if entry.file is None]
        own = [entry.name for entry in missing if entry.origin is not Origin.FRAMEWORK]
        outcome = "so only compiled methods are listed, without tokens"
        if own:
            listed = ", ".join(own[:3]) + (f" and {len(own) - 3} more" if len(own) > 3 else "")
            self.warn(f"no IL for {listed}, {outcome}; give the project's folder, or pass --reference")
        if len(own) < len(missing):
            self.warn(f"no IL for the framework, {outcome}; restore the project, or set NUGET_PACKAGES")
        if self.trimmed and (
            alone := [each.name for each in map(self.inputs.entry, names) if each.file is each.shipped]
        ):
            listed = ", ".join(alone[:3]) + (f" and {len(alone) - 3} more" if len(alone) > 3 else "")
            outcome = "so what was trimmed is not listed, and 'kept' may be rewritten"
            remedy = "give the project's folder, or use 'ilfate publish'"
            self.warn(f"no IL from before trimming for {listed}, {outcome}; {remedy}")


def question(ask: Callable[_P, _T]) -> Callable[_P, _T]:
    """Mark a public query, which first checks each build that it is given. An `Answer` gets its warnings."""

    @wraps(ask)
    def checked(*args: _P.args, **options: _P.kwargs) -> _T:
        builds = [given for given in (*args, *options.values()) if isinstance(given, Build)]
        with ExitStack() as stack:
            for build in set(builds):
                build.check_open()
                stack.enter_context(build.stages.noting())
            answer = ask(*args, **options)
            # A stored table stands for a file that was never read.
            for build in builds:
                build.check_open()
            if not isinstance(answer, Answer):
                return answer
            # An answer about two builds has each one's warnings with that build.
            heard = builds[0].warnings if len(builds) == 1 else ()
            return replace(answer, warnings=tuple(dict.fromkeys((*heard, *answer.warnings))))

    return checked


def open_build(
    path: StrPath = ".",
    *,
    framework: bool = False,
    overloads: Overloads = "prove",
    symbols: StrPath | None = None,
    mstat: StrPath | None = None,
    graphs: Sequence[StrPath] = (),
    references: Sequence[StrPath] = (),
    rid: str | None = None,
    configuration: str | None = None,
    strict: bool = True,
) -> Build:
    """Return the build at `path`: a project folder or file, a publish folder, a binary, an mstat or a zip.

    `framework` widens the index to the framework's assemblies, and `overloads="pool"` forbids telling
    overloads apart. `symbols`, `mstat`, `graphs` and `references` override the search; `rid` and
    `configuration` choose among several builds. Without `strict`, an assembly that was rebuilt after the
    publish is left out with a warning instead of refused.
    """
    manifest = find_build(path, Overrides(symbols, mstat, graphs, references, rid, configuration))
    return Build(manifest, framework=framework, overloads=overloads, strict=strict)
